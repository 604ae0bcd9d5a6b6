#pragma once

#include <atomic>
#include <cstdint>

#include "sim/base/time.hpp"

namespace hcasim::sim::fabric {

/// A futex that one thread sleeps on and any process rings. All zeros is a valid start.
///
/// The sleeper calls `lie_down`, looks for work and then calls `sleep`. Whoever makes work calls
/// `state` afterwards. Both have a full fence, so one of them sees the other.
class Bell {
 public:
  enum class State : uint32_t {
    Awake,
    /// The current or the next sleep is over.
    Rung,
    Asleep,
    /// Asleep, while another thread of the process looks for work.
    Polled,
  };

  /// False if the bell has been rung.
  bool lie_down(bool polled);
  void sleep(Nanos limit, bool polled);
  void get_up() { state_.exchange(State::Awake); }

  State state() const {
    std::atomic_thread_fence(std::memory_order_seq_cst);
    return state_.load(std::memory_order_relaxed);
  }
  /// Makes a system call only if the sleeper has lain down.
  void ring();

 private:
  std::atomic<State> state_{State::Awake};
};

}  // namespace hcasim::sim::fabric
