#include "abi/runtime/device_thread.hpp"

#include <pthread.h>
#include <sys/prctl.h>

#include <algorithm>
#include <cstdio>
#include <memory>
#include <thread>

#include "abi/runtime/runtime.hpp"

namespace hcasim::abi {
namespace {

using namespace std::chrono_literals;

// Shorter naps can starve the thread for milliseconds on a busy machine. The longest bounds the
// wait of a doorbell on an idle device, and sets what an idle device costs.
constexpr Nanos kShortestNap = 20us;
constexpr Nanos kShortestPolledNap = 250us;
constexpr Nanos kLongestNap = 5ms;
constexpr int kIdleTimePerNap = 8;

constexpr Nanos kShortestSpin = 4us;
constexpr Nanos kLongestSpin = 256us;
constexpr int kStepsPerTick = 64;

/// True once the program's main thread has called pthread_exit and its other threads have ended.
bool is_last_thread() {
  const std::unique_ptr<FILE, int (*)(FILE*)> status(std::fopen("/proc/self/status", "re"),
                                                     std::fclose);
  char state = 0;
  int threads = 0;
  for (std::array<char, 256> line{};
       status && std::fgets(line.data(), line.size(), status.get());) {
    std::sscanf(line.data(), "State: %c", &state);
    std::sscanf(line.data(), "Threads: %d", &threads);
  }
  return state == 'Z' && threads == 2;
}

}  // namespace

Status DeviceThread::start() {
  // The program's signals are not for this thread, but its own faults are.
  sigset_t blocked;
  sigset_t previous;
  sigfillset(&blocked);
  sigdelset(&blocked, SIGSEGV);
  sigdelset(&blocked, SIGBUS);
  pthread_sigmask(SIG_SETMASK, &blocked, &previous);
  pthread_t thread{};
  const auto body = [](void* self) -> void* {
    static_cast<DeviceThread*>(self)->run();
    return nullptr;
  };
  const int failure = pthread_create(&thread, nullptr, body, this);
  pthread_sigmask(SIG_SETMASK, &previous, nullptr);
  if (failure != 0) return Error{failure, "cannot start the device thread"};
  pthread_detach(thread);
  // A sanitizer sets the thread up under locks that a prompt fork would inherit.
  has_started_.wait(false);
  return {};
}

void DeviceThread::note_end_of_polling() {
  polled_.store(false, std::memory_order_relaxed);
  if (relies_on_polls_.load(std::memory_order_relaxed)) runtime_.engine_.fabric.wake();
}

void DeviceThread::note_leftover_work() {
  if (!relies_on_polls_.load(std::memory_order_relaxed)) runtime_.engine_.fabric.wake();
}

void DeviceThread::run() {
  has_started_ = true;
  has_started_.notify_one();
  prctl(PR_SET_NAME, "hcasim-device");
  prctl(PR_SET_TIMERSLACK, Nanos(1us).count());
  Nanos last_look = read_host_clock();
  while (!stopping_) {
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
    // Records keep us awake, and the thread that has the engine may need our core to read them.
    if (!nap && now - lay_down < kShortestNap) std::this_thread::sleep_for(kShortestNap);

    if (now - last_look > 1s) {
      last_look = now;
      if (is_last_thread()) return;
    }
  }
}

std::optional<Nanos> DeviceThread::serve(bool may_spin) {
  sim::Engine& engine = runtime_.engine_;
  std::unique_lock lock(runtime_.lock_, std::try_to_lock);
  if (!lock) return std::nullopt;

  bool worked = engine.step();
  worked |= runtime_.tick();
  bool busy = worked;
  bool spin_paid = false;
  const bool spins = worked && may_spin;
  Nanos now = read_host_clock();
  while (worked || (spins && now - last_work_ < spin_limit_)) {
    if (std::exchange(worked, false)) last_work_ = now;
    for (int step = 0; step < kStepsPerTick && (busy || spins); ++step) {
      const bool was_busy = std::exchange(busy, engine.step());
      spin_paid |= busy && !was_busy;
      worked |= busy;
      if (stopping_ || runtime_.lock_.is_wanted()) return std::nullopt;
    }
    busy |= runtime_.tick();
    worked |= busy;
    now = read_host_clock();
    if (polled_.load(std::memory_order_relaxed)) break;
  }
  // Spinning in vain may be keeping the program from its core.
  if (spins) spin_limit_ = spin_paid ? kLongestSpin : std::max(spin_limit_ / 2, kShortestSpin);

  const Nanos nap = std::min((now - last_work_) / kIdleTimePerNap, kLongestNap);
  return std::min(nap, engine.scheduler.next_deadline() - now);
}

}  // namespace hcasim::abi
