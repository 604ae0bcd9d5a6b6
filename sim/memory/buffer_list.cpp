#include "sim/memory/buffer_list.hpp"

#include <algorithm>

namespace hcasim::sim {

Verdict BufferList::map(uint64_t offset, uint32_t size, Payload& payload) const {
  for (const Segment& segment : segments) {
    if (size == 0) break;
    if (offset >= segment.length) {
      offset -= segment.length;
      continue;
    }
    const auto length = static_cast<uint32_t>(std::min<uint64_t>(size, segment.length - offset));
    if (segment.is_inline) {
      payload.append(const_cast<std::byte*>(&wqe[segment.address + offset]), length);
    } else {
      KeyUser mapper = user;
      mapper.ends_message &= length == size;
      if (keys.map(mapper, {segment.lkey, segment.address + offset, length, right}, payload) <
          length) {
        return keys.refusal(user, {segment.lkey, segment.address, segment.length, right});
      }
    }
    size -= length;
    offset = 0;
  }
  return {};
}

bool BufferList::is_plain() const {
  return std::ranges::none_of(segments, [&](const Segment& segment) {
    const MemoryKey* const key = segment.is_inline ? nullptr : keys.find(segment.lkey);
    return key != nullptr && key->kind == MemoryKey::Kind::Indirect;
  });
}

bool BufferList::page_in(uint64_t offset, uint64_t size) const {
  bool has_faulted = false;
  for (const Segment& segment : segments) {
    const uint64_t skipped = std::min<uint64_t>(offset, segment.length);
    const auto length = static_cast<uint32_t>(std::min(size, segment.length - skipped));
    has_faulted |= keys.page_in(user, {segment.lkey, segment.address + skipped, length, right});
    offset -= skipped;
    size -= length;
  }
  return has_faulted;
}

}  // namespace hcasim::sim
