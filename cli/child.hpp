#pragma once

#include <string>
#include <vector>

#include "sim/base/result.hpp"

namespace hcasim::cli {

/// Runs `command`, passes our signals on to it, and returns its wait status. Signals stay blocked
/// afterwards, so that none cuts the clean-up short.
Result<int> run_child(const std::vector<std::string>& command);

/// Lets our parent see the same end that we saw.
[[noreturn]] void die_by(int signal);

}  // namespace hcasim::cli
