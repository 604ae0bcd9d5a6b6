#include "sim/ib/xrc_loan.hpp"

namespace hcasim::sim {

Debt AnswerWatch::debt_of(Qp& responder) {
  const Replies& replies = responder.responder().replies();
  if (responder.has_failed() || replies.is_failing() || replies.answers_owed() > 0) {
    return Debt::Owed;
  }
  if (!has_answered_) return Debt::None;
  Network& network = responder.network();
  const MemberId reader = network.destination_of(responder.make_packet(PacketKind::Ack));
  has_answered_ = reader != MemberId::None && network.fabric.has_unread(reader);
  return has_answered_ ? Debt::Unread : Debt::None;
}

Packet notice_about(const Qp& target, PacketKind kind) {
  Packet packet;
  packet.kind = kind;
  packet.set(Packet::kRelayed);
  packet.dlid = target.identity().lid;
  packet.destination_qp = target.number();
  return packet;
}

void explain_silence(const Qp& target, Loss loss) {
  target.network().hints.explain_loss(target.make_packet(PacketKind::Ack), loss.reason,
                                      loss.detail);
}

std::optional<Loss> why_out_of_reach(Network& network, MemberId member) {
  if (!network.fabric.is_alive(member)) return Loss{DropReason::PeerDead};
  const std::optional<Obstacle> obstacle = network.connect(member);
  if (!obstacle) return std::nullopt;
  return Loss{DropReason::PeerCannotLink, static_cast<uint32_t>(obstacle->code)};
}

}  // namespace hcasim::sim
