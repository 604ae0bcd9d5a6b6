#pragma once

#include <array>
#include <cstddef>
#include <cstdint>
#include <optional>

namespace hcasim::sim {

/// A page of one of our shared-memory files.
struct PageId {
  uint64_t file = 0;
  uint64_t offset = 0;

  auto operator<=>(const PageId&) const = default;
};

/// The program's mappings of the pages that may be trapped, and their protection.
///
/// Every function is async-signal-safe and keeps errno. None takes a lock for an address that is
/// not here. Whoever lifts a protection need not hold the device's lock, so the owner of a page
/// learns of it later, from `take_lifts` and `is_protected`.
class ProgramPages {
 public:
  /// The program has mapped `size` bytes of a file, from the page `first` on.
  static void add(const void* start, size_t size, PageId first, int protection);
  /// Before the program unmaps or replaces that range.
  static void remove(const void* start, size_t size);

  /// Lifts the pages of a range, and keeps them lifted while it is being changed.
  class Change {
   public:
    Change(const void* start, size_t size);
    ~Change();
    Change(const Change&) = delete;
    Change& operator=(const Change&) = delete;

    void set_protection(int protection) const;
    /// The first `size` bytes now lie at `to`, and the rest is gone.
    void move(const void* to, size_t size) const;
    /// We no longer know where or how the pages are mapped, so they are never protected again.
    void lose_track() const;

   private:
    uintptr_t start_;
    bool has_pages_;
  };

  /// Makes every mapping of the page read-only. False if a fault is in doubt, or we do not know the
  /// mappings.
  static bool protect(PageId page);
  static void unprotect(PageId page);
  static bool is_protected(PageId page);
  static void lift_all();
  /// Whether a protection was lifted since the last `take_lifts`, other than by `unprotect`.
  static bool has_lifts();
  struct Lifts {
    std::array<PageId, 16> pages{};
    /// More than `pages` holds stands for any page.
    size_t count = 0;
  };
  static Lifts take_lifts();

  /// A fault may now be fatal in some thread. Lifts all, and refuses `protect` until
  /// `trust_signals` is given a later count of doubts.
  static void doubt_signals();
  /// The same for good.
  static void distrust_signals();
  static uint64_t doubts();
  static void trust_signals(uint64_t doubts);
  static bool are_signals_trusted();

  /// The page at `address`, if the program may write to it, be it protected now or not.
  static std::optional<PageId> find(const void* address);
  /// Changes whenever the protection of any page does.
  static uint64_t epoch();

  /// In a forked child: gives the pages back their protection, and forgets them. If it may trap,
  /// those that are only written, which are doorbells and records, stay protected as pages of
  /// kParentsFile.
  static void forget_all(bool may_trap);
  static constexpr uint64_t kParentsFile = UINT64_MAX - 1;
};

}  // namespace hcasim::sim
