#include "sim/memory/payload.hpp"

#include <algorithm>

namespace hcasim::sim {

// Extents point into the bytes, which must stay in place as the list of detours grows.
static_assert(std::is_nothrow_move_constructible_v<Payload::Detour>);

void Payload::append(Detour detour) {
  if (!detours_) detours_ = std::make_shared<std::vector<Detour>>();
  detour.position = size_;
  std::vector<std::byte>& bytes = detours_->emplace_back(std::move(detour)).bytes;
  append(bytes.data(), bytes.size());
}

bool Payload::has_detour_to(const void* key, uint64_t end) const {
  return detours_ && std::ranges::any_of(*detours_, [&](const Detour& detour) {
           return detour.key == key && detour.end == end;
         });
}

[[gnu::noinline]] bool Payload::land_detours(uint32_t written) const {
  bool intact = true;
  for (const Detour& detour : *detours_) {
    if (detour.position >= written || !detour.land) continue;
    const size_t size = std::min<size_t>(detour.bytes.size(), written - detour.position);
    intact &= detour.land(Bytes(detour.bytes).first(size));
  }
  return intact;
}

[[gnu::noinline]] void Payload::drop_front(uint32_t size) {
  size_ -= size;
  auto extent = extents_.begin();
  for (; size > 0 && size >= extent->size; ++extent) size -= extent->size;
  if (size > 0) {
    extent->start = extent->start + size;
    extent->size -= size;
  }
  extents_.erase(extents_.begin(), extent);
}

[[gnu::noinline]] void Payload::truncate(uint32_t size) {
  while (size_ > size) {
    const uint32_t cut = std::min(size_ - size, extents_.back().size);
    size_ -= cut;
    extents_.back().size -= cut;
    if (extents_.back().size == 0) extents_.pop_back();
  }
}

bool Payload::copy_from(const Payload& source) const {
  auto to = extents_.begin();
  auto from = source.extents_.begin();
  uint32_t to_offset = 0;
  uint32_t from_offset = 0;
  bool intact = true;
  while (to != extents_.end() && from != source.extents_.end()) {
    const uint32_t size = std::min(to->size - to_offset, from->size - from_offset);
    intact &= copy_pinned(to->start + to_offset, from->start + from_offset, size);
    to_offset += size;
    from_offset += size;
    if (to_offset == to->size) ++to, to_offset = 0;
    if (from_offset == from->size) ++from, from_offset = 0;
  }
  if (detours_) intact &= land_detours(std::min(size_, source.size_));
  return intact;
}

bool Payload::copy_from(const Payload& source, uint32_t skipped) const {
  if (skipped == 0) return copy_from(source);
  Payload to = *this;
  Payload from = source;
  to.drop_front(std::min(skipped, size_));
  from.drop_front(std::min(skipped, source.size_));
  return to.copy_from(from);
}

}  // namespace hcasim::sim
