# Compiles the sources that a target has in one folder as one unit, unless they name another. Most
# of a file's time goes into the headers that it shares with its neighbours, so this makes the build
# and clang-tidy several times faster. The price: a file-local name must be unique within its unit.

function(hcasim_join_sources target)
  hcasim_cxx_sources(sources ${target})
  list(LENGTH sources count)
  if(count LESS 2)
    return()
  endif()
  set_target_properties(${target} PROPERTIES UNITY_BUILD ON UNITY_BUILD_MODE GROUP)
  foreach(source IN LISTS sources)
    cmake_path(GET source PARENT_PATH folder)
    cmake_path(GET folder FILENAME group)
    get_source_file_property(chosen ${source} TARGET_DIRECTORY ${target} UNITY_GROUP)
    if(NOT chosen)
      set_source_files_properties(${source} TARGET_DIRECTORY ${target} PROPERTIES UNITY_GROUP ${group})
    endif()
  endforeach()
endfunction()

if(CMAKE_CXX_COMPILER_ID STREQUAL GNU)
  # It takes a source that is included for a header, which must not use file-local types.
  target_compile_options(hcasim_settings INTERFACE $<$<COMPILE_LANGUAGE:CXX>:-Wno-subobject-linkage>)
endif()
hcasim_cxx_targets(targets ${PROJECT_SOURCE_DIR})
foreach(target IN LISTS targets)
  hcasim_join_sources(${target})
endforeach()
