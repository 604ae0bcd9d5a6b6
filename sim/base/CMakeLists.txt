add_library(hcasim_base STATIC address.cpp json.cpp profile.cpp text.cpp)
# fmt is compiled into text.cpp, so that the library loads nothing beyond the C++ runtime.
target_include_directories(hcasim_base SYSTEM PUBLIC
  $<TARGET_PROPERTY:fmt::fmt-header-only,INTERFACE_INCLUDE_DIRECTORIES>)
target_link_libraries(hcasim_base PUBLIC hcasim_settings Boost::headers Threads::Threads)
set_source_files_properties(text.cpp PROPERTIES SKIP_UNITY_BUILD_INCLUSION ON)
