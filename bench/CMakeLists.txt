find_package(benchmark REQUIRED)

add_executable(timed_writes timed_writes.cpp)
target_link_libraries(timed_writes PRIVATE hcasim_settings hcasim_test_support)

add_executable(timed_ping_pong timed_ping_pong.cpp)
target_link_libraries(timed_ping_pong PRIVATE hcasim_settings hcasim_test_support Threads::Threads)

add_executable(timed_memory timed_memory.c)
target_link_libraries(timed_memory PRIVATE hcasim_settings PkgConfig::verbs Threads::Threads)

add_executable(hcasim_bench
  dpdk.cpp heap.cpp main.cpp measures.cpp scale.cpp table.cpp tools.cpp udp.cpp)
target_link_libraries(hcasim_bench PRIVATE
  hcasim_settings hcasim_test_support hcasim_test_server_client hcasim_test_testpmd
  benchmark::benchmark fmt::fmt Threads::Threads)
target_compile_definitions(hcasim_bench PRIVATE
  HCASIM_LAUNCHER="$<TARGET_FILE:hcasim_cli>" HCASIM_LIBRARY="$<TARGET_SONAME_FILE:hcasim>"
  HCASIM_EXAMPLE="${PROJECT_SOURCE_DIR}/examples/mlx5_write.c"
  HCASIM_TIMED_WRITES="$<TARGET_FILE:timed_writes>"
  HCASIM_TIMED_PING_PONG="$<TARGET_FILE:timed_ping_pong>"
  HCASIM_TIMED_MEMORY="$<TARGET_FILE:timed_memory>")
add_dependencies(hcasim_bench hcasim_cli timed_memory timed_ping_pong timed_writes)
# It uses fmt as a shared library, which changes fmt's headers.
set_target_properties(hcasim_bench PROPERTIES DISABLE_PRECOMPILE_HEADERS ON)

add_custom_target(bench COMMAND hcasim_bench USES_TERMINAL)

# fuzz_rate.sh builds these with Clang. This holds them to our warnings.
add_library(fuzz_rate OBJECT fuzz_queues_rate.c fuzz_rate.c)
target_link_libraries(fuzz_rate PRIVATE hcasim_settings hcasim::hcasim)
