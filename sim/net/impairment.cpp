#include "sim/net/impairment.hpp"

#include "sim/net/network.hpp"
#include "sim/net/transport_headers.hpp"

namespace hcasim::sim {

bool Impairment::carry(MemberId from, Packet& packet, Payload& payload) {
  if (delayed_.empty()) torn_until_ = {};
  if (faults != nullptr && faults->concerns_links() && is_real(packet.kind) &&
      !packet.is_multicast() && !packet.has(Packet::kRelayed)) {
    return carry_singly(from, packet, payload);
  }
  // A packet that a fault has delayed is as good as lost until it comes, so probes overtake it.
  const bool overtakes = (packet.kind == PacketKind::Probe || packet.kind == PacketKind::Echo) &&
                         delayed_.is_late({packet.dlid, packet.destination_qp});
  const Nanos rest = payload.size() > sizeof(uint64_t) ? tear(packet, payload) : Nanos{};
  if (!overtakes && (pacing_.is_active() || !delayed_.empty() || rest > Nanos{})) {
    const bool intact = hold(from, packet, payload, rest, /*is_late=*/false);
    if (rest > Nanos{}) torn_until_ = scheduler_.now() + rest;
    return intact;
  }
  network_.arrive(from, packet, payload);
  return true;
}

[[gnu::noinline]] Nanos Impairment::tear(const Packet& packet, const Payload& payload) {
  if (!packet.has(Packet::kFirst) || !carries_data(packet.kind) || packet.is_multicast() ||
      packet.has(Packet::kRelayed) || delayed_.holds({packet.dlid, packet.destination_qp})) {
    return {};
  }
  LocalPort* const port = network_.local_port(packet.dlid);
  return port != nullptr && port->is_up && port->fits(packet, payload.size())
             ? port->receiver->land_first_line(packet, payload)
             : Nanos{};
}

// Faults count packets as a cable would carry them.
[[gnu::noinline]] bool Impairment::carry_singly(MemberId from, const Packet& run,
                                                Payload& payload) {
  const uint32_t count = packets_in(run, payload.size());
  const LocalPort* const port = network_.local_port(run.dlid);
  bool intact = true;
  for (uint32_t i = 0; port != nullptr && i < count; ++i) {
    Packet packet = run;
    packet.psn += i;
    packet.set(Packet::kFirst, run.has(Packet::kFirst) && i == 0);
    packet.set(Packet::kLast, run.has(Packet::kLast) && i + 1 == count);
    Payload piece = payload;
    if (i + 1 < count) piece.truncate(run.mtu());
    payload.drop_front(piece.size());

    const std::optional<Nanos> delay = faults->delay_for(*port, packet.destination_qp);
    if (delay) network_.hints.explain_loss(packet, DropReason::Injected);
    if (delay == LinkFaults::kForEver) continue;
    intact &= hold(from, packet, piece, delay.value_or(Nanos{}), /*is_late=*/delay > Nanos{});
  }
  return intact;
}

Nanos Impairment::arrival_time(uint16_t lid, uint32_t size) const {
  const LocalPort* const source = network_.local_port(lid);
  const uint32_t gbps = source != nullptr ? source->identity.profile->link_gbps : 0;
  return pacing_.arrival_time(scheduler_.now(), lid, gbps, size);
}

[[gnu::noinline]] bool Impairment::hold(MemberId from, Packet& packet, Payload& payload,
                                        Nanos delay, bool is_late) {
  // A torn message holds up all that follows it, or tearing would change the order of CQEs.
  const bool is_behind_tear =
      torn_until_ != Nanos{} && delay == Nanos{} && is_real(packet.kind) && !pacing_.is_active();
  Nanos arrival{};
  if (is_real(packet.kind)) {
    arrival =
        is_behind_tear ? torn_until_ : arrival_time(packet.source_lid, payload.size()) + delay;
  }
  const std::pair lane(packet.dlid, packet.destination_qp);
  if (!is_behind_tear && arrival <= scheduler_.now() && !delayed_.holds(lane)) {
    network_.arrive(from, packet, payload);
    return true;
  }
  const auto arrive = [this, from](Bytes held) {
    Packet headers;
    std::memcpy(&headers, held.data(), sizeof headers);
    Payload whole(held.subspan(sizeof headers));
    network_.arrive(from, headers, whole);
  };
  const std::span room =
      delayed_.hold(lane, arrival, sizeof packet + payload.size(), arrive, is_late);
  std::memcpy(room.data(), &packet, sizeof packet);
  return Payload(room.subspan(sizeof packet)).copy_from(payload);
}

}  // namespace hcasim::sim
