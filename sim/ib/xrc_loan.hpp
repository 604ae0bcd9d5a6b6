#pragma once

// What the two sides of an XRC relay share.

#include "sim/ib/qp.hpp"

namespace hcasim::sim {

/// What keeps another process from executing the next request. An ACK does not, since any later
/// response covers it.
enum class Debt : uint8_t {
  None,
  /// The answer to a READ or an atomic is out, but one over another link could overtake it.
  Unread,
  Owed,
};

/// Whether `responder` may have sent an answer that its requester has not read.
class AnswerWatch {
 public:
  void note(const Packet& request) { has_answered_ |= !carries_data(request.kind); }
  void forget() { has_answered_ = false; }

  Debt debt_of(Qp& responder);

 private:
  /// A target may have answered before it relays for the first time.
  bool has_answered_ = true;
};

Packet notice_about(const Qp& target, PacketKind kind);
/// Words the report of the requester, whatever its oldest PSN is.
void explain_silence(const Qp& target, Loss loss);
/// As the requester would put it.
std::optional<Loss> why_out_of_reach(Network& network, MemberId member);

}  // namespace hcasim::sim
