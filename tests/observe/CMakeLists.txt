hcasim_add_test(decode_test SOURCES decode_test.cpp dump_formats_test.cpp
  LIBRARIES hcasim_decode hcasim_test_process)
