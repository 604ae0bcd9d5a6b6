#pragma once

// The files in the fabric's folder through which a command's processes report to their launcher.

#include <string>

#include "sim/fabric/shared_fabric.hpp"

namespace hcasim::cli {

/// How the paths of this launcher's logs begin.
std::string log_prefix(const sim::SharedFabric& fabric);

/// They would otherwise pile up for as long as the fabric lasts.
void remove_logs_of_killed_launchers(sim::SharedFabric& fabric);

}  // namespace hcasim::cli
