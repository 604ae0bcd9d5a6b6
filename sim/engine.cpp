#include "sim/engine.hpp"

#include "sim/mlx4/format.hpp"
#include "sim/mlx5/format.hpp"
#include "sim/queue/qp.hpp"

namespace hcasim::sim {
namespace {

constexpr size_t kRecordsPerStep = 32;

const Format& format_of(Family family) {
  static constexpr Mlx4Format kMlx4;
  static constexpr Mlx5Format kMlx5;
  if (family == Family::Mlx4) return kMlx4;
  return kMlx5;
}

}  // namespace

Engine::Engine(Fabric& its_fabric, const TimeSource& its_time, Reporter& its_reporter)
    : fabric(its_fabric), time(its_time), reporter(its_reporter) {}

Adapter& Engine::add_adapter(const AdapterIdentity& identity) {
  adapters.push_back({*this, identity, format_of(identity.profile->family)});
  return adapters.back();
}

Adapter* Engine::adapter_at(uint16_t lid) {
  for (Adapter& adapter : adapters) {
    if (adapter.identity.lid == lid) return &adapter;
  }
  return nullptr;
}

void Engine::notice_doorbells() {
  for (Uar& uar : uars) {
    uar.poll();
    while (uar.sweep()) {
    }
  }
}

bool Engine::step() {
  bool worked = false;
  for (Uar& uar : uars) worked |= uar.poll();
  if (!wire.is_full()) worked |= fabric.receive(network, kRecordsPerStep) > 0;
  worked |= scheduler.run_ready();
  for (Uar& uar : uars) worked |= uar.sweep();
  worked |= scheduler.run_often_retried();
  fabric.flush();
  return worked;
}

bool Engine::tick(size_t queues) {
  const Nanos now = time.now();
  for (CoreClock& clock : clocks) clock.refresh(now);
  patrol(now, queues);
  const bool flushed = scheduler.run_rarely_retried(queues);
  return scheduler.run_timers(now) || flushed;
}

void Engine::patrol(Nanos now, size_t queues) {
  if (now < next_patrol_) return;
  for (; queues > 0; --queues) {
    Qp* const qp = qps.next(patrol_cursor_);
    if (qp == nullptr) {
      patrol_cursor_ = 0;
      next_patrol_ = now + kPatrolPeriod;
      return;
    }
    qp->requester().on_patrol();
  }
}

}  // namespace hcasim::sim
