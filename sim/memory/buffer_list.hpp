#pragma once

#include "sim/format/work_request.hpp"
#include "sim/memory/keys.hpp"

namespace hcasim::sim {

/// A gather or scatter list, and who uses it how.
struct BufferList {
  const KeyTable& keys;
  KeyUser user;
  /// 0 to read, or IBV_ACCESS_LOCAL_WRITE.
  uint32_t right;
  const SegmentList& segments;
  /// Holds the inline segments.
  Bytes wqe;

  /// Appends `size` bytes from `offset` on. It stops short where the list ends, or with a verdict
  /// where a key refuses: like hardware, it checks only the bytes that are needed.
  Verdict map(uint64_t offset, uint32_t size, Payload& payload) const;
  /// Whether mapping it changes nothing, as it would in a key that converts.
  bool is_plain() const;
  /// Returns whether any page of that part faulted.
  bool page_in(uint64_t offset, uint64_t size) const;
};

}  // namespace hcasim::sim
