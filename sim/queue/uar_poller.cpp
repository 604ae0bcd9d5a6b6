#include "sim/queue/uar_poller.hpp"

#include <algorithm>
#include <utility>

namespace hcasim::sim {
namespace {

constexpr size_t kEagerLooksPerPatrol = 64;
constexpr size_t kLooksPerSearch = 16;
constexpr int kNewTrapsAtOnce = 16;
/// The budget earns more in that time than the trap and its doorbell take from it.
constexpr Nanos kTimePerForcedTrap = std::chrono::milliseconds(40);
/// Finding out that traps are not possible can take a survey of all threads.
constexpr Nanos kBetweenVainTrappings = std::chrono::seconds(1);

}  // namespace

void UarPoller::add(Uar& uar) {
  busy_.push_back(uar);
  ++count_;
}

void UarPoller::remove(Uar& uar) {
  stir(uar);
  uar.ListHook<UarPoller>::unlink();
  if (--count_ == kFewUars) stir_all();
}

void UarPoller::stir_all() {
  for (Uars* const uars : {&resting_, &sealed_}) {
    while (!uars->empty()) stir(uars->front());
  }
}

void UarPoller::move(Uar& uar, Activity to) {
  if (std::exchange(uar.activity_, to) == Activity::Resting) --resting_count_;
  if (to == Activity::Resting) ++resting_count_;
  uar.ListHook<UarPoller>::unlink();
  (to == Activity::Busy ? busy_ : to == Activity::Resting ? resting_ : sealed_).push_back(uar);
}

void UarPoller::stir(Uar& uar) {
  uar.was_stirred_ = true;
  if (uar.activity_ != Activity::Busy) move(uar, Activity::Busy);
}

bool UarPoller::poll_if_written(Uar& uar) {
  if (!uar.is_written()) return false;
  stir(uar);
  return uar.poll();
}

bool UarPoller::look(size_t count) {
  bool rung = false;
  for (count = std::min(count, resting_count_); count > 0 && !resting_.empty(); --count) {
    Uar& uar = rotate(resting_);
    if (uar.is_trapped()) move(uar, Activity::Sealed);
    // Also for a store that came just before the trap.
    rung |= poll_if_written(uar);
  }
  return rung;
}

bool UarPoller::poll_all() {
  const bool rung = poll();
  return look(resting_count_) || rung;
}

bool UarPoller::patrol(Nanos now) {
  if (count_ > kFewUars && now >= next_rest_) {
    next_rest_ = now + kTimeToRest;
    rest_idle();
  }
  if (resting_.empty() && sealed_.empty()) return false;

  bool rung = false;
  for (size_t left = sealed_looks_.take(now, count_); left > 0 && !sealed_.empty(); --left) {
    rung |= poll_if_written(rotate(sealed_));
  }
  const size_t eager = std::min(eager_looks_, kEagerLooksPerPatrol);
  eager_looks_ -= eager;
  if (!look(looks_.take(now, resting_count_) + eager)) return rung || eager_looks_ > 0;
  eager_looks_ = 2 * resting_count_;
  return true;
}

// The doorbell may also have been trapped, or taken by another thread. So a search of them all
// gets no more time than the patrol does.
bool UarPoller::seek(Nanos now) {
  size_t count = kLooksPerSearch + std::exchange(eager_looks_, 0);
  if (now >= next_full_search_) {
    next_full_search_ = now + static_cast<int64_t>(resting_count_) * kTimePerLook;
    count = resting_count_;
  }
  for (count = std::min(count, resting_count_); count > 0; --count) {
    if (!look(1)) continue;
    eager_looks_ = 2 * resting_count_;
    return true;
  }
  return false;
}

void UarPoller::rest_idle() {
  for (auto next = busy_.begin(); next != busy_.end();) {
    Uar& uar = *next++;
    if (std::exchange(uar.was_stirred_, false) || uar.owes_sweep()) continue;
    move(uar, Activity::Resting);
  }
}

bool UarPoller::are_all_trapped() const {
  return std::ranges::all_of(busy_, &Uar::is_trapped) && resting_.empty();
}

void UarPoller::trap_more(Nanos now) {
  if (now < next_trapping_) return;
  int trapped = 0;
  for (Uars* const uars : {&busy_, &resting_}) {
    for (Uar& uar : *uars) {
      if (uar.is_trapped()) continue;
      if (!uar.set().budget.doorbells.is_open()) {
        if (now < next_forced_trap_) return;
        next_forced_trap_ =
            std::max(next_forced_trap_, now - kNewTrapsAtOnce * kTimePerForcedTrap) +
            kTimePerForcedTrap;
      }
      // A failure moves the UAR, which ends the walk.
      if (!uar.trap_at_any_cost()) next_trapping_ = now + kBetweenVainTrappings;
      if (!uar.is_trapped() || ++trapped == kNewTrapsAtOnce) return;
    }
  }
}

}  // namespace hcasim::sim
