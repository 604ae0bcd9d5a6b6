# The examples link only rdma-core, as programs for real adapters do. tests/e2e/tools runs them.
foreach(example mlx5_write mlx4_write two_bugs)
  add_executable(${example} ${example}.c)
  target_link_libraries(${example} PRIVATE hcasim_settings PkgConfig::verbs)
endforeach()
