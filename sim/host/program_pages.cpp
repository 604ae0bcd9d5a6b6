#include "sim/host/program_pages.hpp"

#include <sys/mman.h>

#include <algorithm>
#include <array>
#include <atomic>
#include <span>
#include <utility>

#include "sim/host/host_memory.hpp"
#include "sim/host/signal_mask.hpp"
#include "sim/host/system_call.hpp"

namespace hcasim::sim {
namespace {

constexpr uintptr_t kFreeSlot = 0;
constexpr uintptr_t kLostTrack = 1;

/// One mapping of one page. Its address is stored last, and the atomic members are read unlocked.
struct PageSlot {
  std::atomic<uintptr_t> address;
  std::atomic<uint64_t> file;
  std::atomic<uint64_t> offset;
  /// As the program asked.
  std::atomic<int> protection;
  std::atomic<bool> is_protected;
  const ProgramPages::Change* change;

  PageId page() const { return {file, offset}; }
  bool is_within(uintptr_t start, size_t size) const {
    const uintptr_t at = address.load(std::memory_order_relaxed);
    return at > kLostTrack && at - start < size;
  }
};

constinit std::array<PageSlot, 16384> page_slots{};
std::atomic<size_t> page_slots_used{0};
/// Some mapping found no slot, so stores to any page could go unseen.
bool page_slots_ran_out = false;
std::atomic<bool> pages_were_lifted{false};
constinit ProgramPages::Lifts lifts;
std::atomic<uint64_t> protection_epoch{0};
std::atomic<uint64_t> signal_doubts{1};
std::atomic<uint64_t> trusted_doubts{0};
std::atomic<bool> are_signals_distrusted{false};
/// The process whose thread holds the lock. A forked child may inherit it from any thread.
std::atomic<long> pages_lock_holder{0};

std::span<PageSlot> used_slots() {
  return {page_slots.data(), page_slots_used.load(std::memory_order_acquire)};
}

class PagesLock {
 public:
  PagesLock() : mask_(change_real_mask(SIG_BLOCK, ~kFaultSignals)) {
    const long self = system_call(SYS_getpid);
    // Sleeps, since a yield would never give way to a thread of lower priority.
    constexpr timespec kWait{.tv_sec = 0, .tv_nsec = 1000};
    while (pages_lock_holder.exchange(self) == self) system_call(SYS_nanosleep, &kWait);
  }
  ~PagesLock() {
    pages_lock_holder = 0;
    change_real_mask(SIG_SETMASK, mask_);
  }
  PagesLock(const PagesLock&) = delete;
  PagesLock& operator=(const PagesLock&) = delete;

 private:
  SignalBits mask_;
};

bool has_slot_within(uintptr_t start, size_t size) {
  return std::ranges::any_of(used_slots(),
                             [&](const PageSlot& slot) { return slot.is_within(start, size); });
}

bool set_protected(PageSlot& slot, bool is_protected) {
  const int protection = slot.protection;
  const int wanted = is_protected ? (protection & ~PROT_WRITE) | PROT_READ : protection;
  const bool succeeded = (protection & PROT_WRITE) == 0 ||
                         system_call(SYS_mprotect, slot.address.load(), page_size(), wanted) == 0;
  slot.is_protected = is_protected && succeeded;
  ++protection_epoch;
  return succeeded;
}

void unprotect_locked(PageId page) {
  for (PageSlot& slot : used_slots()) {
    if (!slot.is_protected || slot.page() != page) continue;
    set_protected(slot, false);
  }
}

void lift_locked(PageId page) {
  // First, so that the device learns of it before it can see a store that was not trapped.
  pages_were_lifted = true;
  if (lifts.count < lifts.pages.size()) lifts.pages[lifts.count] = page;
  ++lifts.count;
  unprotect_locked(page);
}

void lift_all_locked() {
  pages_were_lifted = true;
  lifts.count = lifts.pages.size() + 1;
  for (PageSlot& slot : used_slots()) {
    if (slot.is_protected) set_protected(slot, false);
  }
}

PageSlot* free_slot() {
  for (PageSlot& slot : used_slots()) {
    if (slot.address == kFreeSlot) return &slot;
  }
  return page_slots_used < page_slots.size() ? &page_slots[page_slots_used++] : nullptr;
}

template <class Body>
void for_each_changed(const ProgramPages::Change* change, Body body) {
  const PagesLock lock;
  for (PageSlot& slot : used_slots()) {
    if (slot.change == change) body(slot);
  }
}

}  // namespace

void ProgramPages::add(const void* start, size_t size, PageId first, int protection) {
  remove(start, size);
  const PagesLock lock;
  page_slots_ran_out |= !tracked_pages.add(pages_of(reinterpret_cast<uintptr_t>(start), size));
  for (size_t done = 0; done < size; done += page_size()) {
    const PageId page{first.file, first.offset + done};
    lift_locked(page);
    PageSlot* const slot = free_slot();
    if (slot == nullptr) {
      page_slots_ran_out = true;
      return lift_all_locked();
    }
    slot->file = page.file;
    slot->offset = page.offset;
    slot->protection = protection;
    slot->change = nullptr;
    slot->address = reinterpret_cast<uintptr_t>(start) + done;
  }
}

void ProgramPages::remove(const void* start, size_t size) {
  const auto first = reinterpret_cast<uintptr_t>(start);
  if (first % page_size() != 0 || !has_slot_within(first, size)) return;
  const PagesLock lock;
  for (PageSlot& slot : used_slots()) {
    if (!slot.is_within(first, size)) continue;
    lift_locked(slot.page());
    slot.address = kFreeSlot;
  }
}

ProgramPages::Change::Change(const void* start, size_t size)
    : start_(reinterpret_cast<uintptr_t>(start)),
      has_pages_(start_ % page_size() == 0 && has_slot_within(start_, size)) {
  if (!has_pages_) return;
  const PagesLock lock;
  for (PageSlot& slot : used_slots()) {
    if (!slot.is_within(start_, size)) continue;
    lift_locked(slot.page());
    slot.change = this;
  }
}

ProgramPages::Change::~Change() {
  if (has_pages_) for_each_changed(this, [](PageSlot& slot) { slot.change = nullptr; });
}

void ProgramPages::Change::set_protection(int protection) const {
  if (has_pages_) for_each_changed(this, [&](PageSlot& slot) { slot.protection = protection; });
}

void ProgramPages::Change::move(const void* to, size_t size) const {
  if (!has_pages_) return;
  for_each_changed(this, [&](PageSlot& slot) {
    const uintptr_t offset = slot.address - start_;
    slot.address = offset < size ? reinterpret_cast<uintptr_t>(to) + offset : kFreeSlot;
    if (offset < size && !tracked_pages.add(pages_of(slot.address, 1))) slot.address = kLostTrack;
  });
}

void ProgramPages::Change::lose_track() const {
  if (has_pages_) for_each_changed(this, [](PageSlot& slot) { slot.address = kLostTrack; });
}

bool ProgramPages::protect(PageId page) {
  const PagesLock lock;
  if (page_slots_ran_out || !are_signals_trusted()) return false;
  // The program need not have mapped this page. But if it seems to have mapped none of the file, it
  // has gone past our hooks.
  bool knows_file = false;
  for (PageSlot& slot : used_slots()) {
    if (slot.address == kFreeSlot || slot.file != page.file) continue;
    knows_file = true;
    if (slot.offset != page.offset || slot.is_protected) continue;
    if (slot.address == kLostTrack || slot.change != nullptr || !set_protected(slot, true)) {
      unprotect_locked(page);
      return false;
    }
  }
  return knows_file;
}

void ProgramPages::unprotect(PageId page) {
  const PagesLock lock;
  unprotect_locked(page);
}

bool ProgramPages::is_protected(PageId page) {
  return are_signals_trusted() && std::ranges::none_of(used_slots(), [&](const PageSlot& slot) {
           return !slot.is_protected && slot.page() == page && slot.address != kFreeSlot;
         });
}

void ProgramPages::lift_all() {
  if (used_slots().empty()) return;
  const PagesLock lock;
  lift_all_locked();
}

bool ProgramPages::has_lifts() { return pages_were_lifted.load(std::memory_order_relaxed); }

ProgramPages::Lifts ProgramPages::take_lifts() {
  // Waits for whoever is lifting.
  const PagesLock lock;
  pages_were_lifted = false;
  return std::exchange(lifts, {});
}

void ProgramPages::doubt_signals() {
  ++signal_doubts;
  lift_all();
}

void ProgramPages::distrust_signals() {
  are_signals_distrusted = true;
  doubt_signals();
}

uint64_t ProgramPages::doubts() { return signal_doubts; }
void ProgramPages::trust_signals(uint64_t doubts) { trusted_doubts = doubts; }
bool ProgramPages::are_signals_trusted() {
  return trusted_doubts == signal_doubts && !are_signals_distrusted;
}

uint64_t ProgramPages::epoch() { return protection_epoch; }

std::optional<PageId> ProgramPages::find(const void* address) {
  const auto at = reinterpret_cast<uintptr_t>(address);
  const uintptr_t start = at - at % page_size();
  for (const PageSlot& slot : used_slots()) {
    if (slot.is_within(start, 1) && (slot.protection & PROT_WRITE) != 0) return slot.page();
  }
  return std::nullopt;
}

void ProgramPages::forget_all(bool may_trap) {
  ++signal_doubts;
  if (used_slots().empty()) return;
  const PagesLock lock;
  for (PageSlot& slot : used_slots()) {
    // The fork may have come between a change of protection and our note of it.
    const bool is_known = slot.address > kLostTrack && slot.change == nullptr;
    const bool stays = may_trap && is_known && slot.protection == PROT_WRITE;
    if (is_known) set_protected(slot, stays);
    slot.file = kParentsFile;
    slot.offset = slot.address.load();
    if (!stays) slot.address = kFreeSlot;
  }
  page_slots_ran_out = false;
}

}  // namespace hcasim::sim
