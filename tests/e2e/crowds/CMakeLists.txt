hcasim_add_test(crowds_test SOURCES crowds_test.cpp LIBRARIES hcasim_test_support)
# Without traps, all rests on polling.
add_test(NAME crowds_without_traps COMMAND crowds_test --gtest_brief=1)
set_tests_properties(crowds_without_traps PROPERTIES
  ENVIRONMENT HCASIM_CHECKS=free TIMEOUT 180 LABELS crowds_test)
