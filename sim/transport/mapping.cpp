#include "sim/transport/mapping.hpp"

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
      if (keys.map(user, {segment.lkey, segment.address + offset, length, right}, payload) <
          length) {
        return keys.refusal(user, {segment.lkey, segment.address, segment.length, right});
      }
    }
    size -= length;
    offset = 0;
  }
  return {};
}

}  // namespace hcasim::sim
