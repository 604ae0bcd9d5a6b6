// The caller of `malloc` tells the simulator's share of the heap from rdma-core's.

#include <dlfcn.h>
#include <malloc.h>

#include <atomic>
#include <cstdlib>
#include <cstring>

#include <fmt/core.h>

#include "bench/bystanders.hpp"
#include "bench/measures.hpp"
#include "sim/queue/status.hpp"

namespace {

std::atomic<bool> is_counting{false};
std::atomic<int64_t> counted_bytes{0};

/// The library's `new` is in a copy of libstdc++ of its own, or else in the shared one.
bool is_simulators(void* caller) {
  Dl_info place{};
  return dladdr(caller, &place) != 0 && (std::strstr(place.dli_fname, "/libhcasim.") != nullptr ||
                                         std::strstr(place.dli_fname, "/libstdc++.") != nullptr);
}

void count_block(void* block, int sign, void* caller) {
  if (block == nullptr || !is_counting.load(std::memory_order_relaxed)) return;
  if (!is_simulators(caller)) return;
  // The allocator puts a word before each block.
  counted_bytes += sign * int64_t(malloc_usable_size(block) + sizeof(size_t));
}

}  // namespace

extern "C" {

void* __libc_malloc(size_t size);
void __libc_free(void* block);

[[gnu::noinline, gnu::visibility("default")]] void* malloc(size_t size) noexcept {
  void* const block = __libc_malloc(size);
  count_block(block, 1, __builtin_return_address(0));
  return block;
}

[[gnu::noinline, gnu::visibility("default")]] void free(void* block) noexcept {
  count_block(block, -1, __builtin_return_address(0));
  __libc_free(block);
}

}  // extern "C"

namespace hcasim::bench {

Measure memory_per_qp(std::string_view device, size_t count) {
  return figure_of(fmt::format("{}/memory_per_qp", device), 3, [=, name = std::string(device)] {
    const test::Context context(name);
    counted_bytes = 0;
    is_counting = true;
    const IdleQps qps(context.pd(), count);
    is_counting = false;
    const double each = double(counted_bytes) / double(count);
    if (each < 256) throw std::runtime_error("the library's allocations are not being counted");
    return each + sizeof(sim::QueueStatus);
  });
}

}  // namespace hcasim::bench
