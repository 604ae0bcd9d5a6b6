#include "abi/runtime/manual_world.hpp"

namespace hcasim::abi {
namespace {

constexpr int kStepsWithoutProgress = 100'000;
/// More than all the retries of a lost packet take.
constexpr int kFewStepsWithoutProgress = 128;
/// Far from where a count of nanoseconds overflows.
constexpr Nanos kEndOfTime = std::chrono::years(100);

}  // namespace

ManualWorld::ManualWorld(Simulator& simulator, uint64_t seed,
                         const std::optional<Fuzzing::Options>& fuzzing)
    : runtime_(simulator, Runtime::Mode::Manual, fabric_, time_) {
  runtime_.engine().faults.seed(seed);
  if (fuzzing) {
    fuzzing_.emplace(*this, *fuzzing);
  } else {
    runtime_.engine().pacing.set_timing({});
  }
}

bool ManualWorld::work() {
  const bool ticked = runtime_.tick(sim::Engine::kAllTurns);
  return runtime_.engine().step() || ticked;
}

bool ManualWorld::work_or_wait() {
  if (fuzzing_) fuzzing_->before_step();
  if (work()) return true;
  const Nanos next = runtime_.engine().scheduler.next_deadline();
  if (next == Nanos::max()) return false;
  time_.advance_to(next);
  work();
  return true;
}

bool ManualWorld::step() {
  Runtime::Session session(runtime_, std::defer_lock);
  if (!fuzzing_) {
    session.begin();
  } else {
    // The rest of `begin` can wait for the end of the input.
    runtime_.engine().notice_doorbells();
    fuzzing_->count_call();
  }
  return work_or_wait();
}

template <class IsDone>
std::optional<bool> ManualWorld::run_until(IsDone is_done, int patience) {
  const sim::Engine& engine = runtime_.engine();
  for (int stuck = 0; stuck < patience;) {
    const uint64_t before = engine.progress();
    if (!work_or_wait()) return false;
    if (is_done()) return true;
    stuck = engine.progress() == before ? stuck + 1 : 0;
  }
  return std::nullopt;
}

Status ManualWorld::run_until_idle() {
  const Runtime::Session session(runtime_);
  if (fuzzing_) fuzzing_->count_call();
  if (run_until([] { return false; }, kStepsWithoutProgress).has_value()) return {};
  return Error{ETIMEDOUT, "the device is still busy, but nothing is acknowledged or completes"};
}

void ManualWorld::drain() {
  run_until([] { return false; }, kFewStepsWithoutProgress);
}

bool ManualWorld::run_until_seen() {
  const sim::Engine& engine = runtime_.engine();
  const uint64_t before = engine.writes();
  return run_until([&] { return engine.writes() != before; }, kFewStepsWithoutProgress)
      .value_or(false);
}

void ManualWorld::skip_to(Nanos time) {
  time_.advance_to(time);
  runtime_.tick(sim::Engine::kAllTurns);
}

void ManualWorld::mark_time(sim::Snapshot& snapshot) {
  snapshot.on_restore([this, now = time_.now()] { time_.go_back_to(now); });
}

Status ManualWorld::advance(Nanos span) {
  const Runtime::Session session(runtime_);
  if (span < Nanos{} || span > kEndOfTime - time_.now()) {
    return Error{ERANGE, "simulated time ends after 100 years"};
  }
  const Nanos end = time_.now() + span;
  // The periodic scan of the queues has no timer. After this many idle rounds it has seen them all.
  constexpr int kQuietRounds = 32;
  for (int quiet = 0;; ++quiet) {
    while (work()) quiet = 0;
    if (time_.now() == end) return {};
    Nanos next = std::min(end, runtime_.engine().scheduler.next_deadline());
    if (quiet < kQuietRounds) next = std::min(next, time_.now() + sim::Watchdog::kPeriod);
    time_.advance_to(next);
  }
}

}  // namespace hcasim::abi
