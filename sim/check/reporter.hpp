#pragma once

#include <array>
#include <functional>
#include <string>
#include <vector>

#include "sim/check/rules.hpp"

namespace hcasim::sim {

/// What a report is about.
struct Subject {
  std::string_view adapter;
  std::string_view kind;  ///< Such as "QP"; empty for the adapter itself.
  uint32_t number = 0;
};

/// Words broken rules for people. Repeats are counted, not printed again.
class Reporter {
 public:
  using Output = std::function<void(std::string_view)>;

  explicit Reporter(Output output) : output_(std::move(output)) {}

  /// `evidence` gives further lines, and is called only if the report is printed.
  void report(const Subject& subject, const Violation& violation,
              const std::function<std::string()>& evidence = {});
  /// Says how many reports were only counted.
  void summarise() const;

  uint64_t count(Rule rule) const { return tallies_[static_cast<size_t>(rule)].count; }

 private:
  struct Tally {
    uint64_t count = 0;
    std::vector<uint32_t> printed_for;
  };

  Output output_;
  std::array<Tally, static_cast<size_t>(Rule::Count)> tallies_;
};

}  // namespace hcasim::sim
