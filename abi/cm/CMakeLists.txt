# rdma_cm: the kernel's side of librdmacm.

# Apart, since tests ask it whether a server listens yet.
add_library(hcasim_cm_ports STATIC ports.cpp)
target_link_libraries(hcasim_cm_ports PUBLIC hcasim_fabric)

target_link_libraries(hcasim_abi PUBLIC hcasim_cm_ports)
target_sources(hcasim_abi PRIVATE
  channel.cpp
  commands.cpp
  connection.cpp
  id.cpp
  id_addresses.cpp
  manager.cpp
  path_records.cpp
  subnet.cpp
  wire.cpp)
