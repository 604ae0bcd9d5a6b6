target_sources(hcasim_abi PRIVATE memory_methods.cpp memory_slot.cpp mlx5_vendor.cpp uars.cpp)
