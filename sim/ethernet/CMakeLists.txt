target_sources(hcasim_sim PRIVATE
  frame.cpp queues.cpp steering.cpp switch.cpp wqe.cpp ../mlx4/ethernet.cpp ../mlx5/ethernet.cpp)
