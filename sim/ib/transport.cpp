#include "sim/ib/transport.hpp"

#include "sim/ib/qp.hpp"
#include "sim/net/neighbours.hpp"

namespace hcasim::sim {
namespace {

bool is_of_link_layer(const AdapterIdentity& identity, const Packet& packet) {
  return identity.is_ethernet() == (packet.roce.type != GidType::InfiniBand);
}

bool is_to_own_gid(const AdapterIdentity& identity, const Packet& packet) {
  const Gid& dgid = packet.grh.dgid;
  if (!packet.has(Packet::kHasGrh) || packet.is_multicast()) return true;
  return identity.is_ethernet() ? identity.has_address(dgid) || is_loopback(dgid)
                                : dgid == identity.gid(0);
}

/// The other reasons have counters of their own.
bool is_for_no_qp(DropReason reason) {
  return reason != DropReason::NoReceive && reason != DropReason::PsnAhead &&
         reason != DropReason::PsnBehind;
}

bool is_own_copy(const Qp& receiver, const Packet& packet) {
  return packet.is_multicast() && packet.source_qp == receiver.number() &&
         packet.source_lid == receiver.identity().lid;
}

}  // namespace

Transport::Transport(QueueSet& its_queues, LocalPort& its_port)
    : queues(its_queues), port(its_port) {
  port.receiver = this;
}

Qp* Transport::find(uint32_t number) const {
  WorkQueues* const found = queues.work_queues.find(number);
  return found != nullptr && found->service() != Service::RawPacket ? static_cast<Qp*>(found)
                                                                    : nullptr;
}

const Transport* Transport::neighbour(uint16_t lid) const {
  const LocalPort* const other = port.network.local_port(lid);
  return other != nullptr ? dynamic_cast<const Transport*>(other->receiver) : nullptr;
}

uint64_t Transport::next_dc_connection() {
  const std::optional<Uplink>& uplink = port.identity.uplink;
  const uint32_t process =
      uplink ? uplink->salt : static_cast<uint32_t>(port.network.fabric.self());
  return uint64_t{process} << 32 | ++dc_connections_;
}

[[gnu::noinline]] void Transport::drop(const Packet& request, DropReason reason, uint32_t detail,
                                       const Qp* receiver) const {
  if (request.source_lid == kWireLid && is_for_no_qp(reason)) port.count(Counter::Unclaimed);
  if (is_reliable(request.service)) return port.network.hints.explain_loss(request, reason, detail);
  if (receiver == nullptr || reason == DropReason::InError) return;
  // A member that only sends to its group has no use for its own copy.
  if (reason == DropReason::NoReceive && is_own_copy(*receiver, request)) return;
  const std::string sender =
      request.source_qp != 0 ? text(" from QP {:#x}", request.source_qp) : "";
  receiver->report(broke(Rule::PacketDropped, "a {} packet{} to this one is lost: {}",
                         name_of(request.service), sender, explain(reason, detail)));
}

[[gnu::flatten, gnu::noinline]] void Transport::on_packet(MemberId from, Packet& packet,
                                                          Payload& payload) {
  Overdue::complete_all(queues.answered);
  if (packet.has(Packet::kRelayed)) return xrc_relay.on_packet(from, packet, payload);
  Qp* const qp = find(packet.destination_qp);
  if (!is_real(packet.kind)) return on_hint(qp, packet);
  if (qp != nullptr) return deliver(*qp, packet, payload);
  if (packet.source_lid == kWireLid) return port.count(Counter::Unclaimed);
  if (is_request(packet.kind)) drop(packet, DropReason::NoSuchQp);
  if (!is_reliable(packet.service)) report_absence(packet);
}

[[gnu::noinline]] void Transport::report_absence(const Packet& packet) const {
  const DropReason reason = queues.work_queues.was_ever_given(packet.destination_qp) &&
                                    queues.work_queues.find(packet.destination_qp) == nullptr
                                ? DropReason::Destroyed
                                : DropReason::NoSuchQp;
  // Here too, since the sender may have ended by now.
  queues.reporter.report({port.identity.name},
                         broke(Rule::PacketDropped, "a {} packet to QP {:#x} is lost: {}",
                               name_of(packet.service), packet.destination_qp, explain(reason, 0))
                             .excused(is_too_late(reason)));
  if (!packet.is_local) port.network.hints.explain_absence(packet, reason);
}

[[gnu::noinline]] void Transport::on_hint(Qp* qp, Packet& hint) const {
  if (hint.kind != PacketKind::Probe) {
    if (qp != nullptr) qp->requester().on_hint(hint);
  } else if (qp == nullptr || !qp->responder().defers(hint)) {
    port.network.hints.echo(hint);
  }
}

void Transport::on_multicast(Packet& packet, Payload& payload) {
  Overdue::complete_all(queues.answered);
  if (packet.kind != PacketKind::Send || !packet.has(Packet::kHasGrh) ||
      !is_of_link_layer(port.identity, packet) ||
      (port.identity.is_ethernet() &&
       packet.roce.destination_mac != multicast_mac(packet.grh.dgid))) {
    return;
  }
  const std::span<Qp* const> members = multicast.members_of({packet.grh.dgid, packet.dlid});
  if (!members.empty()) port.note_received(packet, payload.size());
  for (Qp* const member : members) {
    if (member->options().block_multicast_loopback && is_own_copy(*member, packet)) continue;
    deliver(*member, packet, payload);
  }
}

std::optional<DropReason> Transport::check(const Qp& qp, const Packet& packet) const {
  if (!is_of_link_layer(port.identity, packet)) return DropReason::WrongLinkLayer;
  if (!is_to_own_gid(port.identity, packet)) return DropReason::WrongGid;
  if (port.identity.is_ethernet() && !packet.is_routable() &&
      is_behind_router(port, packet.source_lid)) {
    return DropReason::OtherSubnet;
  }
  // A QP in RESET has no port.
  if (&qp.transport() != this && qp.state() != IBV_QPS_RESET) return DropReason::WrongPort;
  if (packet.service != qp.service()) return DropReason::WrongService;
  if (!packet.has(Packet::kInvalidPkey) && qp.attributes().pkey_index == 0) return std::nullopt;
  return DropReason::WrongPkey;
}

void Transport::deliver(Qp& qp, Packet& packet, Payload& payload) {
  if (packet.source_lid == kWireLid && packet.has(Packet::kLast) &&
      payload.size() <= packet.mtu()) {
    // A last packet does not show what MTU it was cut for.
    packet.mtu_log2 = std::max(packet.mtu_log2, qp.attributes().mtu_log2);
  }
  if (observer != nullptr) observer->on_packet(qp, Direction::Received, packet, payload.size());
  const std::optional<DropReason> refused = check(qp, packet);
  if (refused == DropReason::WrongPkey) ++port.pkey_violations;
  if (!is_request(packet.kind)) {
    if (refused) return qp.requester().note_silence(DropReason::ResponseLost);
    return qp.requester().on_response(packet, payload);
  }
  if (refused)
    return drop(packet, *refused, refused == DropReason::WrongPort ? qp.port_number() : 0, &qp);

  // The responder cannot know this: it executes the request, and its answer goes astray.
  const QpAttributes& attributes = qp.attributes();
  if (packet.service != Service::Dc && packet.source_qp != attributes.remote_qp &&
      packet.source_lid == attributes.path.dlid && qp.state() != IBV_QPS_ERR) {
    port.network.hints.explain_loss(packet, DropReason::OtherPeerQp, attributes.remote_qp);
  }
  qp.responder().on_request(packet, payload);
}

}  // namespace hcasim::sim
