#pragma once

#include "sim/base/text.hpp"

namespace hcasim::cli {

// As for env(1), so that the launcher's own failures stand apart from the command's.
inline constexpr int kLauncherFailed = 125;
inline constexpr int kCannotRun = 126;
inline constexpr int kNotFound = 127;

/// Prints `why` and returns `status`.
inline int fail(int status, std::string_view why) {
  print_error(why);
  return status;
}

}  // namespace hcasim::cli
