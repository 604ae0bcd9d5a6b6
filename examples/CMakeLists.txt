# The examples link only rdma-core, as programs for real adapters do. tests/e2e/tools runs them.
foreach(example devx_atomics mlx5_write mlx4_write two_bugs)
  add_executable(${example} ${example}.c)
  target_link_libraries(${example} PRIVATE hcasim_settings PkgConfig::verbs)
endforeach()

# fuzz/ci.sh builds that example with Clang. This holds it to our warnings.
add_library(fuzz_example OBJECT fuzz/encoder.c fuzz/fuzz_encoder.c)
target_link_libraries(fuzz_example PRIVATE hcasim_settings hcasim::hcasim)
