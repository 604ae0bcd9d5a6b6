# What the launcher shares with the library.
add_library(hcasim_config STATIC)
hcasim_add_folders(hcasim_config config logs)
set(for_gateway
  cm/mad.cpp cm/port_names.cpp process/tool.cpp runtime/counter_shares.cpp runtime/gateway_lease.cpp)
target_sources(hcasim_config PRIVATE ${for_gateway})
target_link_libraries(hcasim_config
  PUBLIC hcasim_rules hcasim_fabric PRIVATE nlohmann_json::nlohmann_json)

# The kernel's side, without the hooks that lead to it. It takes layouts from rdma-core's headers
# but does not link its libraries.
add_library(hcasim_abi OBJECT libc/drivers.cpp libc/listing.cpp libc/path_filter.cpp libc/route.cpp)
hcasim_add_folders(hcasim_abi cm devx mlx4 mlx5 netdev netlink process runtime sysfs umad uverbs
                   EXCEPT ${for_gateway})
file(RELATIVE_PATH lib_to_bin ${CMAKE_INSTALL_FULL_LIBDIR} ${CMAKE_INSTALL_FULL_BINDIR})
target_compile_definitions(hcasim_abi PRIVATE
  HCASIM_BUILT_LAUNCHER="../bin/hcasim" HCASIM_INSTALLED_LAUNCHER="${lib_to_bin}/hcasim")
target_link_libraries(hcasim_abi PUBLIC hcasim_config hcasim_sim ${CMAKE_DL_LIBS})

file(GLOB hooks CONFIGURE_DEPENDS libc/*_hooks.cpp)
add_library(hcasim SHARED ${hooks} libc/diversion.cpp)
hcasim_add_folders(hcasim api)
add_library(hcasim::hcasim ALIAS hcasim)
target_link_libraries(hcasim PRIVATE hcasim_abi hcasim_harness hcasim_quick_start)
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
