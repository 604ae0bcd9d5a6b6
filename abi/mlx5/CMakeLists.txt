target_sources(hcasim_abi PRIVATE mlx5_vendor.cpp uars.cpp)
