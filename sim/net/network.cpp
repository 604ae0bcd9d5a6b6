#include "sim/net/network.hpp"

#include <algorithm>

namespace hcasim::sim {
namespace {

using State = Network::Lane::State;

static_assert(sizeof(Packet) + kPortMtu <= Fabric::kGuaranteedRecordSize);

/// Bounds how long one QP keeps the device from the others.
constexpr uint32_t kLargestRun = 256 << 10;

bool passes_a_port(const Packet& packet) {
  return is_real(packet.kind) && !packet.has(Packet::kRelayed);
}

}  // namespace

void Network::plug_in(LocalPort& port) {
  ports_.push_back(&port);
  // A fabric of one process has not been told whose QP numbers lie behind such a port.
  if (!port.identity.is_first_port()) fabric.announce(port.identity.port());
  if (port.identity.uplink) wire = &channels.part<Wire>(fabric, port.identity);
}

LocalPort* Network::local_port(uint16_t lid) const {
  for (LocalPort* const port : ports_) {
    if (port->identity.lid == lid) return port;
  }
  return nullptr;
}

Network::Lane Network::open(MemberId to, uint32_t wanted, uint32_t mtu,
                            Fabric::WhenFull when_full) {
  const uint32_t most = std::min(wanted, kLargestRun);
  if (to == MemberId::None) return {State::Gone, most};
  if (to == fabric.self()) {
    const bool must_wait = impairment.is_full() && when_full != Fabric::WhenFull::Keep;
    return {must_wait ? State::Full : State::Local, most};
  }

  const Fabric::Reservation reservation =
      fabric.reserve(to, sizeof(Packet) + std::min(most, mtu), sizeof(Packet) + most, when_full);
  if (reservation.gone) return {State::Gone, most, nullptr, reservation.cause};
  if (reservation.room.empty()) return {State::Full};
  const size_t room = reservation.room.size() - sizeof(Packet);
  return {State::Remote, room >= most ? most : static_cast<uint32_t>(room & ~size_t{mtu - 1}),
          reservation.room.data()};
}

bool Network::carry(const Lane& lane, Packet& packet, Payload& payload) {
  if (lane.state == State::Local) return impairment.carry(fabric.self(), packet, payload);
  if (lane.state != State::Remote) return true;

  const size_t header_size = write_headers(packet, lane.record);
  const bool intact = Payload({lane.record + header_size, payload.size()}).copy_from(payload);
  fabric.commit(header_size + payload.size());
  return intact;
}

bool Network::send(LocalPort& from, const Lane& lane, Packet& packet, Payload& payload) {
  if (!from.is_up) {
    hints.explain_loss(packet, DropReason::PortDown);
    return true;
  }
  if (!from.fits(packet, payload.size())) {
    hints.explain_excess(packet, from.mtu);
    return true;
  }
  from.note_sent(packet, payload);
  return carry(lane, packet, payload);
}

[[gnu::noinline]] std::optional<Loss> Network::multicast(LocalPort& from, Packet& packet,
                                                         Payload& payload) {
  if (!from.is_up || !from.fits(packet, payload.size())) return std::nullopt;
  from.note_sent(packet, payload);
  const std::optional<Loss> loss =
      group_.send([&](MemberId member) { return pass(member, packet, payload); });
  arrive(fabric.self(), packet, payload);
  return loss;
}

void Network::count_attachments(int change) {
  attachments_ += change;
  fabric.listen(Channel::Multicast, attachments_ > 0);
}

bool Network::pass(MemberId to, Packet& packet, Payload payload) {
  if (payload.size() > kPortMtu) return false;
  const Lane lane = open(to, payload.size(), kPortMtu, Fabric::WhenFull::Keep);
  carry(lane, packet, payload);
  return lane.state == State::Local || lane.state == State::Remote;
}

bool Network::is_paused() const {
  while (!pauses_.empty() && !pauses_.front().lasts()) pauses_.pop_front();
  return !pauses_.empty();
}

[[gnu::flatten, gnu::noinline]] void Network::on_record(MemberId from, Bytes record) {
  Packet packet;
  const std::optional<Bytes> bytes = read_headers(record, packet);
  if (!bytes) return channels.on_record(from, record);
  Payload payload(*bytes);
  if (passes_a_port(packet) && captures_for(from)) capture->add(packet, payload);
  impairment.carry(from, packet, payload);
}

void Network::arrive(MemberId from, Packet& packet, Payload& payload) {
  if (!hints.admit(packet, payload)) return;
  packet.is_local = from == fabric.self();
  if (packet.is_multicast()) {
    for (LocalPort* const port : ports_) {
      if (port->is_up && port->fits(packet, payload.size())) {
        port->receiver->on_multicast(packet, payload);
      }
    }
    return;
  }
  LocalPort* const port = local_port(packet.dlid);
  if (port == nullptr) return;
  if (is_real(packet.kind) && !port->is_up) return hints.explain_loss(packet, DropReason::PortDown);
  if (!port->fits(packet, payload.size())) {
    if (packet.source_lid == kWireLid) port->count(Counter::Malformed);
    return hints.explain_excess(packet, port->mtu);
  }
  if (passes_a_port(packet)) port->note_received(packet, payload.size());
  port->receiver->on_packet(from, packet, payload);
}

}  // namespace hcasim::sim
