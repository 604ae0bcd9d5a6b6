#pragma once

#include <memory>
#include <optional>

#include "sim/memory/buffer_list.hpp"
#include "sim/queue/cq_wait.hpp"
#include "sim/queue/cqe_delay.hpp"
#include "sim/queue/fetch_gate.hpp"
#include "sim/queue/lost_doorbell.hpp"
#include "sim/queue/rendezvous.hpp"
#include "sim/queue/reuse_audit.hpp"
#include "sim/queue/send_audit.hpp"
#include "sim/queue/status.hpp"

namespace hcasim::sim {

class WorkQueues;

/// Follows doorbells, fetches the WQEs that they announce, and completes them in order. Executing
/// a WQE in between is for the transport or the Ethernet port.
class SendQueue {
 public:
  explicit SendQueue(WorkQueues& owner);

  WorkQueues& owner() const { return owner_; }
  const SendRing& ring() const { return ring_; }
  SendAudit& audit() { return audit_; }
  ReuseAudit& reuse() { return reuse_; }
  /// Null unless the queue belongs to the device.
  Rendezvous* rendezvous() const { return rendezvous_.get(); }

  // The owner's transitions.
  void reset();
  /// Out of RESET.
  void start();
  void check_clean() const;
  void resume() { flushing_ = has_told_error_ = false; }
  /// Into the error state, by software.
  void interrupt();
  void mark(Snapshot& snapshot);

  /// Starts to load what a doorbell is about to announce.
  void prefetch() const {
    ring_.record.prefetch();
    ring_.ring.entry(ring_.fetched).prefetch();
  }
  /// Returns whether there is a WQE to fetch. Either argument may be null.
  bool follow_doorbell(const Doorbell* doorbell, const Ringer* ringer);
  /// See FetchGate.
  void wait_on(Nanos pause) const {
    if (gate_) gate_->wait_on(pause);
  }
  /// Every Watchdog::kPeriod. Looks for WQEs whose doorbell is missing, or that wait for long.
  /// Returns whether it has a suspicion that the next watches may confirm.
  bool watch();
  uint32_t rung() const { return ring_.rung; }
  uint32_t fetched() const { return ring_.fetched; }
  uint32_t oldest_index() const { return wqes_.empty() ? ring_.fetched : wqes_.front().index; }

  /// Those that have been fetched and have not completed, the oldest first.
  SendWqes& outstanding() { return wqes_; }
  bool is_empty() const { return wqes_.empty(); }
  /// False if no WQE is due. Otherwise it has joined `outstanding`, perhaps with a fault.
  bool fetch();
  /// Whether a WQE has been announced that `fetch` would give, and has a fence.
  bool is_next_fenced() const;
  BufferList buffers_of(const SendWqe& wqe, uint32_t right, bool ends_message = false) const;
  /// See CqWait.
  bool must_wait_for_cq(SendWqe& wqe);
  /// For a WQE that sends nothing.
  void execute_locally(SendWqe& wqe);
  /// So that a send is never stamped after its own receive.
  void stamp_departure(SendWqe& wqe) const;

  void complete_oldest(Syndrome syndrome);
  /// Of the WQE that ends at `end`.
  void write_cqe(Completion& completion, uint32_t end);
  /// Reports the oldest WQE's fault, and takes the queue into error.
  void fail_oldest();
  /// From `fail_oldest` or the first `flush` on, all that is outstanding is flushed.
  bool is_flushing() const { return flushing_; }
  /// Returns whether it flushed any of at most `limit` WQEs.
  bool flush(uint32_t limit);
  /// Ends a turn in which WQEs could be executed.
  void end_turn();
  /// `wait` is why the outstanding WQEs, if any, do not move.
  void publish(SendWait wait) const;

 private:
  /// Forgets all that is under way.
  void abandon();
  SendWqe& read_next();
  void on_announced(uint32_t first, const Ringer* ringer);
  /// Unless the doorbell `is_certain`, it may have replaced one that reached further.
  void look_for_unannounced(bool is_certain);
  Verdict copy_memory(const SendWqe& wqe);
  Verdict configure_key(const SendWqe& wqe);
  // tag_operations.cpp
  Verdict command_tags(const SendWqe& wqe);
  bool fetch_rendezvous();
  void complete_rendezvous();
  bool flush_rendezvous();

  WorkQueues& owner_;
  SendRing ring_;
  SendAudit audit_{owner_, ring_};
  ReuseAudit reuse_{owner_, ring_};
  SendWqes wqes_;
  std::unique_ptr<Rendezvous> rendezvous_;
  /// Each is made when it is first needed.
  std::unique_ptr<FetchGate> gate_;
  std::unique_ptr<CqeDelay> cqe_delay_;
  std::unique_ptr<CqWait> cq_wait_;
  std::unique_ptr<LostDoorbell> lost_doorbell_;

  bool flushing_ = false;
  bool has_told_error_ = false;

  /// Why the queue is in error, for the CQE of the first WQE that is flushed.
  std::optional<Syndrome> first_flush_;
  /// The end of what had been posted when software interrupted the queue.
  std::optional<uint32_t> interrupted_end_;
};

}  // namespace hcasim::sim
