#pragma once

#include <cstddef>
#include <cstdint>
#include <memory>
#include <vector>

#include "tests/support/verbs.hpp"

namespace hcasim::test {

using Bytes = std::vector<uint8_t>;

/// Where a peer may read or write. Trivially copyable.
struct Remote {
  uint64_t address = 0;
  uint32_t key = 0;

  Remote operator+(uint64_t offset) const { return {address + offset, key}; }
};

/// Bytes that depend on the seed and on their position. None is zero, so each differs from
/// untouched memory.
Bytes pattern(uint32_t seed, size_t length);

/// Registered memory, page-aligned and zeroed, between two unregistered pages of canaries.
class Buffer {
 public:
  static constexpr size_t kToTheEnd = SIZE_MAX;

  Buffer(ibv_pd* pd, size_t size, unsigned access = kFullAccess);

  uint8_t* data() const { return data_; }
  size_t size() const { return size_; }
  ibv_mr* mr() const { return mr_.get(); }

  /// Not checked against the size, so that a test can reach past the end.
  ibv_sge sge(size_t offset, size_t length) const;
  ibv_sge sge() const { return sge(0, size_); }
  Remote remote(size_t offset = 0) const;

  /// Writes `pattern(seed, length)` at `offset`.
  void fill(uint32_t seed, size_t offset = 0, size_t length = kToTheEnd);
  bool holds(uint32_t seed, size_t offset = 0, size_t length = kToTheEnd) const;
  void clear();
  bool is_zero(size_t offset = 0, size_t length = kToTheEnd) const;
  Bytes bytes(size_t offset = 0, size_t length = kToTheEnd) const;

  uint64_t word(size_t offset) const;
  void set_word(size_t offset, uint64_t value);

  bool canaries_intact() const;
  /// Leaves the memory mapped.
  void deregister() { mr_.reset(); }

 private:
  struct Unmap {
    size_t length;
    void operator()(uint8_t* start) const;
  };

  size_t length_within(size_t offset, size_t length) const;

  std::unique_ptr<uint8_t, Unmap> mapping_;
  uint8_t* data_;
  size_t size_;
  Owned<ibv_mr> mr_;
};

}  // namespace hcasim::test
