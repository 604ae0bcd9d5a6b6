find_package(GTest REQUIRED CONFIG)
include(GoogleTest)
include(${PROJECT_SOURCE_DIR}/cmake/Relink.cmake)

# The tests spend their time in the library, and compile several times faster this way.
add_compile_options(-O0 -U_FORTIFY_SOURCE -UNDEBUG -D_GLIBCXX_ASSERTIONS)
add_link_options(${test_link_options})

set(test_filter *)
if(HCASIM_SANITIZER)
  set(exceptions exceptions/${HCASIM_SANITIZER}.txt)
  file(STRINGS ${exceptions} left_out REGEX "^[^#]")
  set_property(DIRECTORY APPEND PROPERTY CMAKE_CONFIGURE_DEPENDS ${exceptions})
  list(JOIN left_out ":" left_out)
  set(test_filter -${left_out})
endif()

# hcasim_add_test(NAME SOURCES ... [LIBRARIES ...] [LABELS ...] [TIMEOUT seconds] [TOGETHER])
#
# A GoogleTest program, each of whose cases ctest runs in a process of its own. Its cases have its
# name as a label, and the label `verbs` marks those that go through rdma-core. A unit test, which
# is one in tests/sim, is built with its LIBRARIES alone. In the others, the macros HCASIM_LAUNCHER
# and HCASIM_LIBRARY give paths.
#
# TOGETHER says that the cases can also share a process, which saves starting the simulator for each.
# That run has the label `together`, and the single cases `apart`.
function(hcasim_add_test name)
  cmake_parse_arguments(PARSE_ARGV 1 test TOGETHER TIMEOUT "SOURCES;LIBRARIES;LABELS")
  if(NOT test_TIMEOUT)
    set(test_TIMEOUT 180)
  endif()
  add_executable(${name} ${test_SOURCES})
  target_link_libraries(${name} PRIVATE
    hcasim_settings ${test_LIBRARIES} GTest::gmock GTest::gtest_main)
  if(NOT adding_unit_tests)
    target_compile_definitions(${name} PRIVATE [[HCASIM_LAUNCHER=built("bin/hcasim")]]
      [[HCASIM_LIBRARY=built("lib/$<TARGET_SONAME_FILE_NAME:hcasim>")]])
    add_dependencies(${name} hcasim_cli)
  endif()

  # gtest_discover_tests cannot pass a list on. ctest matches labels by regular expression, so
  # one joined label selects the same tests.
  string(JOIN "," labels ${name} ${test_LABELS})
  if(test_TOGETHER)
    add_test(NAME ${name} COMMAND ${name} --gtest_brief=1 --gtest_filter=${test_filter})
    set_tests_properties(${name} PROPERTIES TIMEOUT 900 COST 100 LABELS together,${labels})
    string(APPEND labels ,apart)
  endif()
  gtest_discover_tests(${name} DISCOVERY_MODE PRE_TEST DISCOVERY_TIMEOUT 120 NO_PRETTY_VALUES
                       TEST_FILTER ${test_filter}
                       PROPERTIES TIMEOUT ${test_TIMEOUT} LABELS ${labels})
endfunction()

# hcasim_test_runs(TEST MACRO=PROGRAM...)
#
# Builds each program before the test, in which its macro gives its path.
function(hcasim_test_runs test)
  foreach(pair IN LISTS ARGN)
    string(REPLACE "=" ";" pair ${pair})
    list(POP_FRONT pair macro program)
    get_target_property(folder ${program} BINARY_DIR)
    file(RELATIVE_PATH path ${PROJECT_BINARY_DIR} ${folder}/${program})
    target_compile_definitions(${test} PRIVATE "${macro}=built(\"${path}\")")
    add_dependencies(${test} ${program})
  endforeach()
endfunction()

hcasim_precompile(hcasim_test_headers HEADERS gmock/gmock.h LIBRARIES GTest::gmock)

set(adding_unit_tests ON)
add_subdirectory(sim/base)
add_subdirectory(sim/fabric)
add_subdirectory(sim/ethernet)
add_subdirectory(sim/gateway)
add_subdirectory(sim/host)
add_subdirectory(sim/ib)
set(adding_unit_tests OFF)
hcasim_cxx_targets(unit_tests ${CMAKE_CURRENT_SOURCE_DIR})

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
if(NOT HCASIM_SANITIZER STREQUAL thread)
  add_subdirectory(abi)
  add_subdirectory(cli)
  add_subdirectory(observe)
  add_subdirectory(e2e/stopped)
  add_subdirectory(e2e/crowds)
  add_subdirectory(e2e/devx)
  add_subdirectory(e2e/storage)
  add_subdirectory(e2e/tags)
  add_subdirectory(e2e/gpu)
  add_subdirectory(e2e/memory)
  add_subdirectory(e2e/controls)
  add_subdirectory(e2e/roce)
  add_subdirectory(e2e/cm)
  add_subdirectory(e2e/udp)
  add_subdirectory(e2e/umad)
  add_subdirectory(e2e/netlink)
  add_subdirectory(e2e/raw)
  add_subdirectory(e2e/ethernet)
  add_subdirectory(e2e/neighbour)
  add_subdirectory(e2e/steering)
  add_subdirectory(e2e/profiles)
  add_subdirectory(e2e/tools)
  add_subdirectory(e2e/signals)
  add_subdirectory(e2e/api)
  add_subdirectory(e2e/rules)
  add_subdirectory(e2e/reports)
  add_subdirectory(e2e/notes)
  add_subdirectory(e2e/host)
  add_subdirectory(e2e/fuzzing)
endif()
if(NOT HCASIM_SANITIZER STREQUAL thread AND NOT CMAKE_CROSSCOMPILING)
  add_subdirectory(e2e/caches)
  add_subdirectory(e2e/dpdk)
endif()
if(NOT HCASIM_SANITIZER)
  add_subdirectory(layers)
  add_subdirectory(packaging)
endif()
if(NOT HCASIM_SANITIZER AND NOT CMAKE_CROSSCOMPILING)
  add_subdirectory(e2e/soak)
endif()

hcasim_cxx_targets(uninstrumented ${CMAKE_CURRENT_SOURCE_DIR})
list(REMOVE_ITEM uninstrumented ${unit_tests})
foreach(target IN LISTS uninstrumented)
  hcasim_relink(${target})
endforeach()
hcasim_share_precompiled(hcasim_test_headers)
