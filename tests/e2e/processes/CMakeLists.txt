hcasim_add_test(processes_test
  SOURCES checked_connection.cpp closing_test.cpp container_test.cpp hosts_test.cpp interruptions_test.cpp
          lifecycle_test.cpp lossy_link_test.cpp memory_test.cpp peers.cpp stress_test.cpp
          traffic_test.cpp xrc_relay_test.cpp
  LIBRARIES hcasim_test_support hcasim_test_child
  LABELS verbs)

hcasim_add_test(delivery_test
  SOURCES datagrams_test.cpp hardships_test.cpp order_test.cpp peers.cpp
  LIBRARIES hcasim_test_support hcasim_test_child
  LABELS verbs)
