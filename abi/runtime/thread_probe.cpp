#include "abi/runtime/thread_probe.hpp"

#include <array>
#include <atomic>

#include "sim/host/system_call.hpp"
#include "sim/host/task_status.hpp"

namespace hcasim::abi {
namespace {

/// A thread that loses its place to another only gets less patience.
struct TrapHistory {
  std::atomic<pid_t> thread;
  std::atomic<Nanos> cpu_time_in_traps;
  /// The thread's own time when the present trap began, or zero outside one.
  std::atomic<Nanos> stopped_at;
};

constinit std::array<TrapHistory, 64> trap_histories{};

TrapHistory& history_of(pid_t thread) { return trap_histories[thread % trap_histories.size()]; }

// Linux's name for the clock, which pthread_getcpuclockid would give if we had the pthread_t.
Nanos whole_cpu_time(pid_t thread) {
  constexpr uint32_t kSchedulerClockOfThread = 6;
  return read_host_clock(
      static_cast<clockid_t>(~static_cast<uint32_t>(thread) << 3 | kSchedulerClockOfThread));
}

class HostThreads final : public sim::ThreadProbe {
  Nanos cpu_time(pid_t thread) const override {
    const Nanos whole = whole_cpu_time(thread);
    const TrapHistory& history = history_of(thread);
    if (history.thread != thread || whole == Nanos{}) return whole;
    const Nanos stopped_at = history.stopped_at;
    return stopped_at != Nanos{} ? stopped_at : whole - history.cpu_time_in_traps.load();
  }

  bool is_runnable(pid_t thread) const override { return sim::state_of_own_thread(thread) == 'R'; }

  bool is_trapped(pid_t thread) const override {
    const TrapHistory& history = history_of(thread);
    return history.thread == thread && history.stopped_at.load() != Nanos{};
  }
};

constinit HostThreads the_host_threads;

}  // namespace

TrappedThread::TrappedThread() : thread_(static_cast<pid_t>(sim::system_call(SYS_gettid))) {
  TrapHistory& history = history_of(thread_);
  if (history.thread.exchange(thread_) != thread_) history.cpu_time_in_traps = Nanos{};
  history.stopped_at = whole_cpu_time(thread_) - history.cpu_time_in_traps.load();
}

TrappedThread::~TrappedThread() {
  TrapHistory& history = history_of(thread_);
  if (history.thread != thread_) return;
  history.cpu_time_in_traps = whole_cpu_time(thread_) - history.stopped_at.load();
  history.stopped_at = Nanos{};
}

const sim::ThreadProbe& host_threads() { return the_host_threads; }

}  // namespace hcasim::abi
