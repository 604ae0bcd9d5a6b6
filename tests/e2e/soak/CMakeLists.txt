# Too long for ctest. `./dev soak` runs it.
add_library(soak_shared STATIC board.cpp member.cpp)
target_link_libraries(soak_shared PUBLIC hcasim_settings)

add_executable(soak_verbs region_traffic.cpp request_traffic.cpp shared_word.cpp verbs_member.cpp
               ../processes/checked_connection.cpp)
target_link_libraries(soak_verbs PRIVATE soak_shared hcasim_test_support hcasim_test_child)

pkg_check_modules(dpdk REQUIRED IMPORTED_TARGET libdpdk)
add_executable(soak_dpdk dpdk_member.cpp)
target_link_libraries(soak_dpdk PRIVATE soak_shared PkgConfig::dpdk)
# DPDK's options name another processor than the header was compiled for.
set_target_properties(soak_dpdk PROPERTIES DISABLE_PRECOMPILE_HEADERS ON)

add_executable(soak cast.cpp crowd.cpp holdings.cpp soak.cpp)
target_link_libraries(soak PRIVATE soak_shared hcasim_test_child)
add_dependencies(soak hcasim_cli soak_dpdk soak_verbs)
