#pragma once

#include <map>
#include <memory>
#include <vector>

#include "sim/base/hook.hpp"
#include "sim/host/store_trap.hpp"
#include "sim/queue/lateness.hpp"
#include "sim/queue/register_write.hpp"

namespace hcasim::sim {

class Uar;
struct QueueSet;

/// Takes the stores to a UAR's pages one by one, while the budget allows. It rings for each
/// doorbell exactly the queue that hardware would, and checks the doorbell and its BlueFlame copy.
class DoorbellAudit final : public ListHook<DoorbellAudit>, StoreListener {
 public:
  DoorbellAudit(Uar& uar, QueueSet& set);

  bool is_armed() const { return is_armed_; }
  /// Unless the UAR `is_unused`, threads may be in the middle of ringing.
  void arm(bool is_unused, bool is_charged);
  void lift() { on_lifted(); }
  /// A thread has stored a part of a doorbell.
  bool awaits_rest() const;

  // A write that is too short shows only when it is known to be over. It is at its thread's next
  // one, and at each of these.
  /// Every Watchdog::kPeriod, while it is among its set's `watched_audits`.
  void watch();
  void on_end_of(WorkQueues& queues);
  void on_exit(pid_t thread);

 private:
  /// A thread's latest write.
  struct Ringing {
    RegisterWrite write;
    Ringer ringer;
    /// Some of its stores may have come before the trap was armed, or been taken for another's.
    bool is_in_doubt = false;
    /// Some of its stores may be the first of the next write.
    bool may_hold_next = false;
    bool is_first = false;
    bool is_rung = false;
    /// Nothing more is to be said of it.
    bool is_judged = false;
    bool has_spilt = false;
    uint32_t watches = 0;
    /// Another thread has copied to the register since it began.
    pid_t rival = 0;

    /// Once rung: the QP or 0, and the WQE that the head names, as the ring had it.
    uint32_t qp = 0;
    uint32_t index = 0;
    WqeBytes wqe;
    /// What is wrong with the head, unless a copy follows it.
    Verdict objection;

    bool is_complete() const { return is_rung && write.covers(wqe.size()); }
  };

  struct LastCopy {
    const std::byte* half;
    uint32_t qp;
    uint32_t index;
  };

  /// What is known of one register's two halves.
  struct Use {
    std::optional<LastCopy> last_copy;
    pid_t last_thread = 0;
    bool is_shared = false;
  };

  Reply on_store(const Store& store) override;
  void on_lifted() override;

  /// Outside the budget, passes on a plain doorbell of a QP without a record, and says if it was
  /// one.
  bool ring_unchecked(const Store& store);
  bool is_spill(const Ringing& ringing, const Store& store) const;
  bool is_misplaced(const Store& store) const;
  bool continues(const Ringing& ringing, const Store& store) const;
  Ringing& begin(const Register& target, const Store& store, const Ringing* last);
  void ring(Ringing& ringing);
  /// Each returns how long the thread is to pause.
  Nanos pause_of(const Ringing& ringing);
  Nanos on_plain_store(Ringing& ringing, const Store& store);
  Nanos on_copy_begun(Ringing& ringing);
  void check_copy(Ringing& ringing);
  void check_race(Ringing& ringing);
  void finish(Ringing& ringing);
  void blame(Ringing& ringing, const Violation& violation);
  bool may_lift();

  Uar& uar_;
  QueueSet& set_;
  std::vector<std::unique_ptr<StoreTrap>> traps_;
  bool is_armed_ = false;
  bool was_in_use_ = false;
  std::map<pid_t, Ringing> ringings_;
  std::map<uintptr_t, Use> uses_;

  /// When the budget has run out: a QP that waits for its doorbell, and where. Polling would serve
  /// it at a neighbour's, so the trap stays until it has been rung or reported.
  bool has_sought_suspect_ = false;
  std::optional<std::pair<uint32_t, uint32_t>> suspect_;
};

}  // namespace hcasim::sim
