#include "sim/memory/ring_arena.hpp"

#include <sys/mman.h>

#include <algorithm>
#include <bit>

#include "sim/base/text.hpp"

namespace hcasim::sim {
namespace {

constexpr size_t kSmallestChunk = size_t{4} << 20;

}  // namespace

void* RingArena::allocate(size_t size) {
  // Powers of two keep the free lists few; pages that nobody touches cost nothing.
  const size_t rounded = std::bit_ceil(std::max(size, page_size())) + page_size();
  std::vector<std::byte*>& freed = free_by_size_[rounded];
  std::byte* memory = nullptr;
  if (freed.empty()) {
    memory = carve(rounded);
  } else {
    memory = freed.back();
    freed.pop_back();
  }
  if (memory != nullptr) sizes_in_use_[memory] = rounded;
  return memory;
}

std::byte* RingArena::carve(size_t size) {
  if (!file_) {
    auto file = SharedFile::create(kFileLabel);
    if (!file) return nullptr;
    file_ = std::move(*file);
  }
  if (uncarved_.size() < size) {
    const size_t chunk_size = std::max({size, kSmallestChunk, static_cast<size_t>(file_size_)});
    auto mapping = file_->map(file_size_, chunk_size);
    if (!mapping) return nullptr;
    uncarved_ = {bytes_of(*mapping), chunk_size};
    chunks_.emplace(uncarved_.data(), Chunk{std::move(*mapping), file_size_});
    file_size_ += chunk_size;
  }
  std::byte* const memory = uncarved_.data();
  uncarved_ = uncarved_.subspan(size);
  return memory;
}

void RingArena::free(void* memory) {
  auto* const start = static_cast<std::byte*>(memory);
  const auto used = sizes_in_use_.find(start);
  if (used == sizes_in_use_.end()) return;
  const Chunk& chunk = *chunk_of(start);
  file_->discard(chunk.file_offset + (start - bytes_of(chunk.mapping)), used->second);
  free_by_size_[used->second].push_back(start);
  sizes_in_use_.erase(used);
}

const RingArena::Chunk* RingArena::chunk_of(const std::byte* address) const {
  auto after = chunks_.upper_bound(address);
  if (after == chunks_.begin()) return nullptr;
  const Chunk& chunk = std::prev(after)->second;
  return address < bytes_of(chunk.mapping) + chunk.mapping.get_size() ? &chunk : nullptr;
}

Result<QueueMemory> RingArena::pin(uint64_t address, size_t size) const {
  auto* const start = reinterpret_cast<std::byte*>(address);
  if (address % sizeof(uint32_t) != 0) return Error{EINVAL, "a ring or record is not aligned"};
  const Chunk* const chunk = chunk_of(start);
  const bool is_ours = chunk != nullptr && fits(start - bytes_of(chunk->mapping),
                                                size + page_size(), chunk->mapping.get_size());
  if (!is_ours) {
    HCASIM_CHECK(pin_pages(address, size, true));
  }
  return QueueMemory(start, is_ours);
}

void RingArena::make_private() noexcept {
  for (const auto& [start, chunk] : chunks_) {
    const void* const copy = mmap(chunk.mapping.get_address(), chunk.mapping.get_size(),
                                  PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_FIXED | MAP_NORESERVE,
                                  file_->descriptor(), static_cast<off_t>(chunk.file_offset));
    if (copy == MAP_FAILED) print_error("a forked child still shares its parent's queues");
  }
}

}  // namespace hcasim::sim
