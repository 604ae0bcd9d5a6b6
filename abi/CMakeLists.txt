# What the launcher shares with the library.
add_library(hcasim_config STATIC adapters.cpp capture_file.cpp config.cpp fault_text.cpp
  strict_log.cpp trace_file.cpp user_text.cpp)
target_link_libraries(hcasim_config PUBLIC hcasim_rules hcasim_fabric)

# The kernel's side, without the hooks that lead to it. It takes layouts from rdma-core's headers
# but does not link its libraries.
add_library(hcasim_abi OBJECT
  libc/descriptors.cpp
  libc/listing.cpp
  libc/path_filter.cpp
  libc/process.cpp
  libc/route.cpp
  machine.cpp
  sysfs/counters.cpp
  sysfs/layout.cpp
  sysfs/tree.cpp)
target_link_libraries(hcasim_abi PUBLIC hcasim_config hcasim_sim ${CMAKE_DL_LIBS})
add_subdirectory(runtime)
add_subdirectory(uverbs)
add_subdirectory(mlx4)
add_subdirectory(mlx5)
add_subdirectory(devx)
add_subdirectory(cm)
add_subdirectory(raw)

add_library(hcasim SHARED
  api/fuzz_decode.cpp
  api/fuzz_pair.cpp
  api/fuzz_terms.cpp
  api/test_api.cpp
  libc/change_hooks.cpp
  libc/descriptor_hooks.cpp
  libc/directory_hooks.cpp
  libc/open_hooks.cpp
  libc/path_hooks.cpp
  libc/signal_hooks.cpp
  libc/stat_hooks.cpp
  libc/verbs_hooks.cpp)
add_library(hcasim::hcasim ALIAS hcasim)
target_link_libraries(hcasim PRIVATE hcasim_abi hcasim_harness)
target_include_directories(hcasim PUBLIC
  $<BUILD_INTERFACE:${PROJECT_SOURCE_DIR}/include> $<INSTALL_INTERFACE:${CMAKE_INSTALL_INCLUDEDIR}>)
# Each hook is defined under its own name, which these macros would have libc's headers change.
target_compile_options(hcasim PRIVATE -U_FORTIFY_SOURCE -U_FILE_OFFSET_BITS -U_TIME_BITS)
# A null pointer is passed on as it came, for the kernel to refuse.
target_compile_options(hcasim PRIVATE -fno-sanitize=nonnull-attribute)
target_link_options(hcasim PRIVATE
  # Binding at load keeps the dynamic linker, and the stack it needs, out of signal handlers.
  LINKER:-z,now LINKER:-z,nodelete LINKER:--as-needed
  # Clang leaves a sanitizer's runtime to the program.
  $<$<NOT:$<BOOL:${HCASIM_SANITIZER}>>:LINKER:--no-undefined>
  "-Wl,--version-script=${CMAKE_CURRENT_SOURCE_DIR}/exports.map")
# A program calls nothing of ours by name, so --as-needed would drop the library.
target_link_options(hcasim INTERFACE
  "SHELL:-Wl,--push-state,--no-as-needed \"$<TARGET_FILE:hcasim::hcasim>\" -Wl,--pop-state")
set_target_properties(hcasim PROPERTIES
  VERSION ${PROJECT_VERSION}
  SOVERSION ${PROJECT_VERSION_MAJOR}
  LIBRARY_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR}/lib
  LINK_DEPENDS ${CMAKE_CURRENT_SOURCE_DIR}/exports.map)
