#pragma once

#include <algorithm>
#include <cstdint>
#include <utility>

#include "sim/base/time.hpp"

namespace hcasim::abi {

/// A program that answers each WRITE with a WRITE polls for its own completion, and then spins on
/// memory, where it calls nothing. The reply would have to wake the device thread, which takes
/// longer than all the rest. So the poll that finds the completion stays a moment for the reply.
///
/// `writes` counts the WRITEs that have come from other processes without a CQE.
class ReplyWait {
 public:
  /// Long enough for a peer whose own device thread had to be woken.
  static constexpr Nanos kLongest = std::chrono::microseconds(20);
  static constexpr uint32_t kMostSkips = 1024;

  void note_post(uint64_t writes) { is_answering_ |= std::exchange(at_post_, writes) != writes; }

  /// For a poll that has found a send queue with nothing more under way.
  bool is_due(uint64_t writes) {
    if (!std::exchange(is_answering_, false) || writes != at_post_) return false;
    if (skips_left_ == 0) return true;
    --skips_left_;
    return false;
  }
  /// Each wait in vain halves how often we try.
  void note_end(uint64_t writes) {
    skips_left_ = skips_ = writes != at_post_ ? 0 : std::min(2 * skips_ + 1, kMostSkips);
  }

 private:
  uint64_t at_post_ = 0;
  bool is_answering_ = false;
  uint32_t skips_ = 0;
  uint32_t skips_left_ = 0;
};

}  // namespace hcasim::abi
