foreach(program culprit linked_culprit)
  add_executable(${program} culprit.c)
  target_compile_options(${program} PRIVATE -g -O2 -fno-optimize-sibling-calls)
endforeach()
target_link_libraries(culprit PRIVATE hcasim_settings PkgConfig::verbs)
target_link_libraries(linked_culprit PRIVATE hcasim_settings hcasim::hcasim PkgConfig::verbs)
add_executable(unoptimised_culprit culprit.c)
target_compile_options(unoptimised_culprit PRIVATE -g -O0 -U_FORTIFY_SOURCE)
target_link_libraries(unoptimised_culprit PRIVATE hcasim_settings PkgConfig::verbs)

hcasim_add_test(reports_test
  SOURCES files_test.cpp interface_test.cpp stacks_test.cpp suppressions_test.cpp
  LIBRARIES hcasim_test_support hcasim_test_process
  LABELS verbs)
target_compile_definitions(reports_test PRIVATE SOURCE_DIR="${PROJECT_SOURCE_DIR}")
hcasim_test_runs(reports_test CULPRIT=culprit LINKED_CULPRIT=linked_culprit
                 UNOPTIMISED_CULPRIT=unoptimised_culprit)
