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

std::optional<DropReason> check_port(Qp& qp, const Packet& packet) {
  const AdapterIdentity& identity = qp.adapter().identity;
  if (packet.destination_qp != kMulticastQp) {
    if (packet.dlid != identity.lid) return DropReason::WrongLid;
    if (packet.has(Packet::kHasGrh) && packet.grh.dgid != identity.gid(0)) {
      return DropReason::WrongGid;
    }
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
  if (to == engine_.fabric.self()) return {State::Local, most};

  const Fabric::Reservation reservation = engine_.fabric.reserve(
      to, sizeof(Packet) + std::min(most, mtu), sizeof(Packet) + most, when_full);
  if (reservation.gone) return {State::Gone, most};
  if (reservation.room.empty()) return {State::Full};
  const size_t room = reservation.room.size() - sizeof(Packet);
  return {State::Remote, room >= most ? most : static_cast<uint32_t>(room & ~size_t{mtu - 1}),
          reservation.room.data()};
}

bool Network::send(const Lane& lane, Packet& packet, Payload& payload) {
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
    notice.kind = PacketKind::Dropped;
    notice.code = static_cast<uint8_t>(reason);
    notice.extra_word = detail;
    notice.psn = request.psn;
    notice.destination_qp = request.source_qp;
    post(engine_.fabric.owner_of(request.source_qp), notice);
  } else if (receiver != nullptr && reason != DropReason::InError) {
    receiver->report(broke(Rule::PacketDropped, "a {} packet from QP {:#x} to this one is lost: {}",
                           name_of(request.service), request.source_qp, explain(reason, detail)));
  }
}

void Network::on_record(MemberId from, Bytes record) {
  Packet packet;
  if (const std::optional<Bytes> bytes = read_headers(record, packet)) {
    Payload payload(*bytes);
    deliver(from, packet, payload);
  }
}

void Network::deliver(MemberId from, Packet& packet, Payload& payload) {
  if (packet.has(Packet::kRelayed)) return engine_.xrc_relay.on_packet(from, packet, payload);
  if (packet.service == Service::Ud && packet.destination_qp == kMulticastQp) {
    return engine_.multicast.deliver(packet, payload);
  }
  if (Qp* const qp = engine_.qps.find(packet.destination_qp)) {
    deliver_to(*qp, packet, payload);
  } else if (is_request(packet.kind)) {
    drop(packet, DropReason::NoSuchQp);
  }
}

void Network::deliver_to(Qp& qp, Packet& packet, Payload& payload) {
  if (packet.kind == PacketKind::Dropped) {
    return qp.requester().on_dropped(packet.psn, static_cast<DropReason>(packet.code),
                                     packet.extra_word);
  }
  const std::optional<DropReason> refused = check_port(qp, packet);
  if (!is_request(packet.kind)) {
    if (refused) return qp.requester().on_response_lost();
    return qp.requester().on_response(packet, payload);
  }
  if (refused) return drop(packet, *refused, qp.adapter().identity.lid, &qp);
  qp.responder().on_request(packet, payload);
}

}  // namespace hcasim::sim
