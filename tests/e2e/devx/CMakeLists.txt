hcasim_add_test(devx_test
  SOURCES commands_test.cpp completions_test.cpp coverage_test.cpp dc_test.cpp keys_test.cpp
          memory_test.cpp queues.cpp requests_test.cpp
  LIBRARIES hcasim_test_support hcasim_test_child ${CMAKE_DL_LIBS}
  LABELS verbs)
target_compile_definitions(devx_test PRIVATE SOURCE_DIR="${PROJECT_SOURCE_DIR}")

pkg_check_modules(ucx REQUIRED IMPORTED_TARGET ucx)
add_executable(ucp_exchange ucp_exchange.c)
target_link_libraries(ucp_exchange PRIVATE hcasim_settings PkgConfig::ucx)

hcasim_add_test(ucx_test SOURCES ucx_test.cpp LIBRARIES hcasim_test_server_client LABELS verbs)
target_compile_definitions(ucx_test PRIVATE
  UCP_EXCHANGE="$<TARGET_FILE:ucp_exchange>" DEVX_EXAMPLE="$<TARGET_FILE:devx_atomics>")
add_dependencies(ucx_test ucp_exchange devx_atomics)
