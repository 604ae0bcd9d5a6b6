target_sources(hcasim_abi PRIVATE mlx4_vendor.cpp)
