#include "sim/transport/network.hpp"

#include <algorithm>

#include "sim/engine.hpp"
#include "sim/queue/qp.hpp"

namespace hcasim::sim {
namespace {

using State = Network::Lane::State;

static_assert(sizeof(Packet) + kPortMtu <= Fabric::kGuaranteedRecordSize);

/// Bounds how long one QP keeps the engine from the others.
constexpr uint32_t kLargestRun = 256 << 10;

bool is_on_the_wire(const Packet& packet) {
  return packet.kind < PacketKind::Dropped && !packet.has(Packet::kRelayed);
}

std::optional<DropReason> check_address(const AdapterIdentity& identity, const Packet& packet) {
  if (identity.is_ethernet() == (packet.roce.type == GidType::InfiniBand))
    return DropReason::WrongPort;
  if (packet.dlid != identity.lid) {
    return identity.is_ethernet() ? DropReason::WrongPort : DropReason::WrongLid;
  }
  if (!packet.has(Packet::kHasGrh)) return std::nullopt;
  const Gid& dgid = packet.grh.dgid;
  const bool is_ours = identity.is_ethernet() ? identity.has_address(dgid) || is_loopback(dgid)
                                              : dgid == identity.gid(0);
  return is_ours ? std::nullopt : std::optional(DropReason::WrongGid);
}

std::optional<DropReason> check_port(Qp& qp, const Packet& packet) {
  if (packet.destination_qp != kMulticastQp) {
    if (const auto refused = check_address(qp.adapter().identity, packet)) return refused;
  }
  if (packet.service != qp.service()) return DropReason::WrongService;
  if (packet.has(Packet::kInvalidPkey) || qp.attributes().pkey_index != 0) {
    ++qp.adapter().pkey_violations;
    return DropReason::WrongPkey;
  }
  return std::nullopt;
}

}  // namespace

Network::Lane Network::open(MemberId to, uint32_t wanted, uint32_t mtu,
                            Fabric::WhenFull when_full) {
  const uint32_t most = std::min(wanted, kLargestRun);
  if (to == MemberId::None) return {State::Gone, most};
  if (to == engine_.fabric.self()) {
    const bool must_wait = engine_.wire.is_full() && when_full != Fabric::WhenFull::Keep;
    return {must_wait ? State::Full : State::Local, most};
  }

  const Fabric::Reservation reservation = engine_.fabric.reserve(
      to, sizeof(Packet) + std::min(most, mtu), sizeof(Packet) + most, when_full);
  if (reservation.gone) return {State::Gone, most};
  if (reservation.room.empty()) return {State::Full};
  const size_t room = reservation.room.size() - sizeof(Packet);
  return {State::Remote, room >= most ? most : static_cast<uint32_t>(room & ~size_t{mtu - 1}),
          reservation.room.data()};
}

bool Network::send(const Lane& lane, Packet& packet, Payload& payload) {
  if (is_down(packet.source_lid)) {
    lose(packet, DropReason::PortDown);
    return true;
  }
  if (lane.state == State::Local) deliver(engine_.fabric.self(), packet, payload);
  if (lane.state != State::Remote) return true;

  const size_t header_size = write_headers(packet, lane.record);
  const bool intact = Payload({lane.record + header_size, payload.size()}).copy_from(payload);
  engine_.fabric.commit(header_size + payload.size());
  return intact;
}

bool Network::post(MemberId to, Packet& packet, Bytes payload) {
  Payload extents(payload);
  return post(to, packet, extents);
}

bool Network::post(MemberId to, Packet& packet, Payload& payload) {
  if (payload.size() > kPortMtu) return false;
  const Lane lane = open(to, payload.size(), kPortMtu, Fabric::WhenFull::Keep);
  send(lane, packet, payload);
  return lane.state == State::Local || lane.state == State::Remote;
}

void Network::drop(const Packet& request, DropReason reason, uint32_t detail, Qp* receiver) {
  if (is_reliable(request.service)) {
    Packet notice;
    notice.extra_word = detail;
    notice.psn = request.psn;
    notify(request.source_qp, notice, reason);
  } else if (receiver != nullptr && reason != DropReason::InError) {
    // A member that only sends to its group has no use for its own copy.
    const bool is_own_copy =
        request.destination_qp == kMulticastQp && receiver->number() == request.source_qp;
    if (is_own_copy && reason == DropReason::NoReceive) return;
    receiver->report(broke(Rule::PacketDropped, "a {} packet from QP {:#x} to this one is lost: {}",
                           name_of(request.service), request.source_qp, explain(reason, detail)));
  }
}

void Network::lose(const Packet& packet, DropReason reason) {
  if (is_request(packet.kind)) return drop(packet, reason);
  Packet notice;
  notice.set(Packet::kOfResponse);
  notify(packet.destination_qp, notice, reason);
}

void Network::notify(uint32_t requester, Packet notice, DropReason reason) {
  notice.kind = PacketKind::Dropped;
  notice.code = static_cast<uint8_t>(reason);
  notice.destination_qp = requester;
  post(engine_.fabric.owner_of(requester), notice);
}

void Network::note_port_change() {
  ++engine_.revision;
  any_port_is_down_ = !std::ranges::all_of(engine_.adapters, &Adapter::port_is_up);
}

// Our own notices have no LIDs, and so always pass.
bool Network::is_down(uint16_t lid) const {
  if (!any_port_is_down_) return false;
  const Adapter* const adapter = engine_.adapter_at(lid);
  return adapter != nullptr && !adapter->port_is_up;
}

void Network::on_record(MemberId from, Bytes record) {
  Packet packet;
  if (const std::optional<Bytes> bytes = read_headers(record, packet)) {
    Payload payload(*bytes);
    if (Capture* const capture = engine_.capture.get();
        capture != nullptr && is_on_the_wire(packet) && !capture->is_shared_with(from)) {
      capture->add(packet, payload);
    }
    deliver(from, packet, payload);
  } else {
    engine_.channels.on_record(from, record);
  }
}

void Network::deliver(MemberId from, Packet& packet, Payload& payload) {
  if (engine_.wire.is_in_use()) return engine_.wire.carry(from, packet, payload);
  arrive(from, packet, payload);
}

void Network::arrive(MemberId from, Packet& packet, Payload& payload) {
  if (packet.kind < PacketKind::Dropped && is_down(packet.dlid))
    return lose(packet, DropReason::PortDown);
  if (packet.has(Packet::kRelayed)) return engine_.xrc_relay.on_packet(from, packet, payload);
  if (packet.service == Service::Ud && packet.destination_qp == kMulticastQp) {
    return engine_.multicast.deliver(packet, payload);
  }
  Qp* const qp = engine_.qps.find(packet.destination_qp);
  Adapter* const port = qp != nullptr && qp->adapter().identity.lid == packet.dlid
                            ? &qp->adapter()
                            : engine_.adapter_at(packet.dlid);
  if (port != nullptr && is_on_the_wire(packet)) note_received(*port, packet, payload.size());
  if (qp != nullptr) {
    deliver_to(*qp, packet, payload);
  } else if (is_request(packet.kind)) {
    drop(packet, DropReason::NoSuchQp);
  }
}

void Network::deliver_to(Qp& qp, Packet& packet, Payload& payload) {
  if (packet.kind == PacketKind::Dropped) {
    const auto reason = static_cast<DropReason>(packet.code);
    if (packet.has(Packet::kOfResponse)) return qp.requester().on_response_lost(reason);
    return qp.requester().on_dropped(packet.psn, reason, packet.extra_word);
  }
  if (engine_.observer != nullptr) {
    engine_.observer->on_packet(qp, Observer::Direction::Received, packet, payload.size());
  }
  const std::optional<DropReason> refused = check_port(qp, packet);
  if (!is_request(packet.kind)) {
    if (refused) return qp.requester().on_response_lost(DropReason::ResponseLost);
    return qp.requester().on_response(packet, payload);
  }
  if (refused) return drop(packet, *refused, qp.adapter().identity.lid, &qp);
  qp.responder().on_request(packet, payload);
}

}  // namespace hcasim::sim
