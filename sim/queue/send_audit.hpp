#pragma once

#include <vector>

#include "sim/format/format.hpp"
#include "sim/queue/lateness.hpp"
#include "sim/queue/record_audit.hpp"
#include "sim/queue/send_wqe.hpp"

namespace hcasim::sim {

class WorkQueues;

/// Watches a send queue for the mistakes that no single WQE shows. It only reports: what the device
/// does is the same without it.
class SendAudit {
 public:
  SendAudit(WorkQueues& owner, SendRing& queue)
      : owner_(owner), queue_(queue), records_(owner, queue) {}

  RecordAudit& records() { return records_; }

  /// Half a second, which a thread between its record and its doorbell is not held up for.
  static constexpr uint32_t kWatchesToReport = 10;

  void on_fetch(const SendWqe& wqe) {
    const uint32_t strides = queue_.fetched - wqe.index;
    if (strides > 1 || !inner_heads_.empty()) examine(wqe, strides);
    if (wqe.request.signaled || wqe.fault || wqe.request.operation == Operation::TagCommand) {
      unsignaled_wqes_ = unsignaled_strides_ = 0;
      return;
    }
    ++unsignaled_wqes_;
    if ((unsignaled_strides_ += strides) >= queue_.ring.count) report_unsignaled();
  }
  /// ibv_post_send found the queue full.
  void on_post_refused();
  /// All that was rung has completed.
  void on_idle();

  /// `was_idle` if all that was rung before it had completed.
  void on_trapped_doorbell(const Ringer& ringer, bool has_announced, bool was_idle);
  /// On mlx4, notes what lies where the next WQE is to come.
  void note_next_place();
  /// It has posted WQEs that no doorbell has come for, and that has not been reported.
  bool awaits_doorbell() const;
  /// Its doorbell has come, and has been reported as wrong.
  void excuse_missing_doorbell();

  /// A doorbell that is missing or wrong shows only by staying so, from one watch to the next or
  /// until the queue's end. Returns whether the next watch may lead to a report.
  bool watch();
  /// Also forgets all.
  void end();
  void mark(Snapshot& snapshot) {
    snapshot.keep(inner_heads_, unsignaled_wqes_, unsignaled_strides_, cqes_consumed_at_refusal_,
                  stale_doorbells_, suspect_rung_, suspect_watches_, reported_at_, rung_in_vain_by_,
                  next_place_);
    records_.mark(snapshot);
  }

 private:
  void examine(const SendWqe& wqe, uint32_t strides);
  void check_wrap(const SendWqe& wqe) const;
  void check_stamp(const SendWqe& wqe, uint32_t strides);
  void report_unsignaled();
  Violation stale_doorbell() const;
  size_t hash_next_place() const;
  bool is_disowned() const;
  Verdict judge_doorbell() const;
  void report_doorbell(const Violation& violation);

  WorkQueues& owner_;
  const SendRing& queue_;
  RecordAudit records_;

  /// mlx4: a hash of the first segment of each stride that was last the inside of a WQE.
  std::vector<std::optional<size_t>> inner_heads_;
  uint32_t unsignaled_wqes_ = 0;
  uint32_t unsignaled_strides_ = 0;
  std::optional<uint64_t> cqes_consumed_at_refusal_;

  uint32_t stale_doorbells_ = 0;
  uint32_t suspect_rung_ = 0;
  uint32_t suspect_watches_ = 0;
  /// Where `rung` stood when there last was a report of its doorbell.
  std::optional<uint32_t> reported_at_;
  std::optional<StackId> rung_in_vain_by_;

  struct NextPlace {
    uint32_t index;
    size_t hash;
    /// It had been written anew when a doorbell came that announced nothing.
    bool is_rung_in_vain = false;
  };
  std::optional<NextPlace> next_place_;
};

}  // namespace hcasim::sim
