#pragma once

#include "sim/base/pace.hpp"
#include "sim/queue/uar.hpp"

namespace hcasim::sim {

/// Decides how often each UAR of a process is read, so that idle ones do not slow the others down.
///
/// A *busy* UAR is read in every step. Where there are many, one that has not been rung for a while
/// *rests*, and a patrol reads the resting ones in turn, for a small share of the time. One that
/// rests and is trapped is *sealed*: only a store from outside the process could go unannounced, so
/// it is read more rarely still. Without patrols, as in simulated time, all stay busy.
class UarPoller {
 public:
  /// With no more than these, all stay busy.
  static constexpr size_t kFewUars = 8;
  static constexpr std::chrono::milliseconds kTimeToRest{1};
  static constexpr std::chrono::microseconds kTimePerLook{2};
  static constexpr std::chrono::microseconds kTimePerSealedLook{500};

  void add(Uar& uar);
  void remove(Uar& uar);
  /// Makes it busy, if it has been added.
  void stir(Uar& uar);
  void stir_all();
  size_t resting() const { return resting_count_; }

  /// Each returns whether there was anything to do.
  bool poll() {
    bool rung = false;
    for (Uar& uar : busy_) rung |= uar.poll();
    return rung;
  }
  bool sweep(Uar::Sweep kind) {
    bool swept = false;
    for (Uar& uar : busy_) swept |= uar.owes_sweep() && uar.sweep(kind);
    return swept;
  }
  /// All but the sealed ones.
  bool poll_all();
  bool patrol(Nanos now);
  /// A thread has just rung, but does not say where.
  bool search(const TimeSource& time) { return resting_count_ > 0 && (poll() || seek(time.now())); }

  /// Whether all announce their doorbells.
  bool are_all_trapped() const;
  /// For an idle device. Traps a few more, some of them even outside the budget.
  void trap_more(Nanos now);

 private:
  using Uars = List<Uar, UarPoller>;

  using Activity = Uar::Activity;

  void move(Uar& uar, Activity to);
  bool poll_if_written(Uar& uar);
  bool seek(Nanos now);
  /// At that many of the resting ones. Returns whether any had been rung.
  bool look(size_t count);
  void rest_idle();

  Uars busy_;
  Uars resting_;
  Uars sealed_;
  size_t count_ = 0;
  size_t resting_count_ = 0;
  Pace looks_{kTimePerLook};
  Pace sealed_looks_{kTimePerSealedLook};
  /// A program that has rung one resting UAR may be going round them all.
  size_t eager_looks_ = 0;
  Nanos next_rest_{};
  Nanos next_full_search_{};
  Nanos next_trapping_{};
  Nanos next_forced_trap_{};
};

}  // namespace hcasim::sim
