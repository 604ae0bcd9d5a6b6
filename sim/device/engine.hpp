#pragma once

#include <deque>

#include "sim/device/adapter.hpp"
#include "sim/device/faults.hpp"
#include "sim/observe/coverage.hpp"
#include "sim/queue/core_clock.hpp"

namespace hcasim::sim {

class Tracer;

/// The adapters of one process: it builds their parts, owns them and steps them. It has no thread,
/// lock or clock of its own: whoever holds it calls `step` and `tick` to do what is due.
class Engine {
 public:
  static constexpr size_t kTurnsPerTick = 16;
  static constexpr size_t kAllTurns = SIZE_MAX;

  Engine(Fabric& fabric, const TimeSource& time, Reporter& reporter);
  Engine(const Engine&) = delete;
  Engine& operator=(const Engine&) = delete;

  Adapter& add_adapter(const AdapterIdentity& identity);
  /// Null if that port is not of this process.
  Adapter* adapter_at(uint16_t lid);
  /// The first that has `address`, or null. Every host has the loopback addresses.
  Adapter* adapter_with(const Gid& address);
  /// After the adapters have been added, and before the first queue is made.
  void attach(Tracer& tracer);
  /// Likewise. Each adapter tells of a situation once.
  void cover(const std::function<void(Family, Situation)>& on_new);
  /// Likewise. Lets it visit stopped processes, and be visited.
  void expose(Exposure& exposure);
  /// May be null.
  Tracer* tracer() const { return tracer_; }

  /// Serves doorbells and packets, a bounded amount. Returns whether there was any work. When idle
  /// it reads the busy UARs and the fabric, and nothing else.
  bool step() { return step(Uar::Sweep::Whole); }
  /// Serves what comes with time: timers, clock pages, the records of queues in error, and the
  /// watchdogs. Each kind takes about `turns` turns at most, and with kAllTurns all that are due.
  bool tick(size_t turns = kTurnsPerTick);
  /// For an engine whose time passes while it works. From now on, idle UARs and crowds of retries
  /// get a small share of that time, however many they are.
  void share_time();
  /// Each takes note of doorbells, and does nothing about them yet: of those whose values are in
  /// the registers, or also of those that were overwritten.
  bool poll_doorbells() { return uars.poll_all(); }
  void notice_doorbells();
  /// Serves what the program has rung at the busy UARs, however late the device meant to be, in at
  /// most `steps`.
  void catch_up(int steps);
  /// That thread ends the process.
  void note_exit(pid_t thread);
  /// Judges now the doorbells that only time would show to be missing or wrong.
  void conclude();
  /// Traps every store to a register or a record, or none. No thread may be ringing.
  void trap_all(bool traps);
  /// Whether a step could do anything, now or later. Asking changes nothing.
  bool has_work() const;
  /// Whether a watchdog is counting down to a report, and so needs a step in each of its periods.
  bool has_suspects() const;
  /// Whether every WQE that was rung has completed, and no timer runs.
  bool is_at_rest();
  /// Its time is for the caller to bring back.
  void mark(Snapshot& snapshot);
  /// Grows whenever a packet is acknowledged or a WQE completes.
  uint64_t progress() const;
  /// Grows whenever it writes a CQE or data.
  uint64_t writes() const;

  Fabric& fabric;
  const TimeSource& time;
  Reporter& reporter;
  Scheduler scheduler{time};
  UarPoller uars;
  Pacing pacing;
  Checks checks{time};
  Network network{fabric, scheduler, pacing};
  std::deque<Adapter> adapters;
  Faults faults{adapters, network, scheduler};
  List<CoreClock> clocks;
  /// For the clocks of contexts that are opened from now on.
  ClockSkew clock_skew;
  Nanos skewed_since{};

 private:
  bool step(Uar::Sweep sweep);
  void refresh_clocks(Nanos now, size_t count);
  template <class Visit>
  void for_each_send_queue(Visit visit);

  bool shares_time_ = false;
  Pace clock_refreshes_{std::chrono::microseconds(4)};
  Tracer* tracer_ = nullptr;
  std::deque<Coverage> coverages_;
  std::optional<Visits> visits_;
};

}  // namespace hcasim::sim
