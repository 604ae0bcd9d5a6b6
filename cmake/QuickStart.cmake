# How the library and the launcher are linked, since every command under hcasim loads both.

include(CheckCXXSourceCompiles)

add_library(hcasim_quick_start INTERFACE)
if(HCASIM_SANITIZER OR HCASIM_BUILD_FUZZERS)
  # A sanitizer watches `new` and `throw` by taking their place.
  return()
endif()

# Binding the shared libstdc++ takes as long as starting a small program. A copy that is hidden in
# the library also leaves the program free to load a version of its own.
function(hcasim_check_static_libstdcxx)
  set(CMAKE_POSITION_INDEPENDENT_CODE OFF)
  set(CMAKE_REQUIRED_FLAGS -fPIC)
  set(CMAKE_REQUIRED_LINK_OPTIONS -shared -static-libstdc++)
  check_cxx_source_compiles("#include <stdexcept>
    int main() { throw std::runtime_error(\"\"); }" HCASIM_HAVE_STATIC_LIBSTDCXX)
endfunction()
hcasim_check_static_libstdcxx()
if(HCASIM_HAVE_STATIC_LIBSTDCXX AND CMAKE_CXX_COMPILER_ID STREQUAL GNU)
  set(HCASIM_LINKS_LIBSTDCXX_IN ON)
  target_link_options(hcasim_quick_start INTERFACE
    -static-libstdc++ LINKER:--exclude-libs=libstdc++.a LINKER:--gc-sections LINKER:--as-needed)
endif()
