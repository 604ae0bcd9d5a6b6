#include "abi/runtime/device_thread.hpp"

#include <pthread.h>
#include <sys/prctl.h>

#include <algorithm>
#include <new>
#include <thread>

#include "abi/runtime/own_thread.hpp"
#include "abi/runtime/simulator.hpp"
#include "sim/host/debugger.hpp"
#include "sim/host/task_status.hpp"

namespace hcasim::abi {
namespace {

using namespace std::chrono_literals;

// Shorter naps can starve the thread for milliseconds on a busy machine. The longest bounds the
// wait of a polled doorbell on an idle device.
constexpr Nanos kShortestNap = 20us;
constexpr Nanos kShortestPolledNap = 250us;
constexpr Nanos kLongestNap = 5ms;
constexpr int kIdleTimePerNap = 8;
/// Sets what an idle device costs, and how coarse its clocks and watchdogs are.
constexpr Nanos kLongestDoze = 100ms;
constexpr Nanos kShortestDoze = 1ms;
constexpr Nanos kIdleTimeToTrap = kLongestNap * kIdleTimePerNap;

constexpr Nanos kShortestSpin = 4us;
constexpr Nanos kLongestSpin = 256us;
constexpr int kStepsPerTick = 64;
constexpr Nanos kLongestCatchingUp = 200ms;
constexpr Nanos kLongestParking = 5s;

/// True once the program's main thread has called pthread_exit and its other threads have ended.
bool is_last_thread() {
  constexpr const char* kStatus = "/proc/self/status";
  return sim::task_status_begins(kStatus, "State", "Z") &&
         sim::read_task_status(kStatus, "Threads", 10) == 2U;
}

}  // namespace

Status DeviceThread::start() {
  duty_ = Duty::Serving;
  has_started_ = false;
  const int failure = start_own_thread<&DeviceThread::run>(thread_, *this);
  if (failure != 0) return Error{failure, "cannot start the device thread"};
  // A sanitizer sets the thread up under locks that a prompt fork would inherit.
  has_started_.wait(false);
  return {};
}

bool DeviceThread::park() {
  Duty duty = Duty::Serving;
  if (stopping_ || pthread_equal(thread_, pthread_self()) != 0 ||
      !duty_.compare_exchange_strong(duty, Duty::AskedToPark)) {
    return false;
  }
  // It may be waiting for a lock that this thread holds.
  const Nanos deadline = read_host_clock() + kLongestParking;
  while (duty_ != Duty::Parked && read_host_clock() < deadline) {
    runtime_.engine_.fabric.wake();
    std::this_thread::sleep_for(kShortestNap);
  }
  duty = Duty::AskedToPark;
  return !duty_.compare_exchange_strong(duty, Duty::Serving) && pthread_join(thread_, nullptr) == 0;
}

void DeviceThread::note_end_of_polling() {
  polled_.store(false, std::memory_order_relaxed);
  if (relies_on_polls_.load(std::memory_order_relaxed)) runtime_.engine_.fabric.wake();
}

void DeviceThread::note_leftover_work() {
  if (!relies_on_polls_.load(std::memory_order_relaxed)) runtime_.engine_.fabric.wake();
}

void DeviceThread::end_doze() {
  is_dozing_ = false;
  roused_at_ = read_host_clock();
  runtime_.engine_.fabric.wake();
}

void DeviceThread::await_catching_up() {
  must_catch_up_ = true;
  const Nanos deadline = read_host_clock() + kLongestCatchingUp;
  while (must_catch_up_ && !stopping_ && read_host_clock() < deadline) {
    runtime_.engine_.fabric.wake();
    std::this_thread::sleep_for(kShortestNap);
  }
}

void DeviceThread::run() {
  // A thread's first allocation maps its heap, for which there may be no address space later.
  void* volatile first = ::operator new(1, std::nothrow);
  ::operator delete(first);
  sim::Exposure::note_device_thread();
  has_started_ = true;
  has_started_.notify_one();
  const ReentrancyGuard reentrancy_guard;
  prctl(PR_SET_NAME, "hcasim-device");
  prctl(PR_SET_TIMERSLACK, Nanos(1us).count());
  Nanos last_look = read_host_clock();
  while (!stopping_) {
    if (Duty duty = Duty::AskedToPark; duty_.compare_exchange_strong(duty, Duty::Parked)) return;
    bool polled = polled_.exchange(false, std::memory_order_relaxed);
    std::optional<Nanos> nap = kLongestNap;
    try {
      nap = serve(!polled);
    } catch (const std::bad_alloc&) {
      // The step is tried again when there may be memory.
    }
    polled |= polled_.load(std::memory_order_relaxed);
    relies_on_polls_.store(polled, std::memory_order_relaxed);
    const Nanos lay_down = read_host_clock();
    const Nanos shortest = polled ? kShortestPolledNap : kShortestNap;
    runtime_.engine_.fabric.wait(std::max(nap.value_or(shortest), shortest), polled);
    const Nanos now = read_host_clock();
    if (doze_ > Nanos{}) sim::watch_for_debugger(now, doze_);
    // Records keep us awake, and the thread that has the engine may need our core to read them.
    if (!nap && now - lay_down < kShortestNap) std::this_thread::sleep_for(kShortestNap);

    if (now - last_look > 1s) {
      last_look = now;
      if (is_last_thread()) break;
    }
  }
  // Only a parked thread is joined.
  pthread_detach(pthread_self());
}

std::optional<Nanos> DeviceThread::serve(bool may_spin) {
  sim::Engine& engine = runtime_.engine_;
  std::unique_lock lock(runtime_.lock_, std::try_to_lock);
  if (!lock) return std::nullopt;

  is_dozing_ = false;
  // A packet must not find its port as it was that long ago.
  if (std::exchange(doze_, {}) > kLongestNap) runtime_.follow_interfaces();
  if (must_catch_up_) {
    runtime_.notice_all_doorbells();
    runtime_.settle();
    must_catch_up_ = false;
  }
  bool worked = runtime_.step();
  worked |= runtime_.tick();
  bool busy = worked;
  bool spin_paid = false;
  const bool spins = worked && may_spin;
  Nanos now = read_host_clock();
  while (worked || (spins && now - last_work_ < spin_limit_)) {
    if (std::exchange(worked, false)) last_work_ = now;
    for (int step = 0; step < kStepsPerTick && (busy || spins); ++step) {
      const bool was_busy = std::exchange(busy, runtime_.step());
      spin_paid |= busy && !was_busy;
      worked |= busy;
      if (stopping_ || must_catch_up_ || runtime_.lock_.is_wanted()) return std::nullopt;
    }
    busy |= runtime_.tick();
    worked |= busy;
    now = read_host_clock();
    if (polled_.load(std::memory_order_relaxed) || duty_ != Duty::Serving) break;
    if (!busy && now < engine.checks.lateness.torn_until) return kShortestNap;
  }
  // Spinning in vain may be keeping the program from its core.
  if (spins) spin_limit_ = spin_paid ? kLongestSpin : std::max(spin_limit_ / 2, kShortestSpin);

  if (engine.network.is_paused()) return std::nullopt;
  return std::min(choose_nap(now, may_spin), engine.scheduler.next_deadline() - now);
}

Nanos DeviceThread::longest_doze() const {
  if (has_clock_reader_) return kLongestNap;
  return runtime_.engine_.has_suspects() ? sim::Watchdog::kPeriod : kLongestDoze;
}

Nanos DeviceThread::choose_nap(Nanos now, bool may_doze) {
  const Nanos undisturbed = now - std::max(last_work_, roused_at_);
  is_dozing_ = may_doze && undisturbed >= kShortestDoze && runtime_.announces_all_work();
  if (is_dozing_) return doze_ = std::min(undisturbed, longest_doze());
  // The next step polls what was stored before these traps.
  if (may_doze && undisturbed >= kIdleTimeToTrap) runtime_.engine_.uars.trap_more(now);
  return std::min((now - last_work_) / kIdleTimePerNap, kLongestNap);
}

}  // namespace hcasim::abi
