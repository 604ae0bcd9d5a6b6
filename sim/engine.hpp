#pragma once

#include <deque>
#include <memory>

#include "sim/adapter.hpp"
#include "sim/channels.hpp"
#include "sim/check/reporter.hpp"
#include "sim/clock/core_clock.hpp"
#include "sim/faults/faults.hpp"
#include "sim/faults/pacing.hpp"
#include "sim/memory/keys.hpp"
#include "sim/observe/observer.hpp"
#include "sim/queue/uar.hpp"
#include "sim/scheduler.hpp"
#include "sim/transport/multicast.hpp"
#include "sim/transport/network.hpp"
#include "sim/transport/task.hpp"
#include "sim/transport/wire.hpp"
#include "sim/transport/xrc_relay.hpp"

namespace hcasim::sim {

class Cq;
class Qp;
class Srq;
class StatusBoard;

/// A protection domain is a number, and nothing more.
struct ProtectionDomain {
  Number<ProtectionDomain> number;
};

/// The adapters of one process. The engine has no thread, lock or clock of its own: whoever holds
/// it calls `step` and `tick` to do what is due.
class Engine {
 public:
  static constexpr size_t kQueuesPerTick = 16;
  static constexpr std::chrono::milliseconds kPatrolPeriod{50};
  Engine(Fabric& fabric, const TimeSource& time, Reporter& reporter);
  Engine(const Engine&) = delete;
  Engine& operator=(const Engine&) = delete;

  Adapter& add_adapter(const AdapterIdentity& identity);
  /// Null if that port is not of this process.
  Adapter* adapter_at(uint16_t lid);

  /// Serves doorbells and packets, a bounded amount. Returns whether there was any work. When idle
  /// it reads the UAR pages and the fabric, and nothing else.
  bool step();
  /// Serves what comes with time: timers, clock pages, the records of QPs in error, and a slow
  /// patrol for missing doorbells. It looks at no more than `queues` QPs for each of the last two.
  bool tick(size_t queues = kQueuesPerTick);
  /// Takes note of all doorbells, and does nothing about them yet.
  void notice_doorbells();

  // The parts of the device. Its queues are owned by whoever created them, and end first.
  Fabric& fabric;
  const TimeSource& time;
  Reporter& reporter;
  /// Any may be null. They are set before the first queue is made.
  Observer* observer = nullptr;
  StatusBoard* board = nullptr;
  std::unique_ptr<Capture> capture;
  Scheduler scheduler;
  Pacing pacing;
  Faults faults{*this};
  Network network{*this};
  Wire wire{*this};
  Multicast multicast{*this};
  KeyTable keys{fabric};
  NumberTable<ProtectionDomain> pds{fabric};
  NumberTable<Cq> cqs{fabric};
  NumberTable<Qp> qps{fabric};
  NumberTable<Srq> srqs{fabric};
  /// Those that have a queue.
  List<Uar> uars;
  List<CoreClock> clocks;
  /// For the clocks of contexts that are opened from now on.
  ClockSkew clock_skew;
  Nanos skewed_since{};
  /// Completed tasks, for any requester to use again.
  TaskList spare_tasks;
  /// Where SendAudit reads a WQE again.
  Task scratch_task;
  /// Grows whenever a packet is acknowledged or a WQE completes.
  uint64_t progress = 0;
  /// Grows whenever a QP or a port is changed, or a QP ends.
  uint64_t revision = 1;
  /// The number of the newest DC connection.
  uint32_t dc_connections = 0;
  std::deque<Adapter> adapters;
  Channels channels{*this};
  /// Last, since it owns QPs.
  XrcRelay xrc_relay{*this};

 private:
  void patrol(Nanos now, size_t queues);

  Nanos next_patrol_{};
  uint32_t patrol_cursor_ = 0;
};

}  // namespace hcasim::sim
