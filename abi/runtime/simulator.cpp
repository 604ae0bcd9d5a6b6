#include "abi/runtime/simulator.hpp"

#include <pthread.h>

#include <algorithm>

#include "abi/runtime/counter_shares.hpp"
#include "abi/runtime/thread_sanitizer.hpp"
#include "sim/base/last_words.hpp"
#include "sim/host/missing_pages.hpp"
#include "sim/host/pin_table.hpp"

namespace hcasim::abi {
namespace {

/// Guards what a fork must find at rest. A child leaves all else of its parent's alone.
std::mutex state_mutex;
Simulator* inherited = nullptr;
/// Across a fork. The sanitizers' allocators can leave a child locked out if another thread is in
/// them, and a program with one thread does not expect ours.
EngineLock* paused = nullptr;
bool owns_paused = false;

// At load, since a fork that is already under way skips handlers that are installed later.
[[gnu::constructor(103)]] void follow_forks() { Simulator::install_fork_handlers(); }

/// The device works without them, as it does on a full /dev/shm.
std::vector<sim::Mapping> map_counters(Machine& machine) {
  std::vector<sim::Mapping> shares;
  for (const sim::AdapterIdentity& adapter : machine.adapters()) {
    Result<sim::Mapping> share = map_counter_share(machine.fabric(), adapter.lid);
    if (!share) {
      print_error(text("{}; this process's packets are not counted", share.error().why));
      return {};
    }
    shares.push_back(std::move(*share));
  }
  return shares;
}

/// Worded now, since the child that needs it may have lost part of its heap.
void word_page_not_inherited(const Config& config) {
  const sim::RuleInfo& rule = info(sim::Rule::PageNotInherited);
  if (std::ranges::count(config.silenced, rule.rule) != 0) return;
  sim::word_missing_pages(
      text("hcasim: {} [{}]: this forked child touched 0x", name_of(rule.severity), rule.id),
      text(", in a page that it did not inherit. After ibv_fork_init, every page that a region "
           "touches is marked MADV_DONTFORK.\n  fix: {}\n",
           rule.fix));
}

}  // namespace

void begin_chaos(sim::Engine& engine, uint64_t seed) {
  engine.pacing.begin_chaos(seed);
  skew_clocks(engine, sim::chaotic_clock(seed));
}

void begin_odd(sim::Engine& engine, uint64_t seed) {
  engine.checks.oddity.emplace(seed);
  sim::ClockSkew skew = engine.clock_skew;
  // An odd seed of chaos makes the clocks wrap soon.
  if (!skew.wrap_in) skew.wrap_in = sim::chaotic_clock(seed | 1).wrap_in;
  skew_clocks(engine, skew);
}

void skew_clocks(sim::Engine& engine, const sim::ClockSkew& skew) {
  engine.clock_skew = skew;
  engine.skewed_since = engine.time.now();
}

std::atomic<Simulator*> Simulator::current_{nullptr};

Simulator::Simulator(Machine& machine, std::vector<sim::Mapping> counters)
    : machine_(machine),
      counters_(std::move(counters)),
      threaded_(*this, Runtime::Mode::Threaded, machine.fabric(), time_) {
  word_page_not_inherited(config());
  sim::Engine& engine = threaded_.engine();
  sim::SharedFabric& shared = machine.fabric();
  if (sim::Exposure* const exposure =
          sim::Exposure::open(shared.visit_board(), static_cast<uint32_t>(shared.self()))) {
    engine.expose(*exposure);
  }
  engine.faults.seed(config().chaos.value_or(0));
  for (const sim::Fault& fault : config().faults) engine.faults.add(fault);
  if (config().chaos) begin_chaos(engine, *config().chaos);
  if (config().odd) begin_odd(engine, *config().odd);
  if (config().clock) skew_clocks(engine, *config().clock);
}

void Simulator::observe(sim::Engine& engine, Runtime::Mode mode) {
  for (sim::Adapter& adapter : engine.adapters) adapter.queues.board = board_.get();
  for (size_t i = 0; i < counters_.size(); ++i) {
    auto& share = counters_[i].as<CounterShare>();
    engine.adapters[i].port.counters =
        mode == Runtime::Mode::Manual ? &share.manual : &share.threaded;
  }
  tracing_.attach(engine, mode == Runtime::Mode::Manual);
  coverage_.attach(engine);
}

Result<Simulator*> Simulator::get() {
  if (Simulator* const simulator = current()) return simulator;
  HCASIM_CHECK(check_that_thread_may_start());
  HCASIM_TRY(machine, Machine::get());

  sim::install_fault_guard();
  ProgramTraps::look_at_program();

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
    Simulator* const running = current();
    hide_thread_from_fork(running != nullptr ? &running->threaded_.thread() : nullptr);
    state_mutex.lock();
    Simulator* const simulator = current();
    auto lock =
        simulator != nullptr ? simulator->threaded_.pause() : std::unique_lock<EngineLock>();
    owns_paused = lock.owns_lock();
    paused = lock.release();
    // A trapped store would wait for the engine, perhaps under a lock that the next handler needs.
    sim::ProgramPages::lift_all();
  };
  const auto in_parent = [] {
    if (owns_paused) paused->unlock();
    state_mutex.unlock();
    restore_thread_in_parent();
  };
  const auto in_child = [] {
    // Also if another thread had it, since the child has no such thread.
    if (paused != nullptr) paused->unlock();
    note_threads_in_child();
    sim::PinTable::forget_all();
    if (Simulator* const parents = current_.exchange(nullptr)) {
      parents->arena_.make_private();
      inherited = parents;
    }
    ProgramTraps::after_fork_in_child();
    state_mutex.unlock();
  };
  pthread_atfork(before, in_parent, in_child);
}

void Simulator::before_sudden_end() {
  Simulator* const simulator = current();
  if (simulator != nullptr && !in_borrowed_memory()) simulator->threaded_.await_catching_up();
  say_last_words();
}

void Simulator::stop_at_exit() {
  Simulator& simulator = *current();
  bool stopped = false;
  // The program must not end under a report whose symbols are still being read.
  do {
    stopped = simulator.threaded_.stop([](Simulator& self) { self.machine_.leave(); });
  } while (!stopped && simulator.reporting_.has_been_busy());
  if (stopped) {
    simulator.refusals_.release_all();
    if (const std::string summary = simulator.reporter().summary(); !summary.empty()) {
      print_error(summary);
    }
    simulator.coverage_.print();
  }
  say_last_words();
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

Status Simulator::begin_manual(uint64_t seed, const std::optional<Fuzzing::Options>& fuzzing) {
  const std::lock_guard lock(state_mutex);
  if (manual_) return Error{EALREADY, "manual mode has already begun"};
  auto world = std::make_shared<ManualWorld>(*this, seed, fuzzing);
  if (fuzzing) HCASIM_CHECK(world->fuzzing()->start());
  manual_ = std::move(world);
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

bool Simulator::free_ring(void* memory) noexcept try {
  const ReentrancyGuard reentrancy_guard;
  const std::lock_guard lock(state_mutex);
  return arena_.free(memory);
} catch (const std::bad_alloc&) {
  // The memory is given back, and only its address is lost.
  return true;
}

bool Simulator::has_ring_at(uint64_t address, size_t size) {
  const std::lock_guard lock(state_mutex);
  return arena_.holds(address, size);
}

sim::QueueMemory Simulator::unprotected_record(uint64_t address) {
  const std::lock_guard lock(state_mutex);
  return arena_.unprotected(address);
}

std::optional<sim::RingArena::RecordPage> Simulator::find_record_page(const std::byte* page) {
  const std::lock_guard lock(state_mutex);
  return arena_.find_record_page(page);
}

}  // namespace hcasim::abi
