#pragma once

#include <memory>
#include <optional>

#include "sim/transport/dc.hpp"
#include "sim/transport/inbox.hpp"
#include "sim/transport/replies.hpp"

namespace hcasim::sim {

class Qp;

/// The receiving half of a QP. A request passes these steps, whose order decides which error
/// wins: state and source, PSN, opcode order, MTU, permission, resources, key, execution.
class Responder {
 public:
  explicit Responder(Qp& qp);

  void reset();
  Inbox& inbox() { return inbox_; }
  Psn expected_psn() const { return expected_; }
  void set_expected_psn(Psn psn) { expected_ = psn; }

  void on_request(Packet& request, Payload& payload);
  /// Whether a message that begins at `psn` is next, with nothing unfinished or owed before it.
  bool is_ready_for(Psn psn) const { return psn == expected_ && !message_ && replies_.is_empty(); }
  /// A message of one packet has been executed and acknowledged.
  void accept_by_shortcut() {
    expected_ += 1;
    awaits_resend_ = false;
    replies_.count_message();
  }
  /// Each returns whether there was work.
  bool send_replies();
  bool flush();
  /// The requester has gone away, perhaps in the middle of a message.
  void abandon();
  /// Null unless the QP is a DC target.
  DcConnections* connections() const { return connections_.get(); }
  uint16_t receives_taken() const { return inbox_.taken(); }

 private:
  /// A SEND or WRITE of which some packets have come.
  struct Message {
    PacketKind kind;
    uint32_t received = 0;
    /// Of a WRITE.
    KeyUse target;
  };

  // Each of these returns false if it has dealt with the request.
  bool check_state(const Packet& request);
  bool check_source(const Packet& request);
  bool route_xrc(Packet& request, Payload& payload);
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
  void repeat(const Packet& request);

  /// Counts the request's packets as executed, and acknowledges them.
  void accept(const Packet& request, const Payload& payload, Message message);
  void not_ready(const Packet& request);
  void refuse(const Packet& request, NakCode code, const Violation& violation);

  Qp& qp_;
  Inbox inbox_;
  Replies replies_;
  std::unique_ptr<DcConnections> connections_;

  Psn expected_;
  std::optional<Message> message_;
  /// A NAK has gone out, so requests are dropped until the expected one comes.
  bool awaits_resend_ = false;
  bool established_ = false;
  /// See XrcRelay.
  uint32_t epoch_ = 0;
};

}  // namespace hcasim::sim
