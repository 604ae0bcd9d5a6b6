add_library(hcasim_test_server_client STATIC server_client.cpp)
target_link_libraries(hcasim_test_server_client PUBLIC hcasim_test_process)

hcasim_add_test(tools_test SOURCES examples_test.cpp stock_tools_test.cpp
                LIBRARIES hcasim_test_server_client LABELS verbs)
target_compile_definitions(tools_test PRIVATE
  MLX5_EXAMPLE="$<TARGET_FILE:mlx5_write>" MLX4_EXAMPLE="$<TARGET_FILE:mlx4_write>")
add_dependencies(tools_test mlx5_write mlx4_write)

hcasim_add_test(sanitizers_test SOURCES sanitizers_test.cpp LIBRARIES hcasim_test_process)
target_compile_definitions(sanitizers_test PRIVATE SOURCE_DIR="${PROJECT_SOURCE_DIR}")
# The test compiles it anew each time. This is for the warnings.
add_library(correct_program OBJECT correct_program.c)
target_link_libraries(correct_program PRIVATE hcasim_settings)

# Not labelled `verbs`: pyverbs uses libibverbs' private interface, so it loads no other release.
function(add_pyverbs_suite device passes)
  string(REPLACE ":" "-" profile ${device})
  add_test(NAME pyverbs.${profile}
    COMMAND hcasim_cli run --private --device ${device} --
            ${CMAKE_CURRENT_SOURCE_DIR}/pyverbs/run_suite.py ${profile} --at-least ${passes})
  set_tests_properties(pyverbs.${profile} PROPERTIES LABELS python SKIP_RETURN_CODE 77 TIMEOUT 900)
endfunction()

add_pyverbs_suite(connectx6 145)
add_pyverbs_suite(connectx6:eth 170)
add_pyverbs_suite(connectx3 70)
add_pyverbs_suite(connectx3:eth 70)
