target_sources(hcasim_abi PRIVATE device_thread.cpp event_queue.cpp runtime.cpp)
