target_sources(hcasim_abi PRIVATE memory_methods.cpp mlx5_vendor.cpp uars.cpp)
