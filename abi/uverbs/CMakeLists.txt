target_sources(hcasim_abi PRIVATE
  address_commands.cpp
  call.cpp
  context.cpp
  cq_commands.cpp
  creation_methods.cpp
  device_commands.cpp
  dispatch.cpp
  memory_commands.cpp
  provider.cpp
  qp_commands.cpp
  qp_state_commands.cpp
  qp_transitions.cpp
  ring_allocator.cpp
  srq_commands.cpp
  vendor.cpp)
