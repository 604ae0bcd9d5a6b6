#include "abi/mlx5/memory_slot.hpp"

#include <atomic>
#include <numeric>

#include <rdma/mlx5-abi.h>

namespace hcasim::abi {
namespace {

/// By slot, and 0 for a free one.
using PieceLengths = std::array<std::atomic<uint32_t>, sim::kDeviceMemorySize / MemorySlot::kUnit>;

Result<sim::Mapping> map_lengths(Context& context) {
  return context.map_pages(MemorySlot{}.first_page(), sizeof(PieceLengths));
}

PieceLengths& lengths_in(const sim::Mapping& table) {
  return *reinterpret_cast<PieceLengths*>(sim::bytes_of(table));
}

}  // namespace

Result<MemorySlot> MemorySlot::claim(Context& context, uint64_t length) {
  HCASIM_TRY(table, map_lengths(context));
  PieceLengths& lengths = lengths_in(table);
  const uint64_t used = std::accumulate(lengths.begin(), lengths.end(), uint64_t{0});
  if (!fits(used, length, sim::kDeviceMemorySize)) return Error{ENOMEM};
  for (MemorySlot slot{1}; slot.number < lengths.size(); ++slot.number) {
    uint32_t free = 0;
    if (lengths[slot.number].compare_exchange_strong(free, round_up(length, kUnit))) return slot;
  }
  return Error{ENOMEM};
}

Status MemorySlot::release(Context& context) const {
  HCASIM_TRY(table, map_lengths(context));
  PieceLengths& lengths = lengths_in(table);
  if (number >= lengths.size() || lengths[number] == 0) return Error{ENOENT};
  context.discard_pages(first_page(), round_up(lengths[number].load(), sim::page_size()));
  lengths[number] = 0;
  return {};
}

uint16_t MemorySlot::page_index() const {
  return number * divide_rounding_up(sim::kDeviceMemorySize, sim::page_size());
}

uint64_t MemorySlot::first_page() const {
  return (page_index() >> 8) << 16 | MLX5_IB_MMAP_DEVICE_MEM << 8 | (page_index() & 0xff);
}

}  // namespace hcasim::abi
