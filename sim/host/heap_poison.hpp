#pragma once

#include <cstddef>
#include <cstdint>
#include <optional>
#include <span>
#include <vector>

// What AddressSanitizer knows of the heap, in a program that has it.

extern "C" [[gnu::weak, gnu::visibility("default")]] void* __asan_region_is_poisoned(void*, size_t);

namespace hcasim::sim {

class Visit;

/// The first byte of a range that is in the heap, but in no live block.
struct HeapPoison {
  const std::byte* address;
  /// The freed block that it is in, or the one that it is beside.
  std::span<const std::byte> block;
  /// Empty if the block is live.
  std::vector<uintptr_t> freed_by;
};

inline bool has_address_sanitizer() { return __asan_region_is_poisoned != nullptr; }
/// Only if it has.
std::optional<HeapPoison> find_heap_poison(std::byte* first, size_t length);

/// Where the sanitizer has a byte for every 8 of the process. 0 without it.
uintptr_t shadow_offset();
/// Whether the sanitizer of a visited process, with that offset, allows all of a range.
bool is_unpoisoned(Visit& visit, uintptr_t offset, uintptr_t first, size_t length);

}  // namespace hcasim::sim
