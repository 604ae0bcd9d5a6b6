#pragma once

#include <span>
#include <vector>

#include "abi/config.hpp"
#include "sim/fabric/shared_fabric.hpp"

namespace hcasim::abi {

/// Names the host's adapters as Linux would, in the order given, and gets their addresses.
Result<std::vector<sim::AdapterIdentity>> attach_adapters(const Config& config,
                                                          sim::SharedFabric& fabric);

/// Says so if the machine has addresses for which a port had no room, and the user chose none.
void report_missing_addresses(const Config& config, std::span<const sim::AdapterIdentity> adapters);

}  // namespace hcasim::abi
