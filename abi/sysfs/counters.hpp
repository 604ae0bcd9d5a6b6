#pragma once

#include <string>
#include <string_view>
#include <vector>

#include "sim/base/profile.hpp"
#include "sim/fabric/files.hpp"
#include "sim/fabric/shared_fabric.hpp"
#include "sim/observe/traffic.hpp"

// A port's counter is the sum of a share for each seat of the fabric. So counting needs no lock or
// shared cache line, and what a process has counted outlasts it.

namespace hcasim::abi {

/// For a process's two engines, the threaded one and that of manual mode.
struct CounterShare {
  sim::PortCounters threaded;
  sim::PortCounters manual;
};

/// This member's CounterShare of the port at `lid`.
Result<sim::fabric::Mapping> map_counter_share(const sim::SharedFabric& fabric, uint16_t lid);

/// The paths of a port's counters, from its directory.
std::vector<std::string> counter_files(const sim::Profile& profile);

/// Brings the file at `path` of the tree up to date, if it is a counter.
void refresh_attribute(std::string_view root, std::string_view path);

}  // namespace hcasim::abi
