hcasim_add_test(cli_test SOURCES launcher_test.cpp signals_test.cpp LIBRARIES hcasim_test_process)
target_compile_definitions(cli_test PRIVATE HCASIM_VERSION="${PROJECT_VERSION}")
