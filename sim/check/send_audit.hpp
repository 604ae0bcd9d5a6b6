#pragma once

#include <vector>

#include "sim/format/format.hpp"
#include "sim/transport/task.hpp"

namespace hcasim::sim {

class Qp;

/// Watches a send queue for the mistakes that no single WQE shows. It only reports: what the device
/// does is the same without it.
class SendAudit {
 public:
  SendAudit(Qp& qp, const SendQueue& queue) : qp_(qp), queue_(queue) {}

  void reset();

  /// Takes fingerprints of the WQEs from `oldest` on, and of their buffers, for as long as they
  /// have to wait. What completes in the turn in which it is seen costs nothing.
  void remember_from(uint32_t oldest);
  bool remembers_any() const { return first_ < fingerprints_.size(); }
  /// The WQEs before `index` are about to go back to the program.
  void release_before(uint32_t index);

  void on_fetch(const Task& task) {
    const uint32_t strides = queue_.fetched - task.index;
    if (remembers_any() || strides > 1 || !inner_heads_.empty()) examine(task, strides);
    if (task.request.signaled || task.fault) {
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

  /// A doorbell that is missing or wrong shows only by staying so, from one patrol to the next or
  /// until the queue's end.
  void on_patrol();
  void on_end() { report_doorbell(); }

 private:
  struct Fingerprint {
    uint32_t index;
    size_t wqe;
    /// 0 if the buffers may change, or cannot be read.
    size_t buffers;
  };

  /// Reads the WQE at `index` afresh into `scratch`, and returns its strides.
  uint32_t reread(uint32_t index, Task& scratch) const;
  size_t hash_buffers(const WorkRequest& request) const;
  void compare(Fingerprint& fingerprint, const Task& now);
  void examine(const Task& task, uint32_t strides);
  void check_wrap(const Task& task) const;
  void check_stamp(const Task& task, uint32_t strides);
  void report_unsignaled();
  Verdict judge_doorbell() const;
  void report_doorbell() const;

  Qp& qp_;
  const SendQueue& queue_;

  std::vector<Fingerprint> fingerprints_;
  size_t first_ = 0;
  uint32_t remembered_end_ = 0;
  /// Just past the last READ or atomic, whose answer may rightly change later buffers.
  uint32_t last_fetching_end_ = 0;

  /// mlx4: a hash of the first segment of each stride that was last the inside of a WQE.
  std::vector<std::optional<size_t>> inner_heads_;
  uint32_t unsignaled_wqes_ = 0;
  uint32_t unsignaled_strides_ = 0;
  std::optional<uint64_t> cqes_consumed_at_refusal_;

  uint32_t suspect_rung_ = 0;
  uint32_t suspect_patrols_ = 0;
};

}  // namespace hcasim::sim
