add_library(hcasim_test_support STATIC
  buffer.cpp dc.cpp direct_queues.cpp endpoint.cpp fixture.cpp mlx4_queues.cpp mlx5_queues.cpp
  request.cpp tags.cpp verbs.cpp wait.cpp wqe_parts.cpp xrc.cpp)
target_link_libraries(hcasim_test_support
  PUBLIC hcasim::hcasim hcasim_test_process PkgConfig::verbs GTest::gtest
  PRIVATE hcasim_settings)
# Tests fill and compare many megabytes.
set_source_files_properties(buffer.cpp PROPERTIES COMPILE_OPTIONS -O2)
