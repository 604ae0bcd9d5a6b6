#include "abi/runtime/runtime.hpp"

#include <sched.h>

#include <ctime>

#include "abi/runtime/poll_pacer.hpp"
#include "abi/runtime/simulator.hpp"

namespace hcasim::abi {
namespace {

using namespace std::chrono_literals;

/// Bounds a command's wait behind traffic that never ends.
constexpr int kStepsToSettle = 64;
constexpr uint32_t kAssistsPerTick = 32;

struct HostScheduler {
  static Nanos now() { return read_host_clock(); }
  static void yield() { sched_yield(); }
  /// The caller's OwnWork holds off cancellation and keeps errno. A signal may end the nap early.
  static void nap() {
    const timespec length{.tv_sec = 0, .tv_nsec = Nanos(20us).count()};
    nanosleep(&length, nullptr);
  }
};

__attribute__((tls_model("initial-exec"))) constinit thread_local PollPacer poll_pacer;

}  // namespace

Runtime::Runtime(Simulator& simulator, Mode mode, sim::Fabric& fabric, const sim::TimeSource& time)
    : simulator_(simulator),
      mode_(mode),
      engine_(fabric, time, simulator.reporter()),
      usage_(simulator.machine().adapters().size()) {
  for (const sim::AdapterIdentity& identity : simulator.machine().adapters())
    engine_.add_adapter(identity);
  simulator.observe(engine_, mode);
}

bool Runtime::stop(void (*then)(Simulator&)) {
  const sim::FaultSignalsUnblocked signals;
  thread_.stop();
  engine_.fabric.wake();
  // A signal handler may call exit while its own thread holds the lock. The fabric is then left
  // as after a kill.
  const std::unique_lock lock(lock_, 1s);
  if (!lock) return false;
  // All of them, however many QPs share a page.
  engine_.notice_doorbells();
  settle();
  then(simulator_);
  return true;
}

std::unique_lock<EngineLock> Runtime::pause() {
  const OwnWork own_work;
  return {lock_, 100ms};
}

Runtime::Session::Session(Runtime& runtime) : runtime_(runtime), lock_(runtime.lock_) {
  runtime_.settle();
}

Runtime::Session::~Session() {
  try {
    runtime_.settle();
  } catch (const std::bad_alloc&) {
    // The device thread tries again.
  }
}

void Runtime::settle() {
  if (mode_ == Mode::Manual) return engine_.notice_doorbells();
  for (int step = 0; step < kStepsToSettle && engine_.step(); ++step) {
  }
}

bool Runtime::tick(size_t queues) {
  std::erase_if(backlogged_, [](const std::weak_ptr<Backlog>& waiting) {
    const std::shared_ptr<Backlog> queue = waiting.lock();
    return !queue || queue->flush();
  });
  return engine_.tick(queues);
}

void Runtime::notice_post() {
  const OwnWork own_work;
  const sim::FaultSignalsUnblocked signals;
  const std::lock_guard lock(lock_);
  for (sim::Uar& uar : engine_.uars) uar.poll();
}

bool Runtime::assist(Visit visit) noexcept {
  // A thread that blocks SIGSEGV would be killed by a fault that we could otherwise survive.
  if (sim::fault_signals_blocked() || OwnWork::in_progress()) return false;
  if (visit == Visit::PolledInVain) thread_.note_poll();
  if (visit == Visit::Armed) thread_.note_end_of_polling();

  const OwnWork own_work;
  bool worked = false;
  if (const std::unique_lock lock(lock_, std::try_to_lock); lock) {
    try {
      worked = engine_.step();
      if (++assists_ % kAssistsPerTick == 0) worked |= tick();
      if (visit != Visit::PolledInVain && engine_.scheduler.has_ready()) {
        thread_.note_leftover_work();
      }
    } catch (const std::bad_alloc&) {
      // The device thread tries again.
    }
  }

  HostScheduler host;
  poll_pacer.note_poll(worked, host);
  return worked;
}

}  // namespace hcasim::abi
