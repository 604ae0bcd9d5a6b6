#include "sim/host/departure.hpp"

#include <cerrno>
#include <utility>

#include "sim/base/bytes.hpp"
#include "sim/host/exposure.hpp"
#include "sim/host/far_memory.hpp"
#include "sim/host/host_memory.hpp"
#include "sim/host/pinned_copy.hpp"
#include "sim/host/process_maps.hpp"

namespace hcasim::sim {
namespace {

PinTable* table_with_any(AddressRange pages) {
  return PinTable::has_any(pages) && !PinTable::Lock::is_held() ? PinTable::current() : nullptr;
}

constinit std::atomic<bool> has_userfaultfd{false};

/// Each returns the new address, or minus the error. Moving shortens `pages` to one mapping.
long move_aside(AddressRange& pages) {
  if (has_userfaultfd) return -EINVAL;
  for (size_t size = pages.size();; size = round_up(size / 2, page_size())) {
    const long aside = system_call(SYS_mremap, pages.start, size, size,
                                   MREMAP_MAYMOVE | MREMAP_DONTUNMAP, far_address(size));
    if (aside >= 0) pages.end = pages.start + size;
    if (aside != -EFAULT || size == page_size()) return aside;
  }
}

long copy_aside(AddressRange pages) {
  constexpr size_t kLargestCopy = 64 << 20;
  auto* const copy =
      static_cast<std::byte*>(pages.size() <= kLargestCopy ? map_far(pages.size()) : nullptr);
  if (copy == nullptr) return -ENOMEM;
  read_unseen(copy, reinterpret_cast<const std::byte*>(pages.start), pages.size());
  return reinterpret_cast<long>(copy);
}

}  // namespace

void beware_of_userfaultfd() { has_userfaultfd = true; }

Departure::Departure(AddressRange pages, PageLoss loss, bool spares_shared)
    : table_(table_with_any(pages)) {
  if (table_ == nullptr) return;
  const VisitorsKeptOut kept_out;
  const PinTable::Lock lock;
  while (const PinnedRun* const run = table_->first_in(pages)) {
    AddressRange part = pages.within(run->place());
    const auto mapping = spares_shared ? find_mapping(part.start) : std::nullopt;
    if (mapping) part.end = std::min(part.end, mapping->end);
    pages.start = mapping && mapping->is_shared ? part.end : set_aside(part, loss);
  }
}

uintptr_t Departure::set_aside(AddressRange pages, PageLoss loss) {
  PinnedRun* const holder = table_->may_set_more_aside() ? table_->new_run() : nullptr;
  long aside = holder != nullptr ? move_aside(pages) : -ENOMEM;
  const bool is_copy = aside == -EINVAL;
  if (is_copy) aside = copy_aside(pages);
  table_->relocate(pages, std::max(aside, 0L), true, loss);
  if (aside >= 0) {
    holder->pinned_at = pages.start;
    holder->size = pages.size();
    holder->now_at = aside;
    holder->is_set_aside = true;
    holder->is_copy = is_copy;
    holder->next = std::exchange(runs_, holder);
    table_->link(*holder);
  } else if (holder != nullptr) {
    table_->release(*holder);
  }
  return pages.end;
}

void Departure::undo() const {
  if (runs_ == nullptr) return;
  const PinTable::Lock lock;
  for (const PinnedRun* run = runs_; run != nullptr; run = run->next) {
    if (run->now_at == 0) continue;
    const long result = run->is_copy ? system_call(SYS_munmap, run->now_at, run->size)
                                     : system_call(SYS_mremap, run->now_at, run->size, run->size,
                                                   MREMAP_MAYMOVE | MREMAP_FIXED, run->pinned_at);
    if (result >= 0) table_->restore(run->place(), run->pinned_at);
  }
}

void Departure::release() {
  const PinTable::Lock lock;
  while (runs_ != nullptr) table_->release(*std::exchange(runs_, runs_->next));
}

void note_pages_destroyed(AddressRange pages, PageLoss loss) {
  PinTable* const table = table_with_any(pages);
  if (table == nullptr) return;
  const VisitorsKeptOut kept_out;
  const PinTable::Lock lock;
  table->relocate(pages, 0, false, loss);
}

long remap_pinned(uintptr_t start, size_t size, size_t new_size, int flags, uintptr_t target,
                  StackId by) {
  const auto remap = [&] { return system_call(SYS_mremap, start, size, new_size, flags, target); };
  const AddressRange pages = pages_of(start, std::min(size, new_size));
  PinTable* const table = table_with_any(pages);
  if (table == nullptr) return remap();
  const VisitorsKeptOut kept_out;
  // A monitor's thread may have to deregister something before the call can return.
  std::optional<PinTable::Lock> lock;
  if (!has_userfaultfd) lock.emplace();
  const long moved = remap();
  if (!lock) lock.emplace();
  if (moved >= 0 && uintptr_t(moved) != start) {
    table->relocate(pages, moved, false, {PageLoss::Kind::Moved, by});
  }
  return moved;
}

void note_pages_back(AddressRange aside, uintptr_t address) {
  PinTable* const table = table_with_any(aside);
  if (table == nullptr) return;
  const PinTable::Lock lock;
  const PinnedRun* const run = table->first_in(aside);
  if (run == nullptr || !run->is_set_aside) return;
  table->restore(aside, address);
  system_call(SYS_munmap, aside.start, aside.size());
}

}  // namespace hcasim::sim
