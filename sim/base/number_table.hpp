#pragma once

#include <algorithm>
#include <array>
#include <bitset>
#include <deque>
#include <functional>
#include <memory>
#include <optional>
#include <utility>
#include <vector>

#include "sim/base/snapshot.hpp"

namespace hcasim::sim {

/// The processes of a host share an adapter's numbers, so each claims them in blocks. Block 0 is
/// never handed out. Bit 23 stays free, since libmlx4 reads it as "XRC", except in the awkward
/// numbers of an mlx5 adapter that one process has to itself.
inline constexpr uint32_t kNumbersPerBlock = 256;
inline constexpr uint32_t kNumberLimit = 1U << 23;

/// Gives the first number of a new block.
using BlockSource = std::function<Result<uint32_t>()>;

/// Numbers this process's objects of one kind on one adapter, and finds them again.
template <class T>
class NumberTable {
 public:
  explicit NumberTable(BlockSource claim_block) : claim_block_(std::move(claim_block)) {}

  Result<uint32_t> add(T& object) {
    if (free_.empty()) HCASIM_CHECK(grow());
    const uint32_t number = free_.front();
    free_.pop_front();
    ++adds_;
    slot(number) = &object;
    blocks_[number / kBlockSize]->given.set(number % kBlockSize);
    ++blocks_[number / kBlockSize]->count;
    return number;
  }

  /// Keeps `count` numbers in a row from `add`, and returns the first, in which `zero_bits` are
  /// clear. Both are less than a block. Each number comes back by `offer` or `remove`.
  Result<uint32_t> set_aside(uint32_t count, uint32_t zero_bits) {
    if (const auto first = take_run(count, zero_bits)) return *first;
    HCASIM_CHECK(grow());
    return take_run(count, zero_bits).value_or(0);
  }

  /// The next `add` gives this number.
  void offer(uint32_t number) { free_.push_front(number); }

  /// The number is reused last, so that a stale one is seen to be stale.
  void remove(uint32_t number) {
    if (std::exchange(slot(number), nullptr) != nullptr) --blocks_[number / kBlockSize]->count;
    free_.push_back(number);
  }

  T* find(uint32_t number) const { return covers(number) ? slot(number) : nullptr; }

  bool was_ever_given(uint32_t number) const {
    return covers(number) && blocks_[number / kBlockSize]->given[number % kBlockSize];
  }

  /// Walks the table: the next object from `cursor` on, which starts at 0. Null at the end.
  T* next(uint32_t& cursor) const {
    while (cursor / kBlockSize < claimed_.size()) {
      const Block& block = *blocks_[claimed_[cursor / kBlockSize] / kBlockSize];
      if (block.count == 0) cursor |= kBlockSize - 1;
      if (T* const object = block.objects[cursor++ % kBlockSize]) return object;
    }
    return nullptr;
  }

  uint64_t adds() const { return adds_; }
  /// Once the objects that come later have gone, their numbers are given again, in the same order.
  void mark(Snapshot& snapshot) {
    snapshot.on_restore([this, adds = adds_, free = free_, blocks = claimed_.size()] {
      if (adds_ == adds) return;
      // So that no other snapshot takes this list for its own.
      ++adds_;
      free_ = free;
      for (size_t i = blocks; i < claimed_.size(); ++i) free_block(claimed_[i]);
    });
  }

 private:
  static constexpr uint32_t kBlockSize = kNumbersPerBlock;
  struct Block {
    std::array<T*, kBlockSize> objects;
    uint32_t count;
    std::bitset<kBlockSize> given;
  };

  bool covers(uint32_t number) const {
    return number / kBlockSize < blocks_.size() && blocks_[number / kBlockSize] != nullptr;
  }

  Status grow() {
    HCASIM_TRY(first, claim_block_());
    if (blocks_.size() <= first / kBlockSize) blocks_.resize(first / kBlockSize + 1);
    blocks_[first / kBlockSize] = std::make_unique<Block>();
    claimed_.push_back(first);
    free_block(first);
    return {};
  }

  void free_block(uint32_t first) {
    for (uint32_t i = 0; i < kBlockSize; ++i) free_.push_back(first + i);
  }

  /// Looks only among the last to become free, so that the cost does not grow with the table.
  std::optional<uint32_t> take_run(uint32_t count, uint32_t zero_bits) {
    const auto recent =
        free_.end() - std::min<ptrdiff_t>(std::ssize(free_), 2 * ptrdiff_t{kBlockSize});
    for (auto candidate = recent; candidate != free_.end(); ++candidate) {
      const uint32_t first = *candidate;
      const auto is_in_run = [&](uint32_t number) { return number - first < count; };
      if ((first & zero_bits) || std::count_if(recent, free_.end(), is_in_run) != count) continue;
      free_.erase(std::remove_if(recent, free_.end(), is_in_run), free_.end());
      return first;
    }
    return std::nullopt;
  }

  T*& slot(uint32_t number) const {
    return blocks_[number / kBlockSize]->objects[number % kBlockSize];
  }

  BlockSource claim_block_;
  std::vector<std::unique_ptr<Block>> blocks_;
  /// The first number of each, in the order of their claims.
  std::vector<uint32_t> claimed_;
  std::deque<uint32_t> free_;
  uint64_t adds_ = 0;
};

/// An object's entry in its table, which ends with the object.
template <class T>
class Number {
 public:
  Number() = default;
  /// A number that belongs to an object elsewhere.
  explicit Number(uint32_t borrowed) : value_(borrowed) {}
  Number(const Number&) = delete;
  Number& operator=(const Number&) = delete;
  ~Number() {
    if (table_ != nullptr) table_->remove(value_);
  }

  Status take(NumberTable<T>& table, T& object) {
    HCASIM_TRY(value, table.add(object));
    table_ = &table;
    value_ = value;
    return {};
  }

  uint32_t get() const { return value_; }

 private:
  NumberTable<T>* table_ = nullptr;
  uint32_t value_ = 0;
};

}  // namespace hcasim::sim
