#pragma once

#include <map>
#include <optional>
#include <vector>

#include "sim/memory/queue_memory.hpp"
#include "sim/memory/shared_file.hpp"

namespace hcasim::sim {

/// The shared memory from which the providers take their rings and doorbell records.
///
/// A spare page follows each allocation, so that a WQE written past the end of its ring harms
/// nothing. The bookkeeping lies elsewhere for the same reason.
class RingArena {
 public:
  static constexpr const char* kFileLabel = "hcasim-rings";

  /// Page-aligned and zeroed. Null if there is no memory.
  void* allocate(size_t size);
  /// Ignores what is not ours.
  void free(void* memory);

  /// Checks and pins a ring or record that the program names, be it ours or its own.
  Result<QueueMemory> pin(uint64_t address, size_t size) const;

  /// For a forked child, whose stores must not reach its parent's queues. Async-signal-safe.
  void make_private() noexcept;

 private:
  struct Chunk {
    Mapping mapping;
    uint64_t file_offset;
  };

  std::byte* carve(size_t size);
  const Chunk* chunk_of(const std::byte* address) const;

  std::optional<SharedFile> file_;
  uint64_t file_size_ = 0;
  std::map<const std::byte*, Chunk> chunks_;
  std::span<std::byte> uncarved_;
  std::map<const std::byte*, size_t> sizes_in_use_;
  std::map<size_t, std::vector<std::byte*>> free_by_size_;
};

}  // namespace hcasim::sim
