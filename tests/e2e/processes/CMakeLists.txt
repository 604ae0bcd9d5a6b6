hcasim_add_test(processes_test
  SOURCES checked_connection.cpp container_test.cpp interruptions_test.cpp lifecycle_test.cpp
          memory_test.cpp peers.cpp stress_test.cpp traffic_test.cpp
  LIBRARIES hcasim_test_support hcasim_test_child
  LABELS verbs)
