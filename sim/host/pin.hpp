#pragma once

#include <atomic>
#include <cstddef>
#include <memory>

#include <boost/intrusive/set.hpp>

#include "sim/base/stack_id.hpp"
#include "sim/host/page_set.hpp"

namespace hcasim::sim {

/// How pinned pages left the address at which they were pinned.
struct PageLoss {
  enum class Kind : uint8_t { None, Unmapped, MappedOver, Moved, Discarded, HeapShrank, Unseen };

  Kind kind = Kind::None;
  StackId by = StackId::None;
};

class Pin;

/// Pages of one pin that lie together, and have had the same fate.
struct PinnedRun {
  /// Null in one that only keeps pages that are set aside from being unmapped.
  Pin* pin = nullptr;
  uintptr_t pinned_at = 0;
  size_t size = 0;
  /// Zero if the pages could not be kept.
  uintptr_t now_at = 0;
  /// They lie in a mapping of ours, which ends with its last run.
  bool is_set_aside = false;
  /// Of one without a pin: the pages were copied there, and not moved.
  bool is_copy = false;
  PageLoss loss;
  /// For a call that fails after all.
  PageLoss earlier_loss;
  PinnedRun* next = nullptr;

  using Hook =
      boost::intrusive::set_member_hook<boost::intrusive::link_mode<boost::intrusive::normal_link>,
                                        boost::intrusive::optimize_size<true>>;
  Hook in_pin;
  Hook in_table;

  AddressRange place() const { return {now_at, now_at + size}; }

  /// In the order of `kKey`.
  template <Hook PinnedRun::*kHook, uintptr_t PinnedRun::*kKey>
  struct Order {
    using type = uintptr_t;
    const type& operator()(const PinnedRun& run) const { return run.*kKey; }
    using Set =
        boost::intrusive::multiset<PinnedRun, boost::intrusive::member_hook<PinnedRun, Hook, kHook>,
                                   boost::intrusive::key_of_value<Order>>;
  };
};

/// The pages that were at a range of addresses when it was registered, wherever they have gone.
/// They are still known by those addresses.
class Pin : public std::enable_shared_from_this<Pin> {
 public:
  /// Of the pages that the range touches, which must be mapped. Throws if there is no memory.
  static std::shared_ptr<const Pin> of(uint64_t address, uint64_t length);
  Pin() = default;
  ~Pin();

  /// False while all of its pages are where they were pinned.
  bool is_disturbed() const { return is_disturbed_.load(std::memory_order_acquire); }

  /// Where another process reads the same, as one byte.
  const void* disturbance() const { return &is_disturbed_; }

  struct Place {
    /// Null if the pages could not be kept.
    std::byte* data;
    /// How many of the bytes that were asked for lie there.
    size_t size;
    PageLoss loss;
  };
  /// It holds only as long as the caller's `PagesHeldStill`.
  Place find(std::byte* address, size_t size) const {
    return is_disturbed() ? find_run(address, size) : Place{address, size, {}};
  }

 private:
  friend class PinTable;
  Place find_run(std::byte* address, size_t size) const;

  /// Null until it is in one. A forked child leaves its parent's alone.
  class PinTable* table_ = nullptr;
  PinnedRun::Order<&PinnedRun::in_pin, &PinnedRun::pinned_at>::Set runs_;
  std::atomic<bool> is_disturbed_{false};
};

/// Keeps every pinned page in its place during a copy. Whoever holds it must not allocate, since a
/// thread inside the allocator may be waiting for it.
class PagesHeldStill {
 public:
  PagesHeldStill();
  ~PagesHeldStill();
  PagesHeldStill(const PagesHeldStill&) = delete;
  PagesHeldStill& operator=(const PagesHeldStill&) = delete;

  /// A signal handler of this very thread, which cannot wait, may have moved pages all the same.
  bool was_overruled() const;

 private:
  unsigned locks_before_;
};

}  // namespace hcasim::sim
