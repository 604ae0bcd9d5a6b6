# Options, dependencies and the compiler settings that all of our targets share.

include(CMakeDependentOption)
include(GNUInstallDirs)

option(HCASIM_BUILD_LAUNCHER "Build the hcasim command" ${PROJECT_IS_TOP_LEVEL})
cmake_dependent_option(HCASIM_BUILD_EXAMPLES "Build the examples" ${PROJECT_IS_TOP_LEVEL}
                       HCASIM_BUILD_LAUNCHER OFF)
cmake_dependent_option(HCASIM_BUILD_TESTS "Build the tests and benchmarks" ${PROJECT_IS_TOP_LEVEL}
                       HCASIM_BUILD_EXAMPLES OFF)
option(HCASIM_BUILD_FUZZERS "Build the fuzz targets, and instrument everything for them" OFF)
option(HCASIM_INSTALL "Add install rules" ${PROJECT_IS_TOP_LEVEL})
option(HCASIM_UNITY_BUILD "Compile each folder as one unit" ON)
option(HCASIM_WERROR "Treat compiler warnings as errors" ${PROJECT_IS_TOP_LEVEL})
set(HCASIM_SANITIZER "" CACHE STRING "Instrument everything: address (with undefined) or thread")
set(HCASIM_PLAIN_TREE "" CACHE PATH "With a sanitizer: a build whose tests are linked again")

if(PROJECT_IS_TOP_LEVEL)
  include(cmake/Tools.cmake)
  set(CMAKE_EXPORT_COMPILE_COMMANDS ON)
  if(NOT CMAKE_BUILD_TYPE)
    set(CMAKE_BUILD_TYPE Release CACHE STRING "Build type" FORCE)
  endif()
else()
  # We stand in for the kernel and the hardware, which the enclosing project's lack of a build type
  # would not slow down and its sanitizers would not look into.
  add_compile_options($<$<CONFIG:>:-O2> -fno-sanitize=all)
  add_link_options(-fno-sanitize=all)
endif()

if(HCASIM_BUILD_FUZZERS)
  include(cmake/Fuzzing.cmake)
elseif(HCASIM_SANITIZER)
  include(cmake/Sanitizers.cmake)
endif()

set(CMAKE_CXX_STANDARD 20)
set(CMAKE_CXX_STANDARD_REQUIRED ON)
set(CMAKE_CXX_EXTENSIONS OFF)
set(CMAKE_CXX_SCAN_FOR_MODULES OFF)
set(CMAKE_POSITION_INDEPENDENT_CODE ON)
set(CMAKE_CXX_VISIBILITY_PRESET hidden)
set(CMAKE_VISIBILITY_INLINES_HIDDEN ON)

find_package(Threads REQUIRED)
find_package(Boost 1.74 REQUIRED CONFIG)
find_package(fmt REQUIRED)
find_package(nlohmann_json 3.10 REQUIRED)
find_package(PkgConfig REQUIRED)
# The library needs only rdma-core's headers. The prefix keeps out of an enclosing project's way.
pkg_check_modules(hcasim_verbs REQUIRED libibverbs)
# Likewise Nettle's: it is loaded for the first DEK.
pkg_check_modules(hcasim_nettle REQUIRED nettle)
if(HCASIM_BUILD_EXAMPLES)
  pkg_check_modules(verbs REQUIRED IMPORTED_TARGET libibverbs libmlx5 libmlx4)
endif()

add_library(hcasim_settings INTERFACE)
target_include_directories(hcasim_settings INTERFACE ${PROJECT_SOURCE_DIR})
target_compile_options(hcasim_settings INTERFACE
  -Wall -Wextra -Wshadow -Wno-missing-field-initializers $<$<BOOL:${HCASIM_WERROR}>:-Werror>)
target_include_directories(hcasim_settings SYSTEM INTERFACE ${hcasim_verbs_INCLUDE_DIRS})
if(CMAKE_CXX_COMPILER_ID STREQUAL GNU AND CMAKE_CXX_COMPILER_VERSION MATCHES "^12\\.")
  # This release sees an overlap in ordinary uses of std::string.
  target_compile_options(hcasim_settings INTERFACE -Wno-restrict)
endif()
if(CMAKE_CXX_COMPILER_ID STREQUAL GNU AND CMAKE_SYSTEM_PROCESSOR STREQUAL x86_64)
  # It would clear a packet or a CQE with `rep stos`, which is slow to start.
  target_compile_options(hcasim_settings INTERFACE
    -mmemset-strategy=vector_loop:512:noalign,libcall:-1:noalign)
endif()
