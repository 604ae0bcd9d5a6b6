#include "abi/runtime/simulator.hpp"

#include <pthread.h>

#include <algorithm>

#include "abi/sysfs/counters.hpp"

namespace hcasim::abi {
namespace {

/// Guards what a fork must find at rest. A child leaves all else of its parent's alone.
std::mutex state_mutex;
Simulator* inherited = nullptr;
/// Across a fork. The sanitizers' allocators can leave a child locked out if another thread is in
/// them, and a program with one thread does not expect ours.
EngineLock* paused = nullptr;

// At load, since a fork that is already under way skips handlers that are installed later.
[[gnu::constructor(103)]] void follow_forks() { Simulator::install_fork_handlers(); }

/// The device works without them, as it does on a full /dev/shm.
std::vector<sim::fabric::Mapping> map_counters(Machine& machine) {
  std::vector<sim::fabric::Mapping> shares;
  for (const sim::AdapterIdentity& adapter : machine.adapters()) {
    Result<sim::fabric::Mapping> share = map_counter_share(machine.fabric(), adapter.lid);
    if (!share) {
      print_error(text("{}; this process's packets are not counted", share.error().why));
      return {};
    }
    shares.push_back(std::move(*share));
  }
  return shares;
}

}  // namespace

void begin_chaos(sim::Engine& engine, uint64_t seed) {
  engine.pacing.begin_chaos(seed);
  skew_clocks(engine, sim::Pacing::chaotic_clock(seed));
}

void skew_clocks(sim::Engine& engine, const sim::ClockSkew& skew) {
  engine.clock_skew = skew;
  engine.skewed_since = engine.time.now();
}

std::atomic<Simulator*> Simulator::current_{nullptr};

Simulator::Simulator(Machine& machine, std::vector<sim::fabric::Mapping> counters)
    : machine_(machine),
      strictness_(machine.config()),
      reporter_([this](const sim::Report& report) {
        print_error(report.text);
        strictness_.note(report.rule);
      }),
      counters_(std::move(counters)),
      threaded_(*this, Runtime::Mode::Threaded, machine.fabric(), time_) {
  for (const sim::Rule rule : config().silenced) reporter_.silence(rule, true);
  sim::Engine& engine = threaded_.engine();
  engine.faults.seed(config().chaos.value_or(0));
  for (const sim::Fault& fault : config().faults) engine.faults.add(fault);
  if (config().chaos) begin_chaos(engine, *config().chaos);
  if (config().clock) skew_clocks(engine, *config().clock);
}

void Simulator::observe(sim::Engine& engine, Runtime::Mode mode) {
  engine.board = board_.get();
  for (size_t i = 0; i < counters_.size(); ++i) {
    auto& share = counters_[i].as<CounterShare>();
    engine.adapters[i].counters = mode == Runtime::Mode::Manual ? &share.manual : &share.threaded;
  }
  tracing_.attach(engine, mode == Runtime::Mode::Manual);
}

Result<Simulator*> Simulator::get() {
  if (Simulator* const simulator = current()) return simulator;
  HCASIM_TRY(machine, Machine::get());

  sim::install_fault_guard();

  const std::lock_guard lock(state_mutex);
  if (Simulator* const simulator = current()) return simulator;
  std::unique_ptr<Simulator> simulator(new Simulator(*machine, map_counters(*machine)));
  HCASIM_CHECK(simulator->threaded_.start());
  simulator->inherited_ = std::exchange(inherited, nullptr);
  current_ = simulator.get();
  machine->at_exit(stop_at_exit);
  return simulator.release();
}

void Simulator::install_fork_handlers() {
  const auto before = [] {
    state_mutex.lock();
    Simulator* const simulator = current();
    paused = simulator != nullptr ? simulator->threaded_.pause().release() : nullptr;
  };
  const auto in_parent = [] {
    if (paused != nullptr) paused->unlock();
    state_mutex.unlock();
  };
  const auto in_child = [] {
    if (paused != nullptr) paused->unlock();
    if (Simulator* const parents = current_.exchange(nullptr)) {
      parents->arena_.make_private();
      inherited = parents;
    }
    state_mutex.unlock();
  };
  pthread_atfork(before, in_parent, in_child);
}

void Simulator::stop_at_exit() {
  Simulator& simulator = *current();
  if (simulator.threaded_.stop([](Simulator& self) { self.machine_.fabric().leave(); })) {
    if (const std::string summary = simulator.reporter_.summary(); !summary.empty()) {
      print_error(summary);
    }
  }
  simulator.strictness_.enforce_at_exit();
}

std::shared_ptr<ManualWorld> Simulator::manual() const {
  const std::lock_guard lock(state_mutex);
  return manual_;
}

std::shared_ptr<Runtime> Simulator::active() {
  const std::shared_ptr<ManualWorld> world = manual();
  // The threaded one needs no owner.
  return {world, world ? &world->runtime() : &threaded_};
}

Status Simulator::begin_manual(uint64_t seed) {
  const std::lock_guard lock(state_mutex);
  if (manual_) return Error{EALREADY, "manual mode has already begun"};
  manual_ = std::make_shared<ManualWorld>(*this, seed);
  return {};
}

Status Simulator::end_manual() {
  const std::lock_guard lock(state_mutex);
  if (!manual_) return Error{EINVAL, "manual mode has not begun"};
  if (manual_.use_count() > 1) return Error{EBUSY, "a device opened in manual mode is still open"};
  manual_.reset();
  return {};
}

void* Simulator::allocate_ring(size_t size) noexcept try {
  const std::lock_guard lock(state_mutex);
  return arena_.allocate(size);
} catch (const std::bad_alloc&) {
  return nullptr;
}

void Simulator::free_ring(void* memory) noexcept try {
  const OwnWork own_work;
  const std::lock_guard lock(state_mutex);
  arena_.free(memory);
} catch (const std::bad_alloc&) {
  // The memory is given back, and only its address is lost.
}

Result<sim::QueueMemory> Simulator::pin_ring(uint64_t address, size_t size) {
  const std::lock_guard lock(state_mutex);
  return arena_.pin(address, size);
}

}  // namespace hcasim::abi
