hcasim_add_test(retries_test SOURCES reply_wait_test.cpp retries_test.cpp
                LIBRARIES hcasim_harness hcasim_fabric hcasim_test_process)
