hcasim_add_test(packaging_test SOURCES manuals_test.cpp packaging_test.cpp
                LIBRARIES hcasim_test_process TIMEOUT 1500)
target_compile_definitions(packaging_test PRIVATE
  CMAKE_COMMAND="${CMAKE_COMMAND}"
    CPACK_COMMAND="${CMAKE_CPACK_COMMAND}"
  HCASIM_SOURCE_DIR="${PROJECT_SOURCE_DIR}"
  HCASIM_BUILD_DIR="${PROJECT_BINARY_DIR}"
  BIN_DIR="${CMAKE_INSTALL_BINDIR}"
  LIB_DIR="${CMAKE_INSTALL_LIBDIR}"
  MLX4_EXAMPLE="$<TARGET_FILE:mlx4_write>"
  MLX5_EXAMPLE="$<TARGET_FILE:mlx5_write>")
add_dependencies(packaging_test mlx4_write mlx5_write)
