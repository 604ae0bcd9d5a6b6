# Compiles the sources that a target has in one folder as one unit. Most of a file's time goes into
# the headers that it shares with its neighbours, so this makes the build and clang-tidy several
# times faster. The price: a file-local name must be unique within its folder.

function(hcasim_join_sources directory)
  get_property(targets DIRECTORY ${directory} PROPERTY BUILDSYSTEM_TARGETS)
  foreach(target IN LISTS targets)
    get_target_property(sources ${target} SOURCES)
    list(FILTER sources INCLUDE REGEX "\\.cpp$")
    list(LENGTH sources count)
    if(count LESS 2)
      continue()
    endif()
    set_target_properties(${target} PROPERTIES UNITY_BUILD ON UNITY_BUILD_MODE GROUP)
    foreach(source IN LISTS sources)
      cmake_path(ABSOLUTE_PATH source BASE_DIRECTORY ${directory} NORMALIZE)
      cmake_path(GET source PARENT_PATH folder)
      cmake_path(GET folder FILENAME group)
      set_source_files_properties(${source} TARGET_DIRECTORY ${target} PROPERTIES UNITY_GROUP ${group})
    endforeach()
  endforeach()

  get_property(children DIRECTORY ${directory} PROPERTY SUBDIRECTORIES)
  foreach(child IN LISTS children)
    hcasim_join_sources(${child})
  endforeach()
endfunction()

if(CMAKE_CXX_COMPILER_ID STREQUAL GNU)
  # It takes a source that is included for a header, which must not use file-local types.
  target_compile_options(hcasim_settings INTERFACE $<$<COMPILE_LANGUAGE:CXX>:-Wno-subobject-linkage>)
endif()
hcasim_join_sources(${PROJECT_SOURCE_DIR})
