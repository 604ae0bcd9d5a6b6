add_library(hcasim_test_frames STATIC ${PROJECT_SOURCE_DIR}/tests/e2e/raw/frames.cpp)
target_link_libraries(hcasim_test_frames PRIVATE hcasim_settings)

hcasim_add_test(frames_test SOURCES frames_test.cpp framing_test.cpp
                LIBRARIES hcasim_sim hcasim_test_frames)
