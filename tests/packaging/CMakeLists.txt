hcasim_add_test(packaging_test SOURCES languages_test.cpp manuals_test.cpp packaging_test.cpp
                tutorial_test.cpp
                LIBRARIES hcasim_test_process TIMEOUT 1500)
target_compile_definitions(packaging_test PRIVATE
  CMAKE_COMMAND="${CMAKE_COMMAND}"
  CTEST_COMMAND="${CMAKE_CTEST_COMMAND}"
  CPACK_COMMAND="${CMAKE_CPACK_COMMAND}"
  HCASIM_SOURCE_DIR="${PROJECT_SOURCE_DIR}"
  HCASIM_BUILD_DIR="${PROJECT_BINARY_DIR}"
  PACKAGING_DIR="${CMAKE_CURRENT_BINARY_DIR}"
  BIN_DIR="${CMAKE_INSTALL_BINDIR}"
  LIB_DIR="${CMAKE_INSTALL_LIBDIR}")
hcasim_test_runs(packaging_test MLX4_EXAMPLE=mlx4_write MLX5_EXAMPLE=mlx5_write)

# The FetchContent test builds the whole library with Clang, through our ccache if we have one.
file(CONFIGURE OUTPUT ccache.cmake @ONLY CONTENT [[
set(CMAKE_CXX_COMPILER_LAUNCHER "@CMAKE_CXX_COMPILER_LAUNCHER@" CACHE STRING "")
set(CMAKE_CXX_FLAGS "-Xclang -fno-pch-timestamp" CACHE STRING "")
]])

# The test builds the tutorial as a project of its own. This gives clang-tidy its compile commands.
set(tutorial ${PROJECT_SOURCE_DIR}/examples/tutorial)
add_library(tutorial OBJECT EXCLUDE_FROM_ALL ${tutorial}/put.c ${tutorial}/put_test.cpp)
target_link_libraries(tutorial PRIVATE hcasim_settings hcasim::hcasim)
