#include "abi/runtime/runtime.hpp"

#include <sched.h>
#include <unistd.h>

#include <ctime>
#include <thread>

#include "abi/runtime/poll_pacer.hpp"
#include "abi/runtime/simulator.hpp"
#include "abi/runtime/thread_probe.hpp"

namespace hcasim::abi {
namespace {

using namespace std::chrono_literals;

/// Bounds a command's wait behind traffic that never ends.
constexpr int kStepsToSettle = 64;
constexpr uint32_t kAssistsPerTick = 32;

struct HostScheduler {
  static Nanos now() { return read_host_clock(); }
  static void yield() { sched_yield(); }
  /// The caller's ReentrancyGuard holds off cancellation and keeps errno. A signal may end the nap
  /// early.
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
      usage_(simulator.machine().adapters().size()),
      downs_seen_(usage_.size()) {
  for (const sim::AdapterIdentity& identity : simulator.machine().adapters())
    engine_.add_adapter(identity);
  follow_interfaces();
  if (mode == Mode::Threaded) {
    engine_.checks.budget.set_level(simulator.config().checks);
    engine_.share_time();
    engine_.checks.lateness.threads = &host_threads();
  }
  simulator.observe(engine_, mode);
}

void Runtime::start_trapping() {
  if (simulator_.config().checks != sim::CheckLevel::Free) engine_.checks.budget.traps = &traps_;
  traps_.start();
}

void Runtime::start_fuzzing() {
  is_fuzzed_ = true;
  start_trapping();
}

Status Runtime::start() {
  start_trapping();
  return thread_.start();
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
  notice_all_doorbells();
  engine_.note_exit(gettid());
  settle();
  traps_.stop();
  then(simulator_);
  return true;
}

Usage& Runtime::usage(size_t adapter) {
  if (!usage_[adapter]) {
    // A manual world's adapters are its own, and a forked child has left its parent's fabric.
    const bool is_shared = mode_ == Mode::Threaded && Simulator::current() == &simulator_;
    usage_[adapter] = std::make_unique<Usage>(is_shared ? &simulator_.fabric() : nullptr,
                                              engine_.adapters[adapter].identity.lid);
  }
  return *usage_[adapter];
}

std::unique_lock<EngineLock> Runtime::pause() {
  const ReentrancyGuard reentrancy_guard;
  std::unique_lock lock(lock_, 100ms);
  // A fork lifts the traps.
  if (lock) thread_.rouse();
  return lock;
}

Runtime::Session::Session(Runtime& runtime, std::defer_lock_t /*tag*/) : runtime_(runtime) {
  if (!runtime.is_fuzzed_ || sim::fault_signals_blocked()) signals_.emplace();
  lock_ = std::unique_lock(runtime.lock_);
  runtime.thread_.rouse();
}

void Runtime::Session::begin() {
  has_begun_ = true;
  // A manual world's traps are set for one input, and each trapped store reviews them.
  if (runtime_.mode_ == Mode::Threaded) runtime_.traps_.review();
  runtime_.engine_.checks.lateness.keys_in_use.clear();
  if (runtime_.engine_.uars.resting() > 0) runtime_.engine_.poll_doorbells();
  runtime_.settle();
  runtime_.follow_interfaces();
}

Runtime::Session::~Session() {
  runtime_.note_visit();
  try {
    if (has_begun_) runtime_.settle();
  } catch (const std::bad_alloc&) {
    // The device thread tries again.
  }
}

void Runtime::Session::await_control_path(int waits) {
  if (runtime_.mode_ == Mode::Manual) return;
  const Nanos start = read_host_clock();
  if (!runtime_.control_latency_.take_token(start)) return;
  runtime_.settle();
  lock_.unlock();
  while (waits-- > 0) {
    std::this_thread::sleep_for(ControlLatency::kWait);
    // Real hosts do not share their cores. Where ours are short, all who wait for one get a turn.
    sched_yield();
  }
  lock_.lock();
  runtime_.control_latency_.note_wait(read_host_clock() - start);
}

void Runtime::notice_all_doorbells() {
  traps_.tell_of_lifts();
  engine_.uars.stir_all();
  engine_.notice_doorbells();
}

void Runtime::settle() {
  if (mode_ == Mode::Manual) return engine_.notice_doorbells();
  traps_.tell_of_lifts();
  engine_.catch_up(kStepsToSettle);
}

void Runtime::follow_interfaces() {
  const std::vector<Interface>& interfaces = simulator_.machine().interfaces();
  for (size_t i = 0; i < interfaces.size(); ++i) {
    interfaces[i].apply_to(engine_.adapters[i], downs_seen_[i]);
  }
}

bool Runtime::tick(size_t turns) {
  // In manual mode the Session has just done what is needed.
  if (mode_ == Mode::Threaded) {
    follow_interfaces();
    traps_.review();
  }
  std::erase_if(backlogged_, [](const auto& flush) { return flush(); });
  // These go by real time even in manual mode, where the program's thread is not stepping.
  if (mode_ == Mode::Threaded) {
    simulator_.refusals().release_due();
    simulator_.ack_waits().explain_due();
  }
  return engine_.tick(turns);
}

bool Runtime::announces_all_work() const {
  return backlogged_.empty() && !engine_.scheduler.has_retries() && engine_.uars.are_all_trapped();
}

void Runtime::notice_post() {
  const Session session(*this, std::defer_lock);
  engine_.poll_doorbells();
}

void Runtime::await_reply() {
  sim::ReplyWait& wait = engine_.network.reply_wait;
  if (!wait.begin()) return;
  const Nanos deadline = read_host_clock() + sim::ReplyWait::kLongest;
  while (wait.is_awaiting() && !lock_.is_wanted() && read_host_clock() < deadline) step();
  wait.end();
}

bool Runtime::assist(Occasion occasion) noexcept {
  if (ReentrancyGuard::is_held()) return false;
  if (occasion == Occasion::PolledInVain) thread_.note_poll();
  if (occasion == Occasion::Armed) thread_.note_end_of_polling();

  const ReentrancyGuard reentrancy_guard;
  bool worked = false;
  if (const std::unique_lock lock(lock_, std::try_to_lock); lock) {
    const sim::FaultSignalsOnDemand signals;
    try {
      const uint64_t waits = engine_.checks.lateness.waits();
      thread_.rouse();
      if (occasion != Occasion::PolledInVain) worked = engine_.uars.search(engine_.time);
      worked |= step();
      if (occasion == Occasion::PolledInVain && worked) await_reply();
      if (++assists_ % kAssistsPerTick == 0) worked |= tick();
      if (occasion != Occasion::PolledInVain &&
          (engine_.scheduler.has_ready() || engine_.checks.lateness.waits() != waits)) {
        thread_.note_leftover_work();
      }
    } catch (const std::bad_alloc&) {
      // The device thread tries again.
    }
  }

  HostScheduler host;
  const bool paused =
      poll_pacer.note_poll(worked, host,
                           engine_.network.wire != nullptr ? PollPacer::kVainPollsBesideGateway
                                                           : PollPacer::kVainPollsPerPause);
  // A poll must not tell of the time before a pause: libfabric would find its CQ empty, then its
  // peer gone, and destroy the QP with its last CQEs.
  return worked || paused;
}

}  // namespace hcasim::abi
