target_sources(hcasim_abi PRIVATE flow_commands.cpp raw_qps.cpp wq_commands.cpp)
