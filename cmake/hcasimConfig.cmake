# Defines hcasim::hcasim, which has no dependencies to find.
include("${CMAKE_CURRENT_LIST_DIR}/hcasimTargets.cmake")
