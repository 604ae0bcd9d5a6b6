add_library(hcasim_harness STATIC bench.cpp endpoint.cpp lone_wqe.cpp pair.cpp)
target_link_libraries(hcasim_harness PUBLIC hcasim_sim)
