#pragma once

#include <map>
#include <optional>
#include <string>
#include <vector>

#include "bench/measures.hpp"

namespace hcasim::bench {

/// How the time of one operation is shown.
struct Unit {
  const char* name;
  /// Units in a second; or, for a rate, units that one operation a second makes.
  double scale;
  bool is_rate;

  double from_seconds(double seconds) const { return is_rate ? scale / seconds : scale * seconds; }
};

/// One comparison. Its ratio is subject / reference, in its unit.
struct Row {
  std::string title;
  Unit unit;
  Measure subject;
  std::string reference_title;
  Measure reference;
  /// The ratio's ceiling for a time, and its floor for a rate.
  std::optional<double> target;
};

/// The repetitions of one measure.
struct Series {
  std::vector<double> seconds_per_operation;
  /// Those in which the timing thread lost its core for more than a tenth of the time.
  size_t preempted = 0;
};

/// By the measure's name.
using Samples = std::map<std::string, Series>;

/// Prints, as Markdown, the rows whose two measures ran. Returns whether they met their targets.
bool print_table(const std::vector<Row>& rows, const Samples& samples);

}  // namespace hcasim::bench
