add_library(hcasim_test_station STATIC station.cpp)
target_link_libraries(hcasim_test_station
  PUBLIC hcasim_test_frames hcasim_test_support PRIVATE hcasim_settings)

hcasim_add_test(raw_test SOURCES offloads_test.cpp steering_test.cpp
                LIBRARIES hcasim_test_station measure_layers Boost::headers LABELS verbs)

hcasim_add_test(raw_programs_test SOURCES programs_test.cpp
                LIBRARIES hcasim_test_server_client LABELS verbs)
target_compile_definitions(raw_programs_test PRIVATE LAYER_TIMES="$<TARGET_FILE:layer_times>")
add_dependencies(raw_programs_test layer_times)
