#pragma once

#include "sim/base/dice.hpp"
#include "sim/base/scheduler.hpp"
#include "sim/check/reporter.hpp"
#include "sim/memory/keys.hpp"
#include "sim/net/pacing.hpp"
#include "sim/queue/check_budget.hpp"
#include "sim/queue/hooks.hpp"
#include "sim/queue/lateness.hpp"
#include "sim/queue/overdue.hpp"
#include "sim/queue/record_traps.hpp"
#include "sim/queue/send_wqe.hpp"
#include "sim/queue/status_slot.hpp"
#include "sim/queue/uar_poller.hpp"

namespace hcasim::sim {

class Srq;

/// The queues that this process has on one adapter: how they are found, and what they share. Each
/// queue is owned by whoever created it, and ends before its set.
struct QueueSet {
  const AdapterIdentity& identity;
  const Format& format;
  KeyTable& keys;
  Scheduler& scheduler;
  UarPoller& poller;
  Pacing& pacing;
  Reporter& reporter;
  CheckBudget& budget;
  Lateness& lateness;
  RecordTraps& record_traps;
  std::optional<Dice>& oddity;

  NumberTable<WorkQueues> work_queues;
  NumberTable<Cq> cqs;
  NumberTable<Srq> srqs;
  /// Those that have a queue.
  List<Uar> uars;
  /// Those that have yet to judge a thread's last write.
  List<DoorbellAudit> watched_audits;

  /// The observers and the board are set before the first queue is made.
  std::vector<QueueObserver*> observers;
  /// Either may be null.
  StatusBoard* board = nullptr;
  QueueFaults* faults = nullptr;

  /// A requester that has been answered. It retires in its turn, or at the next arrival.
  List<Overdue> answered;
  /// Completed ones, for any send queue to use again.
  SendWqes spare_wqes;
  /// Where an audit reads a WQE again.
  SendWqe scratch_wqe;
  /// Grows whenever a WQE gets nearer to its completion.
  uint64_t progress = 0;
  uint64_t cqes_written = 0;

  Family family() const { return identity.profile->family; }
  /// Whether an odd device takes a choice that is open to it, as it does once in so many times.
  bool is_odd_once_in(uint32_t times) const { return oddity && oddity->one_in(times); }

  template <class Event, class... Arguments>
  void tell(Event event, const Arguments&... arguments) const {
    for (QueueObserver* const observer : observers) (observer->*event)(arguments...);
  }
};

}  // namespace hcasim::sim
