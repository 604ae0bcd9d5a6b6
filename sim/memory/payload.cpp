#include "sim/memory/payload.hpp"

#include <algorithm>
#include <array>
#include <atomic>

#include "sim/memory/fault_guard.hpp"
#include "sim/memory/host_memory.hpp"

namespace hcasim::sim {
namespace {

template <class Word>
void copy_ending_with(std::byte* to, const std::byte* from, size_t size) {
  const size_t head = size - sizeof(Word);
  Word last;
  std::memcpy(&last, from + head, sizeof last);
  if (head > 0) raw_copy(to, from, head);
  __atomic_store_n(reinterpret_cast<Word*>(to + head), last, __ATOMIC_RELEASE);
}

void copy_in_order(std::byte* to, const std::byte* from, size_t size) {
  const uintptr_t end = reinterpret_cast<uintptr_t>(to) + size;
  if (size >= 8 && end % 8 == 0) return copy_ending_with<uint64_t>(to, from, size);
  if (size >= 4 && end % 4 == 0) return copy_ending_with<uint32_t>(to, from, size);
  if (size >= 2 && end % 2 == 0) return copy_ending_with<uint16_t>(to, from, size);
  copy_ending_with<uint8_t>(to, from, size);
}

}  // namespace

bool try_copy_in_order(std::byte* to, Bytes from) {
  return guarded([=] { copy_in_order(to, from.data(), from.size()); });
}

void Payload::drop_front(uint32_t size) {
  size_ -= size;
  auto extent = extents_.begin();
  for (; size > 0 && size >= extent->size; ++extent) size -= extent->size;
  if (size > 0) {
    if (extent->data != nullptr) extent->data += size;
    extent->size -= size;
  }
  extents_.erase(extents_.begin(), extent);
}

void Payload::truncate(uint32_t size) {
  while (size_ > size) {
    const uint32_t cut = std::min(size_ - size, extents_.back().size);
    size_ -= cut;
    extents_.back().size -= cut;
    if (extents_.back().size == 0) extents_.pop_back();
  }
}

template <class Copy>
void Payload::for_each_piece(const Payload& source, Copy copy) const {
  static constexpr std::array<std::byte, 4096> kZeros{};
  auto to = extents_.begin();
  auto from = source.extents_.begin();
  uint32_t to_offset = 0;
  uint32_t from_offset = 0;
  while (to != extents_.end() && from != source.extents_.end()) {
    uint32_t size = std::min(to->size - to_offset, from->size - from_offset);
    if (from->data == nullptr) size = std::min<uint32_t>(size, kZeros.size());
    if (to->data != nullptr) {
      copy(to->data + to_offset, from->data ? from->data + from_offset : kZeros.data(), size);
    }
    to_offset += size;
    from_offset += size;
    if (to_offset == to->size) ++to, to_offset = 0;
    if (from_offset == from->size) ++from, from_offset = 0;
  }
}

bool Payload::copy_from(const Payload& source) const {
  if (size_ == 0) return true;
  std::byte* const whole_to = contiguous();
  const std::byte* const whole_from = source.contiguous();
  if (whole_to != nullptr && whole_from != nullptr
          ? try_copy_in_order(whole_to, {whole_from, std::min(size_, source.size_)})
          : guarded([&] { for_each_piece(source, copy_in_order); })) {
    return true;
  }

  bool intact = true;
  for_each_piece(source, [&](std::byte* to, const std::byte* from, size_t size) {
    intact &= copy_pinned(to, from, size);
  });
  return intact;
}

}  // namespace hcasim::sim
