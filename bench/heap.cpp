// The simulator allocates with `new` and rdma-core with `malloc`, which tells their shares apart.

#include <malloc.h>

#include <atomic>
#include <cstdlib>
#include <new>

#include <fmt/core.h>

#include "bench/bystanders.hpp"
#include "bench/measures.hpp"
#include "sim/queue/status.hpp"

namespace {

std::atomic<bool> is_counting{false};
std::atomic<int64_t> counted_bytes{0};

void count_block(void* block, int sign) {
  if (block == nullptr || !is_counting.load(std::memory_order_relaxed)) return;
  // The allocator puts a word before each block.
  counted_bytes += sign * int64_t(malloc_usable_size(block) + sizeof(size_t));
}

}  // namespace

[[gnu::noinline, gnu::visibility("default")]] void* operator new(size_t size) {
  void* const block = std::malloc(std::max<size_t>(size, 1));
  if (block == nullptr) throw std::bad_alloc();
  count_block(block, 1);
  return block;
}

[[gnu::noinline, gnu::visibility("default")]] void operator delete(void* block) noexcept {
  count_block(block, -1);
  std::free(block);
}

void operator delete(void* block, size_t /*size*/) noexcept { operator delete(block); }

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
