# What stands without a device has a library of its own, for its tests.
add_library(hcasim_frames STATIC frame.cpp steering.cpp)
target_link_libraries(hcasim_frames PUBLIC hcasim_base)
target_link_libraries(hcasim_sim PUBLIC hcasim_frames)

target_sources(hcasim_sim PRIVATE
  queues.cpp switch.cpp wqe.cpp ../mlx4/ethernet.cpp ../mlx5/ethernet.cpp)
