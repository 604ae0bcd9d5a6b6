target_sources(hcasim_abi PRIVATE
  adapter_queries.cpp
  command.cpp
  events.cpp
  firmware.cpp
  key_commands.cpp
  methods.cpp
  qp_commands.cpp
  qp_queries.cpp
  qp_transitions.cpp
  queue_commands.cpp)
