#pragma once

#include <cstdint>
#include <map>
#include <optional>
#include <random>

#include "sim/base/time.hpp"
#include "sim/faults/fault.hpp"

namespace hcasim::sim {

/// The latency and link-rate model of manual mode.
struct Timing {
  /// From a doorbell to the first packet.
  Nanos fetch{300};
  /// From a packet's last bit leaving to its arrival.
  Nanos wire{500};
  /// 0 for the rate of the sender's profile.
  uint32_t link_gbps = 0;
};

/// When things happen, if not at once: by a model, by chaos, or by both added up.
class Pacing {
 public:
  void set_timing(const Timing& timing) { timing_ = timing; }
  void begin_chaos(uint64_t seed) { chaos_.emplace(seed); }
  void end_chaos() { chaos_.reset(); }
  /// The clock that goes with a seed.
  static ClockSkew chaotic_clock(uint64_t seed);

  bool is_active() const { return timing_ || chaos_; }

  /// When the WQEs of a doorbell seen `now`, and their buffers, are read.
  Nanos fetch_time(Nanos now);
  /// When `bytes` that the port at `source_lid` is given `now` have all arrived.
  Nanos arrival_time(Nanos now, uint16_t source_lid, uint32_t profile_gbps, uint32_t bytes);

 private:
  using Picos = std::chrono::duration<int64_t, std::pico>;

  /// When a port has sent all that it was given, split so that long runs cannot overflow.
  struct Link {
    Nanos free_at{};
    Picos remainder{};
  };

  Nanos up_to(Nanos limit) { return Nanos((*chaos_)() % limit.count()); }

  std::optional<Timing> timing_;
  std::optional<std::mt19937_64> chaos_;
  std::map<uint16_t, Link> links_;
};

}  // namespace hcasim::sim
