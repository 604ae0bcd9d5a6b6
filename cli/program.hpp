#pragma once

#include <string>

#include "sim/base/result.hpp"

namespace hcasim::cli {

/// Fails, with the cause, if the program that execvp finds for `name` would run without our
/// library. One that cannot be found or read passes, and is left to execvp.
Status check_can_be_served(const std::string& name);

}  // namespace hcasim::cli
