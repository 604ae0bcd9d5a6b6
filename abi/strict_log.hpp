#pragma once

#include <string>
#include <string_view>
#include <vector>

// The file in which the processes of a strict command tell its launcher of broken rules.

namespace hcasim::abi {

/// The exit status of a command that succeeded but broke a rule.
inline constexpr int kRuleBroken = 123;
inline constexpr const char* kStrictLogVariable = "HCASIM_STRICT_LOG";

/// Empty if no strict launcher is above this process.
std::string strict_log_path();
bool append_to_strict_log(const std::string& path, std::string_view rule);
/// Each rule once.
std::vector<std::string> read_strict_log(const std::string& path);

}  // namespace hcasim::abi
