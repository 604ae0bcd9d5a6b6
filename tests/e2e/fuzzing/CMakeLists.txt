hcasim_add_test(fuzzing_test
  SOURCES example_test.cpp interface_test.cpp
  LIBRARIES hcasim::hcasim hcasim_test_process)
target_compile_definitions(fuzzing_test PRIVATE
  CMAKE_COMMAND="${CMAKE_COMMAND}"
  HCASIM_SOURCE_DIR="${PROJECT_SOURCE_DIR}"
  HCASIM_BUILD_DIR="${PROJECT_BINARY_DIR}"
  LIB_DIR="${CMAKE_INSTALL_LIBDIR}")

hcasim_add_test(providers_test SOURCES providers_test.cpp LIBRARIES hcasim_test_support
                LABELS verbs)
