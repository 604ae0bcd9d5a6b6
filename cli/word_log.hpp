#pragma once

#include <set>
#include <string>

#include "abi/logs/word_log.hpp"
#include "sim/base/result.hpp"

namespace hcasim::cli {

/// The launcher's side of a word log.
class WordLog {
 public:
  /// Names a new one in `variable`. Its path begins with `prefix`.
  static Result<WordLog> begin(const std::string& prefix, const char* variable);
  /// Also hands the words to a launcher above this one.
  std::set<std::string> finish() const;

 private:
  std::string log_;
  std::string outer_log_;
};

}  // namespace hcasim::cli
