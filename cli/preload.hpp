#pragma once

#include <filesystem>

#include "sim/base/result.hpp"

namespace hcasim::cli {

/// Sets the variables that load the library into the command and its children. `scratch` is a
/// directory of ours that lasts as long as they do.
Status export_preload(const std::filesystem::path& scratch);

}  // namespace hcasim::cli
