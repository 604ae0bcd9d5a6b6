#pragma once

#include <memory>
#include <optional>

#include "sim/check/send_audit.hpp"
#include "sim/fabric/fabric.hpp"
#include "sim/format/format.hpp"
#include "sim/observe/status.hpp"
#include "sim/transport/dc.hpp"
#include "sim/transport/fetch_gate.hpp"
#include "sim/transport/mapping.hpp"
#include "sim/transport/network.hpp"
#include "sim/transport/shortcut.hpp"
#include "sim/transport/task.hpp"

namespace hcasim::sim {

class Qp;

/// The sending half of a QP: fetches WQEs, sends their packets, and completes them in order.
///
/// requester.cpp takes WQEs to the wire and to their CQEs; recovery.cpp has what the answers and
/// the silences of a reliable connection do to that; local_operations.cpp the WQEs that send
/// nothing; dc.cpp what a DC initiator adds.
class Requester {
 public:
  explicit Requester(Qp& qp);

  void reset();
  /// The QP leaves RESET, so its record must be clean.
  void start();
  SendAudit& audit() { return audit_; }
  bool failed_by_injection() const { return failed_by_injection_; }
  Psn next_psn() const { return Psn(assigned_); }
  void set_next_psn(Psn psn);
  bool is_draining() const { return !tasks_.empty(); }
  uint32_t rung() const { return queue_.rung; }
  uint32_t oldest_index() const { return tasks_.empty() ? queue_.fetched : tasks_.front().index; }
  /// Null unless the QP is a DC initiator.
  DcInitiator* initiator() const { return dc_.get(); }
  /// Brings the QP's status up to date. In sim/observe/publish.cpp.
  void publish();
  void discard_tasks();

  /// Starts to load what a doorbell is about to announce.
  void prefetch() const {
    queue_.record.prefetch();
    queue_.ring.entry(queue_.fetched).prefetch();
  }
  /// Each returns whether there is or was work.
  bool follow_doorbell(const Doorbell* doorbell);
  bool run();
  bool flush();

  /// Runs WQEs for as long as the shortcut takes them, and returns how many it read.
  uint32_t take_shortcut();

  void on_software_error();
  void on_response(const Packet& response, Payload& payload);
  void on_dropped(Psn psn, DropReason reason, uint32_t detail);
  void on_response_lost(DropReason reason) { on_dropped(Psn(acknowledged_), reason, 0); }
  void on_timer();
  /// Looks for WQEs whose doorbell was overwritten, where no record tells of them.
  void on_patrol();

 private:
  struct Silence {
    DropReason reason;
    uint32_t detail;
  };

  // Sending
  void note_unannounced(bool was_swept);
  bool fetch();
  Task& spare_task();
  void read_next(Task& task);
  /// Makes the spare task the newest of ours.
  void adopt_spare_task();
  bool deliver_by_shortcut(const Task& task);

  Verdict decode(Task& task);
  void inject_fault(Task& task);
  /// Returns what the step cost, in packets, or 0 if the requester must wait.
  uint32_t send_next();
  bool may_start(const Task& task);
  bool is_fenced(const WorkRequest& request) const { return request.fence && reads_in_flight_ > 0; }
  bool exceeds_read_limit(const WorkRequest& request) const;
  SendWait current_wait() const;
  bool may_address_srq(const Task& task);
  void execute_locally(Task& task);
  Verdict copy_memory(const Task& task);
  Verdict configure_key(const Task& task);
  uint32_t send_request(Task& task);
  uint32_t send_data(Task& task);
  /// In sim/ethernet/queues.cpp.
  uint32_t send_frames(Task& task);
  /// So that a send is never stamped after its own receive.
  void stamp_departure(Task& task) const;
  Packet make_request(const Task& task) const;
  Network::Lane open_lane(const Packet& packet, uint32_t wanted);
  void transmit(const Network::Lane& lane, Packet& packet, Payload& payload, uint32_t packets);
  BufferList buffers_of(const Task& task, uint32_t right) const;

  // Completing
  bool is_finished(const Task& task) const;
  bool retire();
  void complete_oldest(Syndrome syndrome);
  void write_completion(const Task& task, Syndrome syndrome);
  void fail(Task& task, Violation violation, std::optional<Syndrome> syndrome = {});

  // DC
  bool may_address_target(const Task& task);
  /// The oldest task has failed. False if that takes the QP down, and not only its stream.
  bool fail_stream();
  void abandon_oldest(Syndrome syndrome);

  // Recovery
  Task* oldest_unfinished();
  /// False if an unanswered READ or atomic lies before `end`.
  bool acknowledge_before(uint64_t end);
  void on_progress(uint64_t acknowledged);
  void on_answer(const Packet& response, Payload& payload, uint64_t first);
  void on_nak(const Packet& nak, Payload& detail);
  void on_rnr_nak(const Packet& nak);
  void retry(const Silence& cause);
  void rewind();
  void start_ack_timer();

  Qp& qp_;
  SendQueue queue_;
  SendAudit audit_{qp_, queue_};
  Shortcut shortcut_{qp_};
  /// Only while pacing is active.
  std::unique_ptr<FetchGate> gate_;
  std::unique_ptr<DcInitiator> dc_;
  /// The end of the WQEs that a sweep has found written but not announced.
  std::optional<uint32_t> unannounced_end_;
  uint8_t patrols_unannounced_ = 0;
  /// Until the ring has gone round, WQEs from before a reset would pass for new ones.
  uint32_t stale_until_ = 0;
  TaskList tasks_;
  /// The task whose packets go next.
  TaskList::iterator cursor_;
  uint32_t reads_in_flight_ = 0;

  // Counts of packets, whose low 24 bits are PSNs: acknowledged <= next <= sent <= assigned.
  uint64_t acknowledged_ = 0;
  uint64_t next_ = 0;
  uint64_t sent_ = 0;
  uint64_t assigned_ = 0;

  uint8_t retries_ = 0;
  uint8_t rnr_retries_ = 0;
  bool waits_after_rnr_ = false;
  /// From an RNR NAK until there is progress, across the tries between.
  bool peer_lacks_receive_ = false;
  bool progressed_ = false;
  /// The oldest packet of the last probe.
  uint64_t probe_ = 0;
  bool flushing_ = false;
  /// An injected fault has hit our packets, so running out of retries is not the program's doing.
  bool was_disturbed_ = false;
  bool failed_by_injection_ = false;
  /// Why the QP is in error, for the CQE of the first WQE that is flushed.
  std::optional<Syndrome> first_flush_;
  /// Set once it is known that the oldest packet will get no answer.
  std::optional<Silence> silence_;

  /// See XrcRelay. None while requests end in the target QP's own process.
  MemberId relay_ = MemberId::None;
  uint32_t epoch_ = 0;
  Psn epoch_start_;
};

}  // namespace hcasim::sim
