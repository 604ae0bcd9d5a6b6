add_library(hcasim_base STATIC)
hcasim_add_folders(hcasim_base base)
# fmt is compiled into text.cpp, so that the library loads nothing beyond the C++ runtime.
target_include_directories(hcasim_base SYSTEM PUBLIC
  $<TARGET_PROPERTY:fmt::fmt-header-only,INTERFACE_INCLUDE_DIRECTORIES>)
target_link_libraries(hcasim_base PUBLIC hcasim_settings Boost::headers Threads::Threads)
set_source_files_properties(base/text.cpp PROPERTIES SKIP_UNITY_BUILD_INCLUSION ON)

# The launcher needs these two, but not the device.
add_library(hcasim_fabric STATIC)
hcasim_add_folders(hcasim_fabric fabric)
target_link_libraries(hcasim_fabric PUBLIC hcasim_base)
add_library(hcasim_rules STATIC)
hcasim_add_folders(hcasim_rules check)
target_link_libraries(hcasim_rules PUBLIC hcasim_base)

add_library(hcasim_sim STATIC)
hcasim_add_folders(hcasim_sim device ethernet format host ib memory mlx4 mlx5 net observe queue)
target_link_libraries(hcasim_sim
  PUBLIC hcasim_rules ${CMAKE_DL_LIBS} PRIVATE nlohmann_json::nlohmann_json)
target_include_directories(hcasim_sim SYSTEM PRIVATE ${hcasim_nettle_INCLUDE_DIRS})
# What every WQE passes through is one unit, so that the compiler inlines across the layers.
set_source_files_properties(
  format/segments.cpp format/work_request.cpp host/pinned_copy.cpp ib/qp.cpp ib/recovery.cpp
  ib/replies.cpp ib/requester.cpp ib/responder.cpp ib/transport.cpp memory/buffer_list.cpp
  memory/keys.cpp memory/payload.cpp net/framing.cpp net/impairment.cpp net/local_port.cpp
  net/network.cpp net/packet.cpp net/transport_headers.cpp queue/cq.cpp queue/receive_queue.cpp
  queue/send_queue.cpp queue/work_queues.cpp
  PROPERTIES UNITY_GROUP data_path)

add_library(hcasim_harness STATIC)
hcasim_add_folders(hcasim_harness harness)
target_link_libraries(hcasim_harness PUBLIC hcasim_sim)

if(HCASIM_BUILD_FUZZERS)
  # The fuzz targets wrap raw_copy, which the linker can do only for calls from another unit.
  set_source_files_properties(host/host_memory.cpp PROPERTIES SKIP_UNITY_BUILD_INCLUSION ON)
endif()
