#include "sim/engine.hpp"

#include "sim/mlx4/format.hpp"
#include "sim/mlx5/format.hpp"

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

bool Engine::step() {
  bool worked = false;
  for (Uar& uar : uars) worked |= uar.poll();
  worked |= fabric.receive(network, kRecordsPerStep) > 0;
  worked |= scheduler.run_ready();
  for (Uar& uar : uars) worked |= uar.sweep();
  worked |= scheduler.run_often_retried();
  fabric.flush();
  return worked;
}

bool Engine::tick() {
  const Nanos now = time.now();
  for (CoreClock& clock : clocks) clock.refresh(now);
  const bool flushed = scheduler.run_rarely_retried();
  return scheduler.run_timers(now) || flushed;
}

}  // namespace hcasim::sim
