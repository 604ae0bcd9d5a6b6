#include "sim/base/scheduler.hpp"

#include <algorithm>

namespace hcasim::sim {
namespace {

/// How many patient timers may run at once after a pause.
constexpr int kPatientBurst = 16;

/// Runs up to `limit` jobs, none of them twice.
template <class Jobs>
bool run_some(Jobs& jobs, size_t limit) {
  if (jobs.empty()) return false;
  Jobs turn;
  turn.swap(jobs);
  bool worked = false;
  for (; limit > 0 && !turn.empty(); --limit) {
    Job& job = turn.front();
    turn.pop_front();
    worked |= job.run();
  }
  jobs.splice(jobs.begin(), turn);
  return worked;
}

}  // namespace

void Scheduler::run_soon(Job& job) {
  if (!job.ListHook<ReadyTag>::is_linked()) ready_.push_back(job);
}

void Scheduler::retry_often(Job& job) {
  if (!job.ListHook<PolledTag>::is_linked()) often_.push_back(job);
}

void Scheduler::retry_rarely(Job& job) {
  if (!job.ListHook<PolledTag>::is_linked()) rarely_.push_back(job);
}

void Scheduler::start(Timers& timers, Job& job, Nanos deadline) {
  job.cancel_timer();
  job.deadline_ = deadline;
  timers.insert(job);
}

void Scheduler::start_timer(Job& job, Nanos deadline) { start(timers_, job, deadline); }

void Scheduler::start_patient_timer(Job& job, Nanos deadline) {
  start(spacing_ > Nanos{} ? patient_timers_ : timers_, job, deadline);
}

bool Scheduler::take_ready_turns() { return run_some(ready_, 32) || !ready_.empty(); }

bool Scheduler::take_retried_turns() { return run_some(often_, 8); }

bool Scheduler::run_rarely_retried(size_t limit) { return run_some(rarely_, limit); }

void Scheduler::run_first(Timers& timers) {
  Job& job = *timers.begin();
  job.cancel_timer();
  job.on_timer();
}

bool Scheduler::run_timers(Nanos now, size_t limit) {
  if (next_deadline() > now) return false;
  for (; limit > 0 && first_of(timers_) <= now; --limit) run_first(timers_);
  while (next_patient_deadline() <= now) {
    spaced_until_ = std::max(spaced_until_, now - (kPatientBurst - 1) * spacing_) + spacing_;
    run_first(patient_timers_);
  }
  return true;
}

void Scheduler::clear() {
  ready_.clear();
  often_.clear();
  rarely_.clear();
  timers_.clear();
  patient_timers_.clear();
}

Nanos Scheduler::next_patient_deadline() const {
  return std::max(first_of(patient_timers_), spaced_until_);
}

Nanos Scheduler::next_deadline() const {
  return std::min(first_of(timers_), next_patient_deadline());
}

}  // namespace hcasim::sim
