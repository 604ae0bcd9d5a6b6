#include "sim/device/engine.hpp"

#include <algorithm>

#include "sim/observe/tracer.hpp"

namespace hcasim::sim {
namespace {

constexpr size_t kRecordsPerStep = 32;
/// Several times what a retry costs.
constexpr Nanos kBetweenLongRetries = std::chrono::microseconds(8);

}  // namespace

Engine::Engine(Fabric& its_fabric, const TimeSource& its_time, Reporter& its_reporter)
    : fabric(its_fabric), time(its_time), reporter(its_reporter) {}

Adapter& Engine::add_adapter(const AdapterIdentity& identity) {
  Adapter* const first = identity.is_first_port() ? nullptr : adapter_at(identity.sibling_lid);
  return adapters.emplace_back(identity, network, scheduler, uars, pacing, reporter, checks, first);
}

Adapter* Engine::adapter_at(uint16_t lid) {
  for (Adapter& adapter : adapters) {
    if (adapter.identity.lid == lid) return &adapter;
  }
  return nullptr;
}

Adapter* Engine::adapter_with(const Gid& address) {
  for (Adapter& adapter : adapters) {
    if (adapter.identity.has_address(address)) return &adapter;
  }
  if (network.wire != nullptr && network.wire->uplink().reaches(address)) return nullptr;
  return is_loopback(address) && !adapters.empty() ? &adapters.front() : nullptr;
}

void Engine::attach(Tracer& tracer) {
  tracer_ = &tracer;
  for (Adapter& adapter : adapters) {
    adapter.queues.observers.push_back(&tracer);
    adapter.transport.observer = &tracer;
    adapter.vport.observer = &tracer;
  }
}

void Engine::expose(Exposure& exposure) {
  visits_.emplace(exposure, network, scheduler, checks.writes);
  for (Adapter& adapter : adapters) {
    adapter.transport.visits = &*visits_;
    adapter.keys.expose(exposure, adapter.identity.lid);
  }
}

void Engine::cover(const std::function<void(Family, Situation)>& on_new) {
  for (Adapter& adapter : adapters) {
    const auto tell = std::bind_front(on_new, adapter.profile().family);
    adapter.queues.observers.push_back(&coverages_.emplace_back(tell));
  }
}

void Engine::share_time() {
  shares_time_ = true;
  scheduler.space_patient_timers(kBetweenLongRetries);
}

void Engine::notice_doorbells() {
  poll_doorbells();
  while (uars.sweep(Uar::Sweep::Whole)) {
  }
}

bool Engine::step(Uar::Sweep sweep) {
  bool worked = uars.poll();
  if (visits_) visits_->follow();
  const size_t records = network.receive(kRecordsPerStep);
  worked |= records > 0;
  worked |= scheduler.run_ready();
  if (visits_ && records < kRecordsPerStep && network.impairment.is_empty() && !network.is_paused())
    visits_->note_empty_links();
  worked |= uars.sweep(sweep);
  worked |= scheduler.run_often_retried();
  fabric.flush();
  return worked;
}

void Engine::catch_up(int steps) {
  uars.poll();
  checks.lateness.hurry();
  network.impairment.hurry();
  while (steps-- > 0 && step(Uar::Sweep::BeforeCommand)) {
  }
  checks.lateness.relax();
}

template <class Visit>
void Engine::for_each_send_queue(Visit visit) {
  for (Adapter& adapter : adapters) {
    for (uint32_t cursor = 0; WorkQueues* const each = adapter.queues.work_queues.next(cursor);) {
      visit(each->send_queue());
    }
  }
}

void Engine::note_exit(pid_t thread) {
  for_each_send_queue([](SendQueue& queue) { queue.audit().records().end(); });
  for (Adapter& adapter : adapters) {
    for (Uar& uar : adapter.queues.uars) {
      if (uar.audit() != nullptr) uar.audit()->on_exit(thread);
    }
  }
}

void Engine::conclude() {
  for_each_send_queue([](SendQueue& queue) { queue.audit().end(); });
}

void Engine::trap_all(bool traps) {
  checks.budget.set_level(traps ? CheckLevel::All : CheckLevel::Free);
  traps ? checks.record_traps.arm_all() : checks.record_traps.lift_all();
  for (Adapter& adapter : adapters) {
    for (Uar& uar : adapter.queues.uars) {
      if (traps) uar.trap(/*is_at_rest=*/true);
      if (!traps && uar.audit() != nullptr) uar.audit()->lift();
    }
  }
}

bool Engine::has_work() const {
  return !scheduler.is_idle() || std::ranges::any_of(adapters, [](const Adapter& adapter) {
    return !std::ranges::all_of(adapter.queues.uars, &Uar::is_quiet);
  });
}

bool Engine::has_suspects() const {
  return std::ranges::any_of(adapters, [](const Adapter& adapter) {
    return adapter.watchdog.has_suspects(adapter.queues);
  });
}

bool Engine::is_at_rest() {
  bool is_done = scheduler.only_polls();
  for_each_send_queue([&](const SendQueue& queue) { is_done &= queue.is_empty(); });
  return is_done;
}

void Engine::mark(Snapshot& snapshot) {
  snapshot.on_restore([this] {
    checks.undo.undo();
    scheduler.clear();
    network.impairment.clear();
    for (Adapter& adapter : adapters) adapter.vport.bridge.forget_all();
  });
  snapshot.keep(pacing);
  faults.mark(snapshot);
  for (CoreClock& clock : clocks) clock.mark(snapshot);
  for (Adapter& adapter : adapters) adapter.mark(snapshot);
}

void Engine::refresh_clocks(Nanos now, size_t count) {
  if (clocks.empty()) return;
  for (const CoreClock* const last = &clocks.back(); count > 0; --count) {
    CoreClock& clock = rotate(clocks);
    clock.refresh(now);
    if (&clock == last) break;
  }
}

bool Engine::tick(size_t turns) {
  const Nanos now = time.now();
  checks.budget.refill(now);
  refresh_clocks(now, shares_time_ ? clock_refreshes_.take(now, kAllTurns) : kAllTurns);
  bool worked = shares_time_ && uars.patrol(now);
  for (Adapter& adapter : adapters) adapter.watchdog.tick(adapter.queues, now, turns);
  worked |= scheduler.run_rarely_retried(turns);
  return scheduler.run_timers(now, shares_time_ ? turns : kAllTurns) || worked;
}

uint64_t Engine::writes() const {
  uint64_t sum = checks.writes.count();
  for (const Adapter& adapter : adapters) sum += adapter.queues.cqes_written;
  return sum;
}

uint64_t Engine::progress() const {
  uint64_t sum = 0;
  for (const Adapter& adapter : adapters) sum += adapter.queues.progress;
  return sum;
}

}  // namespace hcasim::sim
