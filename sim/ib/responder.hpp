#pragma once

#include <memory>
#include <optional>

#include "sim/ib/dc.hpp"
#include "sim/ib/replies.hpp"
#include "sim/ib/shown_responder.hpp"
#include "sim/queue/receive_queue.hpp"

namespace hcasim::sim {

class Qp;

/// The receiving half of a QP. A request passes these steps, whose order decides which error
/// wins: state and source, PSN, opcode order, MTU, permission, resources, key, execution.
class Responder {
 public:
  explicit Responder(Qp& qp);

  void reset();
  void mark(Snapshot& snapshot);
  Psn expected_psn() const { return expected_; }
  void set_expected_psn(Psn psn) { expected_ = psn; }
  /// These three are for XrcRelay.
  XrcProgress progress() const;
  void continue_from(const XrcProgress& progress);
  const Replies& replies() const { return replies_; }

  /// These three are in shown_responder.cpp. `publish` follows every transition.
  void publish();
  void describe(ConnectionView& view) const;
  void continue_from(const ConnectionView& view);

  void on_request(Packet& request, Payload& payload);
  /// See first_line.cpp. If it returns true, this is the next request to come.
  bool land_first_line(const Packet& request, const Payload& payload);
  /// Whether it still owes the sender of `probe` a response, or has relayed the probe.
  bool defers(Packet& probe);
  /// A WRITE or atomic may be the reply from which the program knows that its sends are done.
  void release_held_sends() const;
  /// Has the requester go back to the expected PSN, which costs it no retry.
  void ask_again();
  /// Returns whether there was work.
  bool send_replies();
  /// The requester has gone away, perhaps in the middle of a message.
  void abandon();
  /// Null unless the QP is a DC target.
  DcConnections* connections() const { return connections_.get(); }

 private:
  using Message = OpenMessage;

  void take_request(Packet& request, Payload& payload);
  bool take_first_line(const Packet& request, const Payload& payload);
  void note_established();
  bool may_be_overtaken(const Packet& request) const;

  // Each of these returns false if it has dealt with the request.
  bool check_state(const Packet& request);
  bool check_source(const Packet& request);
  bool check_reliable_psn(Packet& request, Payload& payload);
  bool check_unreliable_psn(const Packet& request);
  bool check(const Packet& request, NakCode code, Verdict verdict);

  Verdict check_framing(const Packet& request, const Payload& payload) const;
  Verdict check_permission(const Packet& request) const;
  KeyUser key_user(const Packet& request) const;

  void receive_datagram(const Packet& request, const Payload& payload);
  void execute_send(const Packet& request, const Payload& payload);
  void execute_write(const Packet& request, Payload& payload);
  void execute_read(const Packet& request, bool is_duplicate);
  void execute_atomic(const Packet& request);
  void repeat(const Packet& request, uint32_t packets);

  Verdict place(const Packet& request, uint64_t offset, const Payload& payload);
  /// For the last packet of a message of `size` bytes.
  void complete_receive(const Packet& request, uint32_t size);
  /// Counts the request's packets as executed, and acknowledges them.
  void accept(const Packet& request, const Payload& payload, Message message);
  bool claim_receive(const Packet& request);
  bool claim_for_send(const Packet& request, const Payload& payload);
  void not_ready(const Packet& request);
  /// Whether an on-demand page was missing. The requester is then asked to try again.
  bool faults_in(const Packet& request, const KeyUse& use);
  void ask_for_retry(Rule cause);
  void refuse(const Packet& request, NakCode code, const Violation& violation);

  Qp& qp_;
  ReceiveQueue& queue_;
  Replies replies_;
  std::unique_ptr<DcConnections> connections_;
  std::unique_ptr<ShownResponder> shown_;

  Psn expected_;
  std::optional<Message> message_;
  /// How much of the WRITE of that PSN has landed. The program may have changed that since.
  uint32_t landed_ = 0;
  Psn landed_psn_;
  /// See Exposure::overtaken_in_stop.
  uint32_t asked_in_stop_ = 0;
  /// A NAK has gone out, so requests are dropped until the expected one comes.
  bool awaits_resend_ = false;
  /// Since a visit, only requests that had been executed before it have come.
  bool is_catching_up_ = false;
  bool established_ = false;
};

}  // namespace hcasim::sim
