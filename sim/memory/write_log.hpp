#pragma once

#include <array>
#include <cstddef>
#include <cstdint>

#include "sim/host/exposure.hpp"

namespace hcasim::sim {

/// Where the device has lately written, so that the program is not blamed for those changes.
class WriteLog {
 public:
  void add(const std::byte* start, size_t size) { ranges_[count_++ % kKept] = {start, size}; }
  /// Another process has written, to who knows where.
  void add_unknown() { count_ += kKept + 1; }
  uint64_t count() const { return count_; }

  /// Whether a write after the first `since` may have been to that memory.
  bool may_have_hit(uint64_t since, const std::byte* start, size_t size) const {
    if (count_ - since > kKept || Exposure::has_unnoticed_visit()) return true;
    for (; since < count_; ++since) {
      const Range& range = ranges_[since % kKept];
      if (range.start < start + size && start < range.start + range.size) return true;
    }
    return false;
  }

 private:
  static constexpr size_t kKept = 1024;

  struct Range {
    const std::byte* start;
    size_t size;
  };

  std::array<Range, kKept> ranges_{};
  uint64_t count_ = 0;
};

}  // namespace hcasim::sim
