#pragma once

#include <chrono>
#include <ctime>

namespace hcasim {

/// A span of time, or a moment as the span since its clock began.
using Nanos = std::chrono::nanoseconds;

inline Nanos read_host_clock(clockid_t clock = CLOCK_MONOTONIC) {
  timespec now{};
  clock_gettime(clock, &now);
  return std::chrono::seconds(now.tv_sec) + Nanos(now.tv_nsec);
}

}  // namespace hcasim
