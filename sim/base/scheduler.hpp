#pragma once

#include <boost/intrusive/set.hpp>

#include "sim/base/hook.hpp"
#include "sim/base/time_source.hpp"

namespace hcasim::sim {

struct ReadyTag;
struct PolledTag;
using TimerHook =
    boost::intrusive::set_base_hook<boost::intrusive::link_mode<boost::intrusive::auto_unlink>>;

/// Something that takes turns, or waits for a timer.
class Job : public ListHook<ReadyTag>, public ListHook<PolledTag>, public TimerHook {
 public:
  /// Does a bounded amount of work, and returns whether there was any.
  virtual bool run() { return false; }
  virtual void on_timer() {}

  bool has_timer() const { return TimerHook::is_linked(); }
  void cancel_timer() { TimerHook::unlink(); }

 protected:
  ~Job() = default;

 private:
  friend class Scheduler;
  Nanos deadline_{};
};

/// Decides whose turn it is. Every request is for one turn.
class Scheduler {
 public:
  explicit Scheduler(const TimeSource& time) : time_(time) {}

  Nanos now() const { return time_.now(); }

  void run_soon(Job& job);
  /// For a job that waits for room on a link.
  void retry_often(Job& job);
  /// For a job that waits for the program to write a record, of which nothing tells us.
  void retry_rarely(Job& job);
  /// Replaces the job's timer.
  void start_timer(Job& job, Nanos deadline);
  /// The same for a job that has long been trying in vain, and may do so for ever. Such timers
  /// never hold up the others, and run in the order of their deadlines, `spacing` apart on average.
  void start_patient_timer(Job& job, Nanos deadline);
  /// Until then they are like any other.
  void space_patient_timers(Nanos spacing) { spacing_ = spacing; }

  /// Each returns whether any job had work.
  bool run_ready() { return !ready_.empty() && take_ready_turns(); }
  bool run_often_retried() { return !often_.empty() && take_retried_turns(); }
  bool run_rarely_retried(size_t limit);
  bool run_timers(Nanos now, size_t limit);

  /// Forgets every request.
  void clear();

  /// Whether all that is left waits for the program to write a record.
  bool only_polls() const { return ready_.empty() && timers_.empty() && patient_timers_.empty(); }
  bool is_idle() const { return only_polls() && rarely_.empty(); }
  /// Whether a job waits for something of which nothing tells us.
  bool has_retries() const { return !often_.empty() || !rarely_.empty(); }
  bool has_ready() const { return !ready_.empty(); }
  /// Nanos::max() if there is none.
  Nanos next_deadline() const;

 private:
  struct EarlierDeadline {
    bool operator()(const Job& a, const Job& b) const { return a.deadline_ < b.deadline_; }
  };

  using Timers = boost::intrusive::multiset<Job, boost::intrusive::base_hook<TimerHook>,
                                            boost::intrusive::compare<EarlierDeadline>,
                                            boost::intrusive::constant_time_size<false>>;

  static Nanos first_of(const Timers& timers) {
    return timers.empty() ? Nanos::max() : timers.begin()->deadline_;
  }
  static void start(Timers& timers, Job& job, Nanos deadline);
  static void run_first(Timers& timers);
  Nanos next_patient_deadline() const;
  bool take_ready_turns();
  bool take_retried_turns();

  const TimeSource& time_;
  List<Job, ReadyTag> ready_;
  List<Job, PolledTag> often_;
  List<Job, PolledTag> rarely_;
  Timers timers_;
  Timers patient_timers_;
  Nanos spacing_{};
  /// The patient timers that have run have used up the time until then.
  Nanos spaced_until_{};
};

}  // namespace hcasim::sim
