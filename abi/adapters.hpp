#pragma once

#include <vector>

#include "abi/config.hpp"
#include "sim/fabric/shared_fabric.hpp"

namespace hcasim::abi {

/// Names the host's adapters as Linux would, in the order given, and gets their addresses.
Result<std::vector<sim::AdapterIdentity>> attach_adapters(const Config& config,
                                                          sim::SharedFabric& fabric);

}  // namespace hcasim::abi
