#include "sim/host/heap_poison.hpp"

#include <algorithm>
#include <array>
#include <string_view>

#include "sim/host/visit.hpp"

extern "C" {
[[gnu::weak, gnu::visibility("default")]] const char* __asan_locate_address(void*, char*, size_t,
                                                                            void**, size_t*);
[[gnu::weak, gnu::visibility("default")]] size_t __asan_get_free_stack(void*, void**, size_t, int*);
[[gnu::weak, gnu::visibility("default")]] void __asan_get_shadow_mapping(size_t*, size_t*);
}

namespace hcasim::sim {

std::optional<HeapPoison> find_heap_poison(std::byte* first, size_t length) {
  void* const poisoned = first != nullptr ? __asan_region_is_poisoned(first, length) : nullptr;
  if (poisoned == nullptr) return std::nullopt;
  void* start = nullptr;
  size_t size = 0;
  const char* const kind = __asan_locate_address(poisoned, nullptr, 0, &start, &size);
  if (std::string_view(kind) != "heap") return std::nullopt;
  HeapPoison poison{static_cast<std::byte*>(poisoned), {static_cast<std::byte*>(start), size}, {}};

  std::array<void*, 32> frames{};
  int thread = 0;
  const size_t depth = __asan_get_free_stack(poisoned, frames.data(), frames.size(), &thread);
  for (void* const frame : std::span(frames).first(depth)) {
    poison.freed_by.push_back(reinterpret_cast<uintptr_t>(frame));
  }
  // Pools and containers poison parts of live blocks for reasons of their own.
  const bool is_inside = size_t(poison.address - poison.block.data()) < size;
  if (is_inside && depth == 0) return std::nullopt;
  return poison;
}

uintptr_t shadow_offset() {
  size_t scale = 0;
  size_t offset = 0;
  if (__asan_get_shadow_mapping != nullptr) __asan_get_shadow_mapping(&scale, &offset);
  return offset;
}

// A shadow byte is 0, or the count of its 8 bytes that may be used, or negative.
bool is_unpoisoned(Visit& visit, uintptr_t offset, uintptr_t first, size_t length) {
  if (offset == 0 || length == 0) return true;
  const uintptr_t last = first + length - 1;
  std::vector<int8_t> shadow(last / 8 - first / 8 + 1);
  if (!visit.read(std::as_writable_bytes(std::span(shadow)), offset + first / 8)) return false;
  if (shadow.back() > static_cast<int8_t>(last % 8)) shadow.back() = 0;
  return std::ranges::all_of(shadow, [](int8_t byte) { return byte == 0; });
}

}  // namespace hcasim::sim
