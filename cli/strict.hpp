#pragma once

#include <filesystem>
#include <string>

#include "abi/strict_log.hpp"
#include "sim/base/result.hpp"

namespace hcasim::cli {

/// Learns, for --strict, which rules the processes of a command break.
class StrictRun {
 public:
  /// Does nothing unless the environment asks for a strict run.
  static Result<StrictRun> begin(const std::filesystem::path& directory);
  /// Names the broken rules, and returns whether there were any.
  bool finish() const;

 private:
  std::string log_;
  /// Of a strict launcher above this one.
  std::string outer_log_;
};

}  // namespace hcasim::cli
