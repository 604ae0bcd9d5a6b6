#pragma once

#include "sim/base/time.hpp"

namespace hcasim::sim {

/// Where the engine's time comes from. It has no clock of its own.
class TimeSource {
 public:
  virtual ~TimeSource() = default;

  /// Never goes back. Any thread may ask.
  virtual Nanos now() const = 0;
  /// The wall-clock time at which `now` was zero.
  virtual Nanos epoch() const = 0;
};

/// The machine's monotonic clock, on which all processes agree.
class HostTime final : public TimeSource {
 public:
  Nanos now() const override { return read_host_clock(); }
  Nanos epoch() const override { return epoch_; }

 private:
  Nanos epoch_ = read_host_clock(CLOCK_REALTIME) - read_host_clock();
};

}  // namespace hcasim::sim
