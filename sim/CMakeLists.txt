add_subdirectory(base)
add_subdirectory(fabric)

# The launcher needs the catalogue, but not the device.
add_library(hcasim_rules STATIC check/rules.cpp)
target_link_libraries(hcasim_rules PUBLIC hcasim_base)

add_library(hcasim_sim STATIC
  channels.cpp
  check/reporter.cpp
  check/send_audit.cpp
  clock/core_clock.cpp
  engine.cpp
  faults/faults.cpp
  faults/pacing.cpp
  format/completion.cpp
  format/names.cpp
  format/segments.cpp
  format/work_request.cpp
  memory/fault_guard.cpp
  memory/host_memory.cpp
  memory/key_changes.cpp
  memory/key_layout.cpp
  memory/keys.cpp
  memory/payload.cpp
  memory/ring_arena.cpp
  memory/shared_file.cpp
  mlx4/cqe.cpp
  mlx4/doorbell.cpp
  mlx4/wqe.cpp
  mlx5/compressor.cpp
  mlx5/cqe.cpp
  mlx5/doorbell.cpp
  mlx5/umr.cpp
  mlx5/wqe.cpp
  observe/publish.cpp
  observe/status_board.cpp
  observe/trace_event.cpp
  observe/tracer.cpp
  observe/traffic.cpp
  queue/cq.cpp
  queue/qp.cpp
  queue/receive_queue.cpp
  queue/srq.cpp
  queue/uar.cpp
  scheduler.cpp
  transport/atomics.cpp
  transport/dc.cpp
  transport/framing.cpp
  transport/inbox.cpp
  transport/local_operations.cpp
  transport/mapping.cpp
  transport/multicast.cpp
  transport/neighbours.cpp
  transport/network.cpp
  transport/packet.cpp
  transport/recovery.cpp
  transport/replies.cpp
  transport/requester.cpp
  transport/responder.cpp
  transport/shortcut.cpp
  transport/wire.cpp
  transport/xrc_relay.cpp)
target_link_libraries(hcasim_sim PUBLIC hcasim_rules ${CMAKE_DL_LIBS})

add_subdirectory(ethernet)
add_subdirectory(harness)

if(HCASIM_BUILD_FUZZERS)
  # The fuzz targets wrap raw_copy, which the linker can do only for calls from another unit.
  set_source_files_properties(memory/host_memory.cpp PROPERTIES SKIP_UNITY_BUILD_INCLUSION ON)
endif()
