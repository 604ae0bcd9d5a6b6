#pragma once

#include <cstddef>
#include <cstdint>

#include <boost/container/small_vector.hpp>

#include "sim/base/bytes.hpp"

namespace hcasim::sim {

/// Where the bytes of a packet are, or are to go. It holds only while the engine's lock does.
class Payload {
 public:
  /// A piece of memory. Without `data` it is of the null MR: reads give zeros, writes are dropped.
  struct Extent {
    std::byte* data;
    uint32_t size;
  };

  // Not defaulted, so that `Payload{}` does not clear the storage of every extent.
  Payload() {}
  explicit Payload(Bytes bytes) {
    append(const_cast<std::byte*>(bytes.data()), static_cast<uint32_t>(bytes.size()));
  }

  void append(std::byte* data, uint32_t size) {
    if (size == 0) return;
    extents_.push_back({data, size});
    size_ += size;
  }

  uint32_t size() const { return size_; }
  /// Null unless all of it lies in one piece of memory.
  std::byte* contiguous() const { return extents_.size() == 1 ? extents_.front().data : nullptr; }
  void drop_front(uint32_t size);
  void truncate(uint32_t size);

  /// Copies as much as both hold. The last word lands last and whole, since programs poll it.
  /// False if some of the memory has been unmapped.
  bool copy_from(const Payload& source) const;

 private:
  /// More take an allocation.
  static constexpr size_t kUsualExtents = 16;

  template <class Copy>
  void for_each_piece(const Payload& source, Copy copy) const;

  boost::container::small_vector<Extent, kUsualExtents> extents_;
  uint32_t size_ = 0;
};

/// What `Payload::copy_from` does, for one piece. False if some of the memory is not accessible.
bool try_copy_in_order(std::byte* to, Bytes from);

template <class T>
Payload payload_of(T& value) {
  return Payload(std::as_bytes(std::span(&value, 1)));
}

}  // namespace hcasim::sim
