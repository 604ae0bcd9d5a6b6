#pragma once

#include <array>
#include <deque>
#include <functional>
#include <mutex>
#include <optional>
#include <string>

#include "sim/check/rules.hpp"

namespace hcasim::sim {

/// What a report is about.
struct Subject {
  std::string_view adapter;
  std::string_view kind;  ///< Such as "QP"; empty for the adapter itself.
  uint32_t number = 0;
  std::optional<uint16_t> wqe_index;
};

/// One rule, broken once or more on one object.
struct Report {
  Rule rule;
  uint32_t object;
  std::optional<uint16_t> wqe_index;
  std::string detail;
  /// All that people are told. Empty if the reporter has no output.
  std::string text;
  uint64_t count = 1;
};

/// Collects broken rules and words them for people. Repeats are counted, not printed again.
/// Engines may share one.
class Reporter {
 public:
  static constexpr size_t kMaxReports = 1024;

  /// Gets each rule's first few reports.
  using Output = std::function<void(const Report&)>;

  explicit Reporter(Output output = {}) : output_(std::move(output)) {}

  /// `evidence` gives further lines, and is called only for a report's text.
  void report(const Subject& subject, const Violation& violation,
              const std::function<std::string()>& evidence = {});
  void silence(Rule rule, bool silent);

  size_t size() const;
  /// Null past the end. Valid until `clear`, though its count may still grow.
  const Report* at(size_t index, uint64_t* count = nullptr) const;
  void clear();

  /// A line for each rule that was broken more often than it was printed.
  std::string summary() const;

 private:
  struct Tally {
    uint64_t count = 0;
    uint32_t printed = 0;
    bool silent = false;
  };

  Output output_;
  mutable std::mutex mutex_;
  std::deque<Report> reports_;
  std::array<Tally, static_cast<size_t>(Rule::Count)> tallies_;
};

}  // namespace hcasim::sim
