cmake_minimum_required(VERSION 3.22)
project(hcasim VERSION 0.1.0 LANGUAGES C CXX
        DESCRIPTION "A software model of mlx5 and mlx4 RDMA adapters")

include(cmake/Settings.cmake)
include(cmake/Folders.cmake)
include(cmake/Targets.cmake)
include(cmake/Precompile.cmake)
include(cmake/QuickStart.cmake)
include(cmake/StrictTest.cmake)

add_subdirectory(sim)
add_subdirectory(abi)
if(HCASIM_BUILD_LAUNCHER)
  add_subdirectory(cli)
endif()
if(HCASIM_INSTALL)
  include(cmake/Install.cmake)
endif()
if(HCASIM_INSTALL AND PROJECT_IS_TOP_LEVEL)
  include(cmake/Package.cmake)
endif()

if(HCASIM_BUILD_EXAMPLES)
  add_subdirectory(examples)
endif()
if(HCASIM_BUILD_FUZZERS OR HCASIM_BUILD_TESTS)
  add_subdirectory(tests/fuzz)
endif()
if(HCASIM_BUILD_TESTS)
  enable_testing()
  add_subdirectory(tests)
endif()
if(HCASIM_BUILD_TESTS AND NOT HCASIM_SANITIZER)
  add_subdirectory(bench)
endif()

hcasim_precompile(hcasim_headers
  HEADERS boost/container/small_vector.hpp boost/container/static_vector.hpp
          boost/endian/conversion.hpp boost/intrusive/list.hpp boost/intrusive/set.hpp fmt/core.h
  LIBRARIES Boost::headers)
target_include_directories(hcasim_headers SYSTEM PRIVATE
  $<TARGET_PROPERTY:fmt::fmt-header-only,INTERFACE_INCLUDE_DIRECTORIES>)
hcasim_share_precompiled(hcasim_headers)
if(HCASIM_UNITY_BUILD)
  include(cmake/Unity.cmake)
endif()
