#pragma once

#include <atomic>
#include <cstddef>
#include <cstdint>
#include <cstring>
#include <type_traits>

#include "sim/base/bytes.hpp"
#include "sim/memory/fault_guard.hpp"
#include "sim/memory/host_memory.hpp"

namespace hcasim::sim {

/// A ring or a doorbell record in the program's memory. Once unmapped, it reads as zeros.
class QueueMemory {
 public:
  QueueMemory() = default;
  /// `stays_mapped` memory is ours, and is accessed without the fault guard.
  QueueMemory(std::byte* base, bool stays_mapped) : base_(base), stays_mapped_(stays_mapped) {}

  QueueMemory at(size_t offset) const { return {base_ + offset, stays_mapped_}; }
  QueueMemory before(size_t offset) const { return {base_ - offset, stays_mapped_}; }
  bool stays_mapped() const { return stays_mapped_; }
  uintptr_t address() const { return reinterpret_cast<uintptr_t>(base_); }
  void prefetch() const { __builtin_prefetch(base_); }
  void prefetch_for_writing() const { sim::prefetch_for_writing(base_); }

  /// Pairs with the write barrier that a program puts before a record or an ownership bit.
  uint32_t acquire_be32() const {
    return boost::endian::big_to_native(fetch([](std::byte* base) {
      return __atomic_load_n(reinterpret_cast<uint32_t*>(base), __ATOMIC_ACQUIRE);
    }));
  }

  template <class T>
  T load() const {
    return fetch([](std::byte* base) {
      T value;
      std::memcpy(&value, base, sizeof value);
      return value;
    });
  }

  void read(void* to, size_t size) const {
    if (!access([&] { raw_copy(to, base_, size); })) std::memset(to, 0, size);
  }

  template <class T>
  void store(const T& value) const {
    access([&] { std::memcpy(base_, &value, sizeof value); });
  }

  void write(const void* from, size_t size) const {
    access([&] { raw_copy(base_, from, size); });
  }

  /// Stores a CQE, its last word last and whole. That word holds the ownership bit and the index
  /// by which a collapsed CQ is polled, and pairs with the barrier that follows the poll.
  template <class Cqe>
  void publish(const Cqe& cqe) const {
    access([&] {
      const auto* const bytes = reinterpret_cast<const std::byte*>(&cqe);
      uint32_t last = 0;
      constexpr size_t kBody = sizeof cqe - sizeof last;
      std::memcpy(&last, bytes + kBody, sizeof last);
      std::memcpy(base_, bytes, kBody);
      __atomic_store_n(reinterpret_cast<uint32_t*>(base_ + kBody), last, __ATOMIC_RELEASE);
    });
  }

 private:
  template <class Body>
  bool access(Body body) const {
    if (!stays_mapped_) return guarded(body);
    body();
    return true;
  }

  /// The guarded way is a function of its own, so that the other keeps its value in registers.
  template <class Read>
  std::invoke_result_t<Read, std::byte*> fetch(Read read) const {
    return stays_mapped_ ? read(base_) : fetch_guarded(base_, read);
  }

  template <class Read>
  [[gnu::noinline]] static std::invoke_result_t<Read, std::byte*> fetch_guarded(std::byte* base,
                                                                                Read read) {
    std::invoke_result_t<Read, std::byte*> value{};
    guarded([&] { value = read(base); });
    return value;
  }

  std::byte* base_ = nullptr;
  bool stays_mapped_ = false;
};

/// `count` entries of `stride` bytes, both powers of two, indexed by a free-running counter.
struct Ring {
  QueueMemory memory;
  uint32_t count = 0;
  uint32_t stride = 0;

  size_t size() const { return size_t{count} * stride; }
  size_t offset_of(uint32_t index) const { return size_t{index & (count - 1)} * stride; }
  QueueMemory entry(uint32_t index) const { return memory.at(offset_of(index)); }
  bool is_odd_lap(uint32_t index) const { return (index & count) != 0; }
};

}  // namespace hcasim::sim
