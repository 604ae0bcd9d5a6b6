#pragma once

#include <memory>
#include <optional>

#include "sim/ib/dc.hpp"
#include "sim/ib/fence_audit.hpp"
#include "sim/ib/send_window.hpp"
#include "sim/ib/visits.hpp"
#include "sim/net/network.hpp"
#include "sim/queue/overdue.hpp"
#include "sim/queue/send_queue.hpp"

namespace hcasim::sim {

class Qp;

/// The sending half of a QP: cuts WQEs into packets, and completes them as they are acknowledged.
///
/// requester.cpp has the way out, recovery.cpp what responses and timeouts do to it,
/// stopped_peer.cpp how it reaches a stopped process, and dc.cpp what a DC initiator adds.
class Requester final : Overdue, public ListHook<Visits> {
 public:
  explicit Requester(Qp& qp);

  void reset();
  void mark(Snapshot& snapshot);
  Psn next_psn() const { return Psn(assigned_); }
  void set_next_psn(Psn psn);
  bool failed_by_injection() const { return failed_by_injection_; }
  void note_injected_failure() { failed_by_injection_ = true; }
  /// Null unless the QP is a DC initiator.
  DcInitiator* initiator() const { return dc_.get(); }

  /// The turns of a QP that sends, and of one that has failed. Each returns whether there was work.
  bool run();
  bool stop();
  void publish() const;

  void on_response(const Packet& response, Payload& payload);
  /// See first_line.cpp.
  bool land_first_line(const Packet& response, const Payload& payload) const;
  void on_timer();
  void on_hint(const Packet& hint);
  /// The oldest packet will get no answer. This only words what the timeout leads to.
  void note_silence(DropReason reason, uint32_t detail = 0);
  /// Now and then while it is watched. Returns whether it is worth another look soon.
  bool look_at_peer();

 private:
  // Sending
  bool fetch();
  /// Returns what the step cost, in packets, or 0 if the requester must wait.
  uint32_t send_next();
  bool has_window() const;
  bool may_start(const SendWqe& wqe);
  bool is_fenced(const WorkRequest& request) const { return request.fence && reads_in_flight_ > 0; }
  bool exceeds_read_limit(const WorkRequest& request) const;
  SendWait current_wait() const;
  uint32_t send_request(SendWqe& wqe);
  uint32_t send_data(SendWqe& wqe);
  /// The one that is to be packet number `count`.
  Packet make_request(const SendWqe& wqe, uint64_t count) const;
  /// A READ that is sent again asks only for what is missing.
  static void ask_from(uint64_t offset, Packet& request);
  void start(SendWqe& wqe);
  void look_for_death_of_peer(const Packet& packet);
  Network::Lane open_lane(const Packet& packet, uint32_t wanted);
  void transmit(const Network::Lane& lane, Packet& packet, Payload& payload, uint32_t packets);
  void note_unreachable(const Network::Lane& lane, const Packet& packet, const SendWqe& wqe);
  /// Of an unreliable packet.
  Violation describe_loss(const Packet& packet, const SendWqe& wqe, Loss loss) const;

  // Completing
  bool is_finished(const SendWqe& wqe) const {
    return wqe.started && !wqe.fault && acknowledged_ >= wqe.end;
  }
  bool retire();
  bool retire_finished();
  void complete_overdue() override { retire_finished(); }
  void complete_oldest(Syndrome syndrome);

  // DC
  bool may_address_target(const SendWqe& wqe);
  /// The oldest WQE has failed. False if that takes the QP down, and not only its stream.
  bool fail_stream();
  void abandon_oldest(Syndrome syndrome);

  // A stopped peer
  void watch_peer();
  Visits::Hindrance take_over(SendWqe& oldest);
  /// Returns whether the next packets of the oldest unfinished WQE have been answered. If not, they
  /// and all after them take the link again.
  bool visit_next(SendWqe& wqe);
  Visits::Hindrance visit(SendWqe& wqe, Visits::Purpose purpose);

  // Recovery
  SendWqe* oldest_unfinished() const;
  /// False if an unanswered READ or atomic lies before `end`.
  bool acknowledge_before(uint64_t end);
  void on_progress(uint64_t acknowledged);
  void on_answer(const Packet& response, Payload& payload, uint64_t first);
  void on_nak(const Packet& nak, Payload& detail);
  void report_own_refusal(const Packet& response, const Payload& detail) const;
  void on_rnr_nak(const Packet& nak);
  void note_lack_of_receive(const SendWqe& wqe);
  /// Such as "QP 0x400 at LID 0x2".
  std::string peer() const;
  void time_out();
  void retry(Loss cause);
  void rewind();
  void update_timer();

  Qp& qp_;
  SendQueue& queue_;
  SendWqes& wqes_;
  /// The WQE whose packets go next.
  SendWqes::iterator cursor_;
  std::unique_ptr<DcInitiator> dc_;
  FenceAudit fences_{qp_};

  // Counts of packets, whose low 24 bits are PSNs: acknowledged <= next <= sent <= assigned. A
  // WQE's `begin` and `end` are such counts too.
  uint64_t acknowledged_ = 0;
  uint64_t next_ = 0;
  uint64_t sent_ = 0;
  uint64_t assigned_ = 0;
  uint32_t reads_in_flight_ = 0;

  /// Grows whenever the wait for the oldest packet begins anew, and when the timer last did.
  uint32_t round_ = 0;
  uint32_t timed_round_ = 0;
  /// Of the timer, in this round.
  uint32_t expiries_ = 0;
  SendWindow window_;
  uint8_t retries_ = 0;
  uint8_t rnr_retries_ = 0;
  bool waits_after_rnr_ = false;
  /// From an RNR NAK until there is progress, across the tries between.
  bool peer_lacks_receive_ = false;
  /// The responses that were already on their way after a lost one must not each cost a retry.
  bool has_implied_nak_ = false;

  /// Nothing is in flight meanwhile.
  bool is_visiting_ = false;
  /// Grows whenever visits begin. It outlasts a reset, as the responder's idea of it may.
  uint8_t epoch_ = 0;
  /// The oldest one at the last look, and since when it has been.
  uint64_t watched_packet_ = 0;
  Nanos stalled_since_{};
  /// Its pages have turned out to be protected, which taking over does not show.
  uint64_t declined_packet_ = 0;

  // For reports.
  /// An injected fault has hit our packets, so running out of retries is not the program's doing.
  bool was_disturbed_ = false;
  bool failed_by_injection_ = false;
  std::optional<Loss> silence_;
  /// When the peer was first found to lack a receive, or Nanos::max() once that has been told.
  Nanos lacks_receive_since_{};
  Nanos next_look_at_peer_{};
};

}  // namespace hcasim::sim
