#include "sim/check/reporter.hpp"

#include <algorithm>

namespace hcasim::sim {
namespace {

/// One mistake tends to hit every QP of a program.
constexpr size_t kSubjectsPrintedPerRule = 4;

std::string_view name_of(Severity severity) {
  switch (severity) {
    case Severity::Error: return "error";
    case Severity::Warning: return "warning";
    case Severity::NotModelled: return "limit";
  }
  return {};
}

}  // namespace

void Reporter::report(const Subject& subject, const Violation& violation,
                      const std::function<std::string()>& evidence) {
  Tally& tally = tallies_[static_cast<size_t>(violation.rule)];
  ++tally.count;
  if (tally.printed_for.size() >= kSubjectsPrintedPerRule ||
      std::ranges::count(tally.printed_for, subject.number) > 0) {
    return;
  }
  tally.printed_for.push_back(subject.number);

  const RuleInfo& rule = info(violation.rule);
  const std::string object =
      subject.kind.empty() ? "" : text(" {} {:#x}", subject.kind, subject.number);
  output_(text("{} [{}] {}{}: {}\n{}  fix: {}", name_of(rule.severity), rule.id, subject.adapter,
               object, violation.detail, evidence ? evidence() : "", rule.fix));
}

void Reporter::summarise() const {
  for (const RuleInfo& rule : rules()) {
    const Tally& tally = tallies_[static_cast<size_t>(rule.rule)];
    if (tally.count > tally.printed_for.size()) {
      output_(
          text("{} [{}] came up {} times in all", name_of(rule.severity), rule.id, tally.count));
    }
  }
}

}  // namespace hcasim::sim
