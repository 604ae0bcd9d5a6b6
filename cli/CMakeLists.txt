find_package(CLI11 2.1 REQUIRED)

add_subdirectory(decode)
add_subdirectory(gateway)
add_subdirectory(neighbour)
add_subdirectory(report)

add_executable(hcasim_cli child.cpp main.cpp preload.cpp program.cpp rules.cpp run.cpp word_log.cpp)
target_link_libraries(hcasim_cli PRIVATE hcasim_config hcasim_quick_start CLI11::CLI11)
target_sources(hcasim_cli PRIVATE
  decode_command.cpp inspect/process.cpp inspect/queues.cpp inspect/report.cpp inspect_command.cpp
  gateway_command.cpp launcher_logs.cpp neighbour_commands.cpp)
target_link_libraries(hcasim_cli PRIVATE
  hcasim_decode hcasim_gateway hcasim_neighbour hcasim_report nlohmann_json::nlohmann_json)
if(HCASIM_LINKS_LIBSTDCXX_IN)
  # The library must share the program's unwinder, but the launcher is the program.
  target_link_options(hcasim_cli PRIVATE -static-libgcc)
endif()
add_dependencies(hcasim_cli hcasim)
add_executable(hcasim::launcher ALIAS hcasim_cli)
set_target_properties(hcasim_cli PROPERTIES
  OUTPUT_NAME hcasim
  EXPORT_NAME launcher
  RUNTIME_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR}/bin)

# Unoptimised, CLI11 adds a millisecond to every command. More than this only slows the build.
set_source_files_properties(main.cpp PROPERTIES
  COMPILE_OPTIONS "$<IF:$<BOOL:${HCASIM_SANITIZER}>,-O0,-O1>;-U_FORTIFY_SOURCE"
  COMPILE_DEFINITIONS HCASIM_VERSION="${PROJECT_VERSION}")

file(RELATIVE_PATH bin_to_lib ${CMAKE_INSTALL_FULL_BINDIR} ${CMAKE_INSTALL_FULL_LIBDIR})
target_compile_definitions(hcasim_cli PRIVATE
  HCASIM_LIBRARY_NAME="$<TARGET_SONAME_FILE_NAME:hcasim>"
  HCASIM_SANITIZER_RUNTIME="${HCASIM_SANITIZER_RUNTIME}"
  HCASIM_BUILT_LIBRARY_DIR="../lib"
  HCASIM_INSTALLED_LIBRARY_DIR="${bin_to_lib}")
