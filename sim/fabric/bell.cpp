#include "sim/fabric/bell.hpp"

#include <linux/futex.h>
#include <sys/syscall.h>
#include <unistd.h>

namespace hcasim::sim::fabric {
namespace {

Bell::State sleeping(bool polled) { return polled ? Bell::State::Polled : Bell::State::Asleep; }

}  // namespace

bool Bell::lie_down(bool polled) {
  const State before = state_.exchange(sleeping(polled));
  std::atomic_thread_fence(std::memory_order_seq_cst);
  return before != State::Rung;
}

void Bell::sleep(Nanos limit, bool polled) {
  if (limit <= Nanos::zero()) return;
  const auto seconds = std::chrono::duration_cast<std::chrono::seconds>(limit);
  const timespec timeout{seconds.count(), (limit - seconds).count()};
  syscall(SYS_futex, &state_, FUTEX_WAIT, static_cast<uint32_t>(sleeping(polled)), &timeout);
}

void Bell::ring() {
  const State before = state_.exchange(State::Rung);
  if (before == State::Asleep || before == State::Polled) {
    syscall(SYS_futex, &state_, FUTEX_WAKE, 1);
  }
}

}  // namespace hcasim::sim::fabric
