#include "abi/runtime/manual_world.hpp"

namespace hcasim::abi {
namespace {

constexpr int kStepsWithoutProgress = 100'000;
/// Far from where a count of nanoseconds overflows.
constexpr Nanos kEndOfTime = std::chrono::years(100);

}  // namespace

ManualWorld::ManualWorld(Simulator& simulator, uint64_t seed)
    : runtime_(simulator, Runtime::Mode::Manual, fabric_, time_) {
  runtime_.engine().pacing.set_timing({});
  runtime_.engine().faults.seed(seed);
}

bool ManualWorld::work() {
  const bool ticked = runtime_.tick(SIZE_MAX);
  return runtime_.engine().step() || ticked;
}

bool ManualWorld::work_or_wait() {
  if (work()) return true;
  const Nanos next = runtime_.engine().scheduler.next_deadline();
  if (next == Nanos::max()) return false;
  time_.advance_to(next);
  work();
  return true;
}

bool ManualWorld::step() {
  const Runtime::Session session(runtime_);
  return work_or_wait();
}

Status ManualWorld::run_until_idle() {
  const Runtime::Session session(runtime_);
  const uint64_t& progress = runtime_.engine().progress;
  for (int stuck = 0; stuck < kStepsWithoutProgress;) {
    const uint64_t before = progress;
    if (!work_or_wait()) return {};
    stuck = progress == before ? stuck + 1 : 0;
  }
  return Error{ETIMEDOUT, "the device is still busy, but nothing is acknowledged or completes"};
}

Status ManualWorld::advance(Nanos span) {
  const Runtime::Session session(runtime_);
  if (span < Nanos{} || span > kEndOfTime - time_.now()) {
    return Error{ERANGE, "simulated time ends after 100 years"};
  }
  const Nanos end = time_.now() + span;
  // The patrol has no timer. After this many of its rounds with no work it has seen all there is.
  constexpr int kQuietRounds = 32;
  for (int quiet = 0;; ++quiet) {
    while (work()) quiet = 0;
    if (time_.now() == end) return {};
    Nanos next = std::min(end, runtime_.engine().scheduler.next_deadline());
    if (quiet < kQuietRounds) next = std::min(next, time_.now() + sim::Engine::kPatrolPeriod);
    time_.advance_to(next);
  }
}

}  // namespace hcasim::abi
