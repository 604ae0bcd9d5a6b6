#include "sim/check/reporter.hpp"

#include <algorithm>

namespace hcasim::sim {
namespace {

/// One mistake tends to hit every QP of a program.
constexpr uint32_t kPrintedPerRule = 4;

std::string word(const Subject& subject, const Violation& violation, const std::string& evidence) {
  const RuleInfo& rule = info(violation.rule);
  const std::string object =
      subject.kind.empty() ? "" : text(" {} {:#x}", subject.kind, subject.number);
  return text("{} [{}] {}{}: {}\n{}  fix: {}", name_of(rule.severity), rule.id, subject.adapter,
              object, violation.detail, evidence, rule.fix);
}

}  // namespace

void Reporter::report(const Subject& subject, const Violation& violation,
                      const std::function<std::string()>& evidence) {
  const std::lock_guard lock(mutex_);
  Tally& tally = tallies_[static_cast<size_t>(violation.rule)];
  if (tally.silent) return;
  ++tally.count;
  const auto known = std::ranges::find_if(reports_, [&](const Report& report) {
    // What is said of an adapter has no object to be told apart by.
    return report.rule == violation.rule && report.object == subject.number &&
           (!subject.kind.empty() || report.detail == violation.detail);
  });
  if (known != reports_.end()) {
    ++known->count;
    return;
  }

  const bool is_printed = output_ && tally.printed < kPrintedPerRule;
  const bool is_kept = reports_.size() < kMaxReports;
  if (!is_printed && !is_kept) return;
  Report report{violation.rule, subject.number, subject.wqe_index, violation.detail};
  if (output_) report.text = word(subject, violation, evidence ? evidence() : "");
  if (is_printed) {
    ++tally.printed;
    output_(report);
  }
  if (is_kept) reports_.push_back(std::move(report));
}

void Reporter::silence(Rule rule, bool silent) {
  const std::lock_guard lock(mutex_);
  tallies_[static_cast<size_t>(rule)].silent = silent;
}

size_t Reporter::size() const {
  const std::lock_guard lock(mutex_);
  return reports_.size();
}

const Report* Reporter::at(size_t index, uint64_t* count) const {
  const std::lock_guard lock(mutex_);
  if (index >= reports_.size()) return nullptr;
  if (count != nullptr) *count = reports_[index].count;
  return &reports_[index];
}

void Reporter::clear() {
  const std::lock_guard lock(mutex_);
  reports_.clear();
  for (Tally& tally : tallies_) tally = {.silent = tally.silent};
}

std::string Reporter::summary() const {
  const std::lock_guard lock(mutex_);
  std::string lines;
  for (const RuleInfo& rule : rules()) {
    const Tally& tally = tallies_[static_cast<size_t>(rule.rule)];
    if (tally.count <= tally.printed) continue;
    lines += text("\n  {} [{}]: {} times", name_of(rule.severity), rule.id, tally.count);
  }
  return lines.empty() ? lines : "repeats were counted, not printed" + lines;
}

}  // namespace hcasim::sim
