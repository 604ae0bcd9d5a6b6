add_library(hcasim_test_child STATIC child.cpp)
target_link_libraries(hcasim_test_child PUBLIC hcasim_test_process GTest::gtest)

hcasim_add_test(fabric_test
  SOURCES fabric_fixture.cpp link_test.cpp membership_test.cpp
  LIBRARIES hcasim_fabric hcasim_test_child)
