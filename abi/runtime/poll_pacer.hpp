#pragma once

#include <cstdint>

#include "sim/base/time.hpp"

namespace hcasim::abi {

/// Makes a thread that polls in vain let go of its core now and then: with more pollers than
/// cores, the one that it waits for may need that core.
///
/// A yield is the cheapest way among pollers, who soon yield back. But a busy stranger keeps the
/// core for a whole time slice, whereas a thread that wakes from a nap usually gets it at once.
class PollPacer {
 public:
  static constexpr uint32_t kVainPollsPerPause = 1024;
  /// For one whose every packet passes through a gateway, which needs a core too.
  static constexpr uint32_t kVainPollsBesideGateway = 4;
  /// Linux's shortest default time slice.
  static constexpr Nanos kSlowYield = std::chrono::microseconds(700);
  static constexpr Nanos kNappingSpell = std::chrono::milliseconds(100);

  /// `Host` has now(), yield() and nap(). Returns whether it paused.
  template <typename Host>
  bool note_poll(bool worked, Host& host, uint32_t polls_per_pause = kVainPollsPerPause) {
    vain_polls_ = worked ? 0 : vain_polls_ + 1;
    if (worked || vain_polls_ % polls_per_pause != 0) return false;
    pause(host);
    return true;
  }

 private:
  template <typename Host>
  void pause(Host& host) {
    const Nanos before = host.now();
    if (before < naps_until_) return host.nap();
    host.yield();
    const Nanos after = host.now();
    if (after - before >= kSlowYield) naps_until_ = after + kNappingSpell;
  }

  uint32_t vain_polls_ = 0;
  Nanos naps_until_{};
};

}  // namespace hcasim::abi
