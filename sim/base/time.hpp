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

/// The wall-clock time at which the monotonic clock was zero. Of a few tries the quickest counts,
/// since a thread that loses its core between two reads is wrong by as long as it waited.
inline Nanos read_host_epoch() {
  Nanos epoch{};
  Nanos quickest = Nanos::max();
  for (int attempt = 0; attempt < 3; ++attempt) {
    const Nanos before = read_host_clock();
    const Nanos wall = read_host_clock(CLOCK_REALTIME);
    const Nanos taken = read_host_clock() - before;
    if (taken >= quickest) continue;
    quickest = taken;
    epoch = wall - (before + taken / 2);
  }
  return epoch;
}

}  // namespace hcasim
