#pragma once

#include <string>

#include "sim/base/json.hpp"
#include "sim/base/time.hpp"

namespace hcasim::sim {

enum class TraceFormat : uint8_t { Text, Json, Perfetto };

/// Grows only if a field of a stored trace changes its meaning or goes.
inline constexpr int kTraceVersion = 1;

struct TraceEvent {
  /// What it does on a timeline.
  enum class Role : uint8_t { Instant, BeginsSpan, EndsSpan, NamesQp, NamesProcess };

  std::string_view name;
  /// For people.
  std::string summary;
  Json fields;
  Role role = Role::Instant;
  /// Its name on a timeline.
  std::string label;
  uint32_t wqe_index = 0;

  Nanos time{};
  int pid = 0;
  /// Empty and 0 where there is none.
  std::string_view adapter;
  uint32_t qp = 0;
};

/// One or more whole lines.
std::string format_event(const TraceEvent& event, TraceFormat format);

}  // namespace hcasim::sim
