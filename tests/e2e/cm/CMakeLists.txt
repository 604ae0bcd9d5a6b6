# librdmacm and its tools.
pkg_check_modules(rdmacm REQUIRED IMPORTED_TARGET librdmacm)

add_library(hcasim_test_cm STATIC peer.cpp)
target_link_libraries(hcasim_test_cm PUBLIC hcasim_test_support PkgConfig::rdmacm
                      PRIVATE hcasim_settings)

# The tests ask it whether a server listens yet.
add_library(hcasim_cm_ports STATIC ${PROJECT_SOURCE_DIR}/abi/cm/port_names.cpp)
target_link_libraries(hcasim_cm_ports PUBLIC hcasim_fabric)

hcasim_add_test(cm_test TOGETHER SOURCES addresses_test.cpp connections_test.cpp
                LIBRARIES hcasim_test_cm LABELS verbs)
# Apart, since librdmacm keeps its devices open for good and these tests each need it afresh.
hcasim_add_test(cm_processes_test SOURCES manual_test.cpp processes_test.cpp
                LIBRARIES hcasim_cm_ports hcasim_test_cm hcasim_test_child LABELS verbs)
hcasim_add_test(cm_tools_test SOURCES tools_test.cpp
                LIBRARIES hcasim_cm_ports hcasim_test_server_client LABELS verbs)
