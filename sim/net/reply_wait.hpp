#pragma once

#include <algorithm>
#include <cstdint>

#include "sim/base/time.hpp"

namespace hcasim::sim {

/// A program that answers each WRITE with a WRITE polls for its own completion, and then spins on
/// memory, where it calls nothing. The reply would have to wake the device thread, which takes
/// longer than all the rest. So the poll that finds the completion stays a moment for the reply.
/// This says when, from the traffic with other processes.
class ReplyWait {
 public:
  /// Long enough for a peer whose own device thread had to be woken.
  static constexpr Nanos kLongest = std::chrono::microseconds(20);
  static constexpr uint32_t kMostSkips = 1024;

  /// Of which no CQE tells.
  void note_write() { state_ = State::Written; }
  void note_request() {
    if (state_ != State::Idle) state_ = State::Answering;
  }
  /// A requester has nothing more in flight.
  void note_last_answer() {
    if (state_ == State::Answering) state_ = State::Awaiting;
  }

  /// Whether to wait now. If so, `end` follows.
  bool begin() {
    if (!is_awaiting()) return false;
    if (skips_left_ == 0) return true;
    --skips_left_;
    state_ = State::Idle;
    return false;
  }
  bool is_awaiting() const { return state_ == State::Awaiting; }
  /// Each wait in vain halves how often we try.
  void end() {
    const bool has_paid = state_ == State::Written;
    skips_left_ = skips_ = has_paid ? 0 : std::min(2 * skips_ + 1, kMostSkips);
    if (!has_paid) state_ = State::Idle;
  }

 private:
  enum class State : uint8_t { Idle, Written, Answering, Awaiting };

  State state_ = State::Idle;
  uint32_t skips_ = 0;
  uint32_t skips_left_ = 0;
};

}  // namespace hcasim::sim
