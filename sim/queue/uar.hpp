#pragma once

#include <cstddef>
#include <cstdint>
#include <functional>
#include <memory>
#include <vector>

#include "sim/base/hook.hpp"
#include "sim/base/snapshot.hpp"
#include "sim/queue/doorbell_audit.hpp"

namespace hcasim::sim {

class Cq;
class UarPoller;
class WorkQueues;
struct QueueSet;

/// A queue whose doorbell is on a UAR.
class UarUser : public ListHook<UarUser> {
 private:
  friend class Uar;
  /// The doorbell at which the queue's state was last read.
  uint64_t checked_at_ = 0;
};

/// The doorbell registers of a user access region.
///
/// They are plain memory, so a store can overwrite one that we have not seen. What is never lost
/// is that the page was written. So the queue that a value names is served first, and the page's
/// other queues are then swept, a few at a time, by what they hold in their own memory. While the
/// budget allows, or a queue has no record, the stores go to a DoorbellAudit instead, and none is
/// lost.
class Uar : public ListHook<Uar>, public ListHook<UarPoller> {
 public:
  /// A command need not wait for a long search of CQs that finds nothing.
  enum class Sweep : uint8_t { Whole, BeforeCommand };

  explicit Uar(QueueSet& set) : set_(set) {}

  /// What commands know it by.
  uint32_t page = 0;

  QueueSet& set() const { return set_; }
  /// Each begins with 8 aligned bytes.
  void add_register(std::byte* address, Register::Kind kind);
  const std::vector<Register>& registers() const { return registers_; }

  void attach(WorkQueues& queues);
  void detach(WorkQueues& queues);
  void attach(Cq& cq);
  void detach(Cq& cq);

  /// Each returns whether there was anything to do.
  bool poll();
  bool sweep(Sweep kind);
  bool owes_sweep() const { return senders_.left_to_sweep + cqs_.left_to_sweep > 0; }
  /// Whether `poll` would find a value. It leaves the registers' cache lines shared.
  bool is_written() const { return senders_.is_written() || cqs_.is_written(); }
  /// A store to a register is likely to come soon.
  void expect_store();
  /// A send register may have been overwritten with a value that names no queue, even with zero.
  void assume_rung();
  /// Whether every send doorbell so far has been followed up.
  bool is_quiet() const;

  /// Each serves the queue that the value names, and returns it. Null if there is none on this UAR.
  WorkQueues* ring(const Doorbell& doorbell, const void* target, const Ringer* ringer = nullptr);
  Cq* arm(const ArmDoorbell& doorbell);

  /// Traps the stores to the registers, if the budget allows.
  void trap() { trap(is_unused()); }
  /// `is_at_rest` if no thread can be in the middle of ringing.
  void trap(bool is_at_rest);
  /// Returns whether it is trapped then.
  bool trap_at_any_cost();
  bool is_trapped() const { return audit_ && audit_->is_armed(); }
  /// Whatever the budget, since nothing else says how far an overwritten doorbell reached.
  bool must_stay_trapped() const;
  bool is_reliable_register(const void* address) const { return address == reliable_register_; }
  void mark(Snapshot& snapshot);
  /// Null until then.
  DoorbellAudit* audit() const { return audit_.get(); }
  /// Each returns the first such sender, or null.
  WorkQueues* find_sender(const std::function<bool(WorkQueues&)>& is_wanted);
  WorkQueues* find_unrung();

 private:
  friend class UarPoller;

  struct Users {
    std::vector<uint64_t*> registers;
    List<UarUser> queues;
    size_t count = 0;
    size_t left_to_sweep = 0;
    uint64_t doorbells = 0;
    uint64_t swept_in_vain = 0;
    uint64_t quiet_steps = 0;
    uint64_t steps_held_back = 0;

    bool is_written() const;
    /// Whether it has so many queues, and has looked at so many in vain, that it may take its time.
    bool may_dawdle() const;
    /// Takes the values out of the registers. `find_and_serve` returns the queue that it served.
    template <class Value, class Serve>
    bool poll(Serve find_and_serve);
    /// `serve` returns whether the queue had news.
    template <class Serve>
    bool sweep(Serve serve);
    void mark(Snapshot& snapshot);
  };

  bool is_unused() const { return senders_.doorbells + cqs_.doorbells == 0; }
  void arm_audit(bool is_at_rest, bool is_charged);
  void add(Users& users, UarUser& user);
  void remove(Users& users, UarUser& user);
  WorkQueues* ring_polled(const Doorbell& doorbell, const void* target);
  void check_register(const WorkQueues& queues, const void* target, const Ringer* ringer) const;
  void check_plain_registers();

  QueueSet& set_;
  Users senders_;
  Users cqs_;
  WorkQueues* last_rung_ = nullptr;
  enum class Activity : uint8_t { Busy, Resting, Sealed };
  Activity activity_ = Activity::Busy;
  /// Since the poller last looked for UARs to put to rest.
  bool was_stirred_ = true;
  std::vector<Register> registers_;
  const void* reliable_register_ = nullptr;
  size_t senders_without_record_ = 0;
  std::unique_ptr<DoorbellAudit> audit_;
};

}  // namespace hcasim::sim
