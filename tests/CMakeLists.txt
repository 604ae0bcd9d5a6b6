find_package(GTest REQUIRED CONFIG)
include(GoogleTest)

# The tests spend their time in the library, and compile several times faster this way.
add_compile_options(-O0 -U_FORTIFY_SOURCE)

set(test_filter *)
if(HCASIM_SANITIZER)
  set(exceptions exceptions/${HCASIM_SANITIZER}.txt)
  file(STRINGS ${exceptions} left_out REGEX "^[^#]")
  set_property(DIRECTORY APPEND PROPERTY CMAKE_CONFIGURE_DEPENDS ${exceptions})
  list(JOIN left_out ":" left_out)
  set(test_filter -${left_out})
endif()

# hcasim_add_test(NAME SOURCES ... [LIBRARIES ...] [LABELS ...] [TIMEOUT seconds])
#
# A GoogleTest program, each of whose cases ctest runs in a process of its own. The macros
# HCASIM_LAUNCHER and HCASIM_LIBRARY hold paths. The label `verbs` marks tests that go through
# rdma-core.
function(hcasim_add_test name)
  cmake_parse_arguments(PARSE_ARGV 1 test "" TIMEOUT "SOURCES;LIBRARIES;LABELS")
  if(NOT test_TIMEOUT)
    set(test_TIMEOUT 180)
  endif()
  add_executable(${name} ${test_SOURCES})
  target_link_libraries(${name} PRIVATE
    hcasim_settings ${test_LIBRARIES} GTest::gmock GTest::gtest_main)
  target_compile_definitions(${name} PRIVATE
    HCASIM_LAUNCHER="$<TARGET_FILE:hcasim_cli>" HCASIM_LIBRARY="$<TARGET_SONAME_FILE:hcasim>")
  add_dependencies(${name} hcasim_cli)

  # gtest_discover_tests cannot pass a list on. ctest matches labels by regular expression, so
  # one joined label selects the same tests.
  list(JOIN test_LABELS "," labels)
  if(labels)
    set(labels LABELS ${labels})
  endif()
  gtest_discover_tests(${name} DISCOVERY_MODE PRE_TEST DISCOVERY_TIMEOUT 120 NO_PRETTY_VALUES
                       TEST_FILTER ${test_filter} PROPERTIES TIMEOUT ${test_TIMEOUT} ${labels})
endfunction()

add_subdirectory(sim/fabric)
add_subdirectory(sim/ethernet)

if(HCASIM_SANITIZER)
  # The rest are programs that use the library, and would take four times as long to compile. Nor
  # can TSan see the providers ring doorbells and read CQEs, so their buffers would seem to race.
  add_compile_options(-fno-sanitize=all)
endif()

add_subdirectory(process)
add_subdirectory(support)
add_subdirectory(e2e/device)
add_subdirectory(e2e/transport)
add_subdirectory(e2e/processes)
if(HCASIM_SANITIZER STREQUAL thread)
  return()
endif()

add_subdirectory(abi)
add_subdirectory(cli)
add_subdirectory(observe)
add_subdirectory(e2e/devx)
add_subdirectory(e2e/roce)
add_subdirectory(e2e/cm)
add_subdirectory(e2e/raw)
add_subdirectory(e2e/tools)
add_subdirectory(e2e/api)
add_subdirectory(e2e/rules)
add_subdirectory(e2e/fuzzing)
if(NOT HCASIM_SANITIZER)
  add_subdirectory(packaging)
endif()
