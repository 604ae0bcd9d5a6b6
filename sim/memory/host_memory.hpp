#pragma once

#include <cstddef>
#include <cstdint>

#include "sim/base/result.hpp"

// Access to the program's memory that survives a fault.

namespace hcasim::sim {

size_t page_size();

/// Starts to take a cache line from the other cores. On x86 the builtin would only ask to share it.
inline void prefetch_for_writing(const void* address) {
#ifdef __x86_64__
  asm("prefetchw (%0)" : : "r"(address));
#else
  __builtin_prefetch(address, 1);
#endif
}

/// libc's own memmove. A sanitizer's would take the device's accesses for the program's races.
void raw_copy(void* to, const void* from, size_t size);

/// False if either side is not accessible.
bool try_copy(void* to, const void* from, size_t size);

/// Copies as if the pages were pinned: protection is ignored, and where a page is gone, zeros are
/// read and writes are lost. Slow. False if a page was gone.
bool copy_pinned(std::byte* to, const std::byte* from, size_t size);

/// Faults pages in as on-demand paging does, and returns how much of the range is then there.
size_t fault_in(std::byte* start, size_t size, bool writable);

/// Faults the pages in, and refuses what Linux refuses to pin.
Status pin_pages(uint64_t address, uint64_t length, bool writable);

}  // namespace hcasim::sim
