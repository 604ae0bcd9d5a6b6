hcasim_add_test(config_test SOURCES config_test.cpp control_latency_test.cpp engine_lock_test.cpp
                poll_pacer_test.cpp LIBRARIES hcasim_config)
hcasim_add_test(hooks_test SOURCES descriptors_test.cpp paths_test.cpp
                LIBRARIES hcasim::hcasim hcasim_test_process)

hcasim_add_test(programs_test SOURCES programs_test.cpp LIBRARIES hcasim_test_process LABELS verbs)
foreach(program bystander fortified)
  add_executable(${program} ${program}.c)
  target_link_libraries(${program} PRIVATE hcasim_settings)
  target_compile_definitions(${program} PRIVATE _GNU_SOURCE)
endforeach()
target_compile_options(fortified PRIVATE -O2 -D_FORTIFY_SOURCE=2)
# Its malloc takes the place of libc's.
set_target_properties(bystander PROPERTIES ENABLE_EXPORTS ON)
hcasim_test_runs(programs_test BYSTANDER=bystander FORTIFIED=fortified)
