hcasim_add_test(stopped_test
  SOURCES overtaking_test.cpp services_test.cpp stopped_test.cpp ../processes/peers.cpp
          ../transport/window_requests.cpp
  LIBRARIES hcasim_test_support hcasim_test_child
  LABELS verbs)
