cmake_minimum_required(VERSION 3.22)
project(hcasim VERSION 0.1.0 LANGUAGES C CXX
        DESCRIPTION "A software model of mlx5 and mlx4 RDMA adapters")

include(cmake/Settings.cmake)

add_subdirectory(sim)
add_subdirectory(abi)
if(HCASIM_BUILD_LAUNCHER)
  add_subdirectory(cli)
endif()
if(HCASIM_INSTALL)
  include(cmake/Install.cmake)
endif()

if(HCASIM_BUILD_EXAMPLES)
  add_subdirectory(examples)
endif()
if(HCASIM_BUILD_TESTS)
  enable_testing()
  add_subdirectory(tests)
  add_subdirectory(bench)
endif()
