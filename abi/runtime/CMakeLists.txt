target_sources(hcasim_abi PRIVATE device_thread.cpp event_queue.cpp manual_world.cpp runtime.cpp
  simulator.cpp strictness.cpp tracing.cpp)
