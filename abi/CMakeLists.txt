# What the launcher shares with the library.
add_library(hcasim_config STATIC adapters.cpp config.cpp user_text.cpp)
target_link_libraries(hcasim_config PUBLIC hcasim_base hcasim_fabric)

# The kernel's side, without the hooks that lead to it. It takes layouts from rdma-core's headers
# but does not link its libraries.
add_library(hcasim_abi OBJECT)
file(GLOB own_sources CONFIGURE_DEPENDS machine.cpp libc/*.cpp sysfs/*.cpp)
list(FILTER own_sources EXCLUDE REGEX "_hooks.cpp$")
target_sources(hcasim_abi PRIVATE ${own_sources})
target_link_libraries(hcasim_abi PUBLIC hcasim_config $<TARGET_NAME_IF_EXISTS:hcasim_sim> ${CMAKE_DL_LIBS})
hcasim_add_present(runtime uverbs mlx4 mlx5)

file(GLOB hook_sources CONFIGURE_DEPENDS libc/*_hooks.cpp)
add_library(hcasim SHARED ${hook_sources})
add_library(hcasim::hcasim ALIAS hcasim)
target_link_libraries(hcasim PRIVATE hcasim_abi)
# Each hook is defined under its own name, which these macros would have libc's headers change.
target_compile_options(hcasim PRIVATE -U_FORTIFY_SOURCE -U_FILE_OFFSET_BITS -U_TIME_BITS
  # Programs do pass null where libc declares that they may not, and expect EFAULT.
  -fno-delete-null-pointer-checks)
target_link_options(hcasim
  PRIVATE LINKER:-z,nodelete LINKER:--as-needed
          "-Wl,--version-script=${CMAKE_CURRENT_SOURCE_DIR}/exports.map"
  # A program calls nothing of ours by name, so --as-needed would drop the library.
  INTERFACE "SHELL:-Wl,--push-state,--no-as-needed \"$<TARGET_FILE:hcasim>\" -Wl,--pop-state")
set_target_properties(hcasim PROPERTIES
  VERSION ${PROJECT_VERSION}
  SOVERSION ${PROJECT_VERSION_MAJOR}
  LIBRARY_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR}/lib
  LINK_DEPENDS ${CMAKE_CURRENT_SOURCE_DIR}/exports.map)
