add_library(hcasim_fabric STATIC
  bell.cpp directory.cpp files.cpp incoming.cpp link_files.cpp lock_file.cpp outgoing.cpp
  presence.cpp shared_fabric.cpp)
target_link_libraries(hcasim_fabric PUBLIC hcasim_base)
