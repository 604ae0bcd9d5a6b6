#pragma once

#include <algorithm>
#include <array>
#include <deque>
#include <memory>
#include <optional>
#include <vector>

#include "sim/fabric/fabric.hpp"

namespace hcasim::sim {

/// Numbers the objects of one kind, and finds them again. No other process has the same numbers.
template <class T>
class NumberTable {
 public:
  explicit NumberTable(Fabric& fabric) : fabric_(fabric) {}

  Result<uint32_t> add(T& object) {
    if (free_.empty()) HCASIM_CHECK(grow());
    const uint32_t number = free_.front();
    free_.pop_front();
    slot(number) = &object;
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
    slot(number) = nullptr;
    free_.push_back(number);
  }

  /// Whether `number` is of this table, in use or not.
  bool covers(uint32_t number) const {
    return number / kBlockSize < blocks_.size() && blocks_[number / kBlockSize] != nullptr;
  }

  T* find(uint32_t number) const { return covers(number) ? slot(number) : nullptr; }

  /// Walks the table: the next object from `cursor` on, which starts at 0. Null at the end.
  T* next(uint32_t& cursor) const {
    while (cursor / kBlockSize < blocks_.size()) {
      if (!covers(cursor)) {
        cursor += kBlockSize;
      } else if (T* const object = slot(cursor++)) {
        return object;
      }
    }
    return nullptr;
  }

 private:
  static constexpr uint32_t kBlockSize = Fabric::kBlockSize;
  using Block = std::array<T*, kBlockSize>;

  Status grow() {
    HCASIM_TRY(first, fabric_.claim_block());
    if (blocks_.size() <= first / kBlockSize) blocks_.resize(first / kBlockSize + 1);
    blocks_[first / kBlockSize] = std::make_unique<Block>();
    for (uint32_t i = 0; i < kBlockSize; ++i) free_.push_back(first + i);
    return {};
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

  T*& slot(uint32_t number) const { return (*blocks_[number / kBlockSize])[number % kBlockSize]; }

  Fabric& fabric_;
  std::vector<std::unique_ptr<Block>> blocks_;
  std::deque<uint32_t> free_;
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
