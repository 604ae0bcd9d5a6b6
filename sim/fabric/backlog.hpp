#pragma once

#include <algorithm>
#include <cstddef>
#include <deque>
#include <span>
#include <vector>

#include "sim/fabric/ring.hpp"

namespace hcasim::sim::fabric {

/// Records that wait in our own memory for room in a ring.
class Backlog {
 public:
  static constexpr size_t kMaxBytes = size_t{32} << 20;

  bool empty() const { return records_.empty(); }
  bool is_full() const { return bytes_ >= kMaxBytes; }

  void push(std::span<const std::byte> record) {
    records_.emplace_back(record.begin(), record.end());
    bytes_ += kOverhead + record.size();
  }

  /// Moves as many as fit, and tells whether there was one.
  bool drain_into(RingWriter& ring) {
    const size_t before = records_.size();
    for (; !records_.empty(); records_.pop_front()) {
      const std::vector<std::byte>& record = records_.front();
      const std::span<std::byte> room = ring.reserve(record.size(), record.size());
      if (room.data() == nullptr) break;
      std::copy(record.begin(), record.end(), room.begin());
      ring.commit(record.size());
      bytes_ -= kOverhead + record.size();
    }
    return records_.size() != before;
  }

 private:
  /// About what the heap adds to each record.
  static constexpr size_t kOverhead = 48;

  std::deque<std::vector<std::byte>> records_;
  size_t bytes_ = 0;
};

}  // namespace hcasim::sim::fabric
