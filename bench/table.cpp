#include "bench/table.hpp"

#include <algorithm>
#include <cmath>

#include <fmt/core.h>

namespace hcasim::bench {
namespace {

struct Summary {
  double median;
  /// The distance between the quartiles, as a share of the median.
  double spread;
  /// The median then times the scheduler, and a slowed reference would meet any target.
  bool mostly_preempted;
};

Summary summarize(const Measure& measure, const Samples& samples, const Unit& unit) {
  const Series& series = samples.at(measure.name);
  std::vector<double> values = series.seconds_per_operation;
  for (double& value : values) value = unit.from_seconds(value);
  std::sort(values.begin(), values.end());
  const auto quantile = [&](double share) {
    const double position = share * double(values.size() - 1);
    const double below = std::floor(position);
    return std::lerp(values[size_t(below)], values[size_t(std::ceil(position))], position - below);
  };
  return {quantile(0.5), (quantile(0.75) - quantile(0.25)) / quantile(0.5),
          !measure.sets_result && 2 * series.preempted >= values.size()};
}

using Cells = std::vector<std::string>;

void print_aligned(const std::vector<Cells>& lines) {
  std::vector<size_t> widths(lines.front().size());
  for (const Cells& line : lines) {
    for (size_t i = 0; i < line.size(); ++i) widths[i] = std::max(widths[i], line[i].size());
  }
  for (const Cells& line : lines) {
    for (size_t i = 0; i < line.size(); ++i) fmt::print("| {:{}} ", line[i], widths[i]);
    fmt::print("|\n");
    if (&line != &lines.front()) continue;
    for (const size_t width : widths) fmt::print("|{}", std::string(width + 2, '-'));
    fmt::print("|\n");
  }
}

}  // namespace

bool print_table(const std::vector<Row>& rows, const Samples& samples) {
  std::vector<Cells> lines{
      {"Benchmark", "Median", "Spread", "Reference", "Median", "Spread", "Ratio", "Target"}};
  bool all_met = true;
  for (const Row& row : rows) {
    if (!samples.contains(row.subject.name) || !samples.contains(row.reference.name)) continue;
    const Summary subject = summarize(row.subject, samples, row.unit);
    const Summary reference = summarize(row.reference, samples, row.unit);
    const double ratio = subject.median / reference.median;

    std::string verdict = "none";
    if (subject.mostly_preempted || reference.mostly_preempted) {
      all_met = false;
      verdict = "VOID: machine busy";
    } else if (row.target) {
      const bool met = row.unit.is_rate ? ratio >= *row.target : ratio <= *row.target;
      all_met = all_met && met;
      verdict = fmt::format("{} {:g}: {}", row.unit.is_rate ? ">=" : "<=", *row.target,
                            met ? "met" : "MISSED");
    }
    const auto median = [&](const Summary& of) {
      if (of.median >= 100) return fmt::format("{:.0f} {}", of.median, row.unit.name);
      return fmt::format("{:.3g} {}", of.median, row.unit.name);
    };
    const auto spread = [](const Summary& of) { return fmt::format("{:.0f}%", 100 * of.spread); };
    lines.push_back({row.title, median(subject), spread(subject), row.reference_title,
                     median(reference), spread(reference),
                     fmt::format("{:.{}f}", ratio, ratio < 0.01 ? 4 : 2), verdict});
  }
  fmt::print("\n");
  print_aligned(lines);
  return all_met;
}

}  // namespace hcasim::bench
