#pragma once

#include <deque>

#include "sim/adapter.hpp"
#include "sim/check/reporter.hpp"
#include "sim/clock/core_clock.hpp"
#include "sim/memory/keys.hpp"
#include "sim/queue/uar.hpp"
#include "sim/scheduler.hpp"
#include "sim/transport/multicast.hpp"
#include "sim/transport/network.hpp"
#include "sim/transport/task.hpp"
#include "sim/transport/xrc_relay.hpp"

namespace hcasim::sim {

class Cq;
class Qp;
class Srq;

/// A protection domain is a number, and nothing more.
struct ProtectionDomain {
  Number<ProtectionDomain> number;
};

/// The adapters of one process. The engine has no thread, lock or clock of its own: whoever holds
/// it calls `step` and `tick` to do what is due.
class Engine {
 public:
  Engine(Fabric& fabric, const TimeSource& time, Reporter& reporter);
  Engine(const Engine&) = delete;
  Engine& operator=(const Engine&) = delete;

  Adapter& add_adapter(const AdapterIdentity& identity);

  /// Serves doorbells and packets, a bounded amount. Returns whether there was any work. When idle
  /// it reads the UAR pages and the fabric, and nothing else.
  bool step();
  /// Serves what comes with time: timers, clock pages, and the records of QPs in error.
  bool tick();

  // The parts of the device. Its queues are owned by whoever created them, and end first.
  Fabric& fabric;
  const TimeSource& time;
  Reporter& reporter;
  Scheduler scheduler;
  Network network{*this};
  Multicast multicast{*this};
  KeyTable keys{fabric};
  NumberTable<ProtectionDomain> pds{fabric};
  NumberTable<Cq> cqs{fabric};
  NumberTable<Qp> qps{fabric};
  NumberTable<Srq> srqs{fabric};
  /// Those that have a queue.
  List<Uar> uars;
  List<CoreClock> clocks;
  TaskList spare_tasks;
  std::deque<Adapter> adapters;
  /// Last, since it owns QPs.
  XrcRelay xrc_relay{*this};
};

}  // namespace hcasim::sim
