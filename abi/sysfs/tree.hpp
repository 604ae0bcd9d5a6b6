#pragma once

#include <string_view>

#include "sim/base/result.hpp"

namespace hcasim::abi {

/// Begins the last part of every tree's root.
inline constexpr std::string_view kTreeMarker = "/hcasim-root.";

/// The real directory that holds this host's part of /sys and /dev. The first process to ask
/// writes it, and it goes with the fabric. A failure is printed once.
Result<std::string_view> tree_root();

/// The same with no lock or allocation, or empty if neither we nor a forking parent have asked.
std::string_view known_tree_root() noexcept;

}  // namespace hcasim::abi
