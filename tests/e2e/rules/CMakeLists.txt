add_executable(offender offender.c)
target_link_libraries(offender PRIVATE hcasim_settings PkgConfig::verbs)
add_executable(linked_offender offender.c)
target_link_libraries(linked_offender PRIVATE hcasim_settings hcasim::hcasim PkgConfig::verbs)

hcasim_add_test(rules_test
  SOURCES ethernet_test.cpp mistakes_test.cpp reporting_test.cpp rules_test.cpp scenario.cpp
  LIBRARIES hcasim_test_station
  LABELS verbs)
target_compile_definitions(rules_test PRIVATE
  OFFENDER="$<TARGET_FILE:offender>" LINKED_OFFENDER="$<TARGET_FILE:linked_offender>"
  SOURCE_DIR="${PROJECT_SOURCE_DIR}" BUILD_DIR="${PROJECT_BINARY_DIR}")
add_dependencies(rules_test offender linked_offender first_test mlx5_write mlx4_write)
