#include "abi/runtime/runtime.hpp"

#include <pthread.h>
#include <sched.h>

#include <thread>

#include "abi/runtime/event_queue.hpp"

namespace hcasim::abi {
namespace {

using namespace std::chrono_literals;

/// Bounds a command's wait behind traffic that never ends.
constexpr int kStepsToSettle = 64;
constexpr uint32_t kAssistsPerTick = 32;
constexpr uint32_t kVainPollsPerYield = 1024;

/// What a fork must find at rest. A child leaves the rest of its parent's runtime alone.
std::mutex fork_mutex;
Runtime* inherited = nullptr;

__attribute__((tls_model("initial-exec"))) thread_local uint32_t vain_polls = 0;

}  // namespace

std::atomic<Runtime*> Runtime::current_{nullptr};

Runtime::Runtime(Machine& machine)
    : machine_(machine),
      reporter_([](const sim::Report& report) { print_error(report.text); }),
      engine_(machine.fabric(), time_, reporter_),
      usage_(machine.adapters().size()) {
  for (const sim::AdapterIdentity& identity : machine.adapters()) engine_.add_adapter(identity);
}

Result<Runtime*> Runtime::get() {
  if (Runtime* const runtime = current()) return runtime;
  HCASIM_TRY(machine, Machine::get());
  static std::once_flag once;
  std::call_once(once, install_fork_handlers);
  sim::install_fault_guard();

  const std::lock_guard lock(fork_mutex);
  if (Runtime* const runtime = current()) return runtime;
  std::unique_ptr<Runtime> runtime(new Runtime(*machine));
  HCASIM_CHECK(runtime->thread_.start());
  runtime->inherited_ = std::exchange(inherited, nullptr);
  machine->at_exit(stop_at_exit);
  current_ = runtime.get();
  return runtime.release();
}

void Runtime::install_fork_handlers() {
  pthread_atfork([] { fork_mutex.lock(); }, [] { fork_mutex.unlock(); },
                 [] {
                   if (Runtime* const parents = current_.exchange(nullptr)) {
                     parents->arena_.make_private();
                     inherited = parents;
                   }
                   fork_mutex.unlock();
                 });
}

void Runtime::stop_at_exit() {
  Runtime& runtime = *current();
  const ProgramThreadGuard thread;
  const sim::FaultSignalsUnblocked signals;
  runtime.thread_.stop();
  runtime.engine_.fabric.wake();
  // A signal handler may call exit while its own thread holds the lock. The fabric is then left
  // as after a kill.
  std::unique_lock lock(runtime.lock_, std::defer_lock);
  for (const Nanos deadline = read_host_clock() + 1s; !lock.try_lock();) {
    if (read_host_clock() > deadline) return;
    std::this_thread::sleep_for(20us);
  }
  runtime.settle();
  if (const std::string summary = runtime.reporter_.summary(); !summary.empty())
    print_error(summary);
  runtime.machine_.fabric().leave();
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
  for (int step = 0; step < kStepsToSettle && engine_.step();) ++step;
}

bool Runtime::tick() {
  std::erase_if(backlogged_, [](const std::weak_ptr<EventQueue>& waiting) {
    const std::shared_ptr<EventQueue> queue = waiting.lock();
    return !queue || queue->flush();
  });
  return engine_.tick();
}

bool Runtime::assist(Visit visit) noexcept {
  // A thread that blocks SIGSEGV would be killed by a fault that we could otherwise survive.
  if (sim::fault_signals_blocked()) return false;
  if (visit == Visit::PolledInVain) thread_.note_poll();
  if (visit == Visit::Armed) thread_.note_end_of_polling();

  bool worked = false;
  if (const std::unique_lock lock(lock_, std::try_to_lock); lock) {
    try {
      const ProgramThreadGuard thread;
      worked = engine_.step();
      if (++assists_ % kAssistsPerTick == 0) worked |= tick();
      if (visit != Visit::PolledInVain && engine_.scheduler.has_ready()) {
        thread_.note_leftover_work();
      }
    } catch (const std::bad_alloc&) {
      // The device thread tries again.
    }
  }

  // With more pollers than cores, the one that we wait for may need ours.
  vain_polls = worked ? 0 : vain_polls + 1;
  if (vain_polls % kVainPollsPerYield == kVainPollsPerYield - 1) sched_yield();
  return worked;
}

void* Runtime::allocate_ring(size_t size) noexcept try {
  const std::lock_guard lock(fork_mutex);
  return arena_.allocate(size);
} catch (const std::bad_alloc&) {
  return nullptr;
}

void Runtime::free_ring(void* memory) noexcept try {
  const ProgramThreadGuard thread;
  const std::lock_guard lock(fork_mutex);
  arena_.free(memory);
} catch (const std::bad_alloc&) {
  // The memory is given back, and only its address is lost.
}

Result<sim::QueueMemory> Runtime::pin_ring(uint64_t address, size_t size) {
  const std::lock_guard lock(fork_mutex);
  return arena_.pin(address, size);
}

}  // namespace hcasim::abi
