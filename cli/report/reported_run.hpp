#pragma once

#include <optional>
#include <string>

#include "abi/config/config.hpp"

namespace hcasim::cli {

/// Gathers, for --report, the reports of all processes of a command.
class ReportedRun {
 public:
  /// Empties the file. Does nothing unless the environment asks for one. The path of the log
  /// begins with `prefix`.
  static Result<ReportedRun> begin(const std::string& prefix);
  /// Writes it.
  Status finish() const;

 private:
  std::optional<abi::ReportFile> file_;
  std::string log_;
  /// Of a launcher above this one.
  std::string outer_log_;
};

}  // namespace hcasim::cli
