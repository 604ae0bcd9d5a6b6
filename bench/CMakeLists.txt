find_package(benchmark REQUIRED)

add_executable(hcasim_bench heap.cpp main.cpp measures.cpp scale.cpp table.cpp tools.cpp)
target_link_libraries(hcasim_bench PRIVATE
  hcasim_settings hcasim_test_support hcasim_test_server_client
  benchmark::benchmark fmt::fmt Threads::Threads)
target_compile_definitions(hcasim_bench PRIVATE
  HCASIM_LAUNCHER="$<TARGET_FILE:hcasim_cli>" HCASIM_LIBRARY="$<TARGET_SONAME_FILE:hcasim>"
  HCASIM_EXAMPLE="${PROJECT_SOURCE_DIR}/examples/mlx5_write.c")
add_dependencies(hcasim_bench hcasim_cli)

add_custom_target(bench COMMAND hcasim_bench USES_TERMINAL)

# fuzz_rate.sh builds it with Clang. This holds it to our warnings.
add_library(fuzz_rate OBJECT fuzz_rate.c)
target_link_libraries(fuzz_rate PRIVATE hcasim_settings hcasim::hcasim)
