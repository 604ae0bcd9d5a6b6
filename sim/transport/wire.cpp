#include "sim/transport/wire.hpp"

#include "sim/engine.hpp"
#include "sim/queue/qp.hpp"

namespace hcasim::sim {

bool Wire::is_in_use() const {
  return engine_.pacing.is_active() || !held_.empty() ||
         (!engine_.faults.is_empty() && engine_.faults.concerns_packets());
}

void Wire::carry(MemberId from, Packet& packet, Payload& payload) {
  if (packet.kind < PacketKind::Dropped && engine_.faults.concerns_packets()) {
    carry_singly(from, packet, payload);
  } else {
    hold(from, packet, payload, {});
  }
}

// Faults count packets as they would be on a real wire.
void Wire::carry_singly(MemberId from, const Packet& run, Payload& payload) {
  const bool is_data = run.kind == PacketKind::Send || run.kind == PacketKind::Write ||
                       run.kind == PacketKind::ReadResponse;
  const uint32_t count = is_data ? packets_for(payload.size(), run.mtu_log2) : 1;
  for (uint32_t i = 0; i < count; ++i) {
    Packet packet = run;
    packet.psn += i;
    packet.set(Packet::kFirst, run.has(Packet::kFirst) && i == 0);
    packet.set(Packet::kLast, run.has(Packet::kLast) && i + 1 == count);
    Payload piece = payload;
    if (i + 1 < count) piece.truncate(run.mtu());
    payload.drop_front(piece.size());

    const Qp* const receiver = engine_.qps.find(packet.destination_qp);
    const Fault* const fault =
        receiver != nullptr ? engine_.faults.hits_packet(*receiver) : nullptr;
    // A delayed packet is as good as lost until it comes, so it too can use up retries.
    if (fault != nullptr) engine_.network.lose(packet, DropReason::Injected);
    if (fault == nullptr || fault->kind == Fault::Kind::Delay) {
      hold(from, packet, piece, fault != nullptr ? fault->delay : Nanos{});
    }
  }
}

void Wire::hold(MemberId from, Packet& packet, Payload& payload, Nanos delay) {
  const Nanos now = engine_.time.now();
  const Adapter* const source = engine_.adapter_at(packet.source_lid);
  const uint32_t gbps = source != nullptr ? source->profile().link_gbps : 0;
  const Nanos arrival =
      engine_.pacing.arrival_time(now, packet.source_lid, gbps, payload.size()) + delay;
  if (arrival <= now && !destinations_.contains(packet.destination_qp)) {
    return engine_.network.arrive(from, packet, payload);
  }

  Held held{from, packet, std::vector<std::byte>(payload.size())};
  const bool intact = Payload(held.payload).copy_from(payload);
  if (const Qp* const sender = engine_.qps.find(packet.source_qp)) sender->check_intact(intact);
  held_bytes_ += sizeof held + payload.size();
  Destination& destination = destinations_[packet.destination_qp];
  destination = {std::max(arrival, destination.last_arrival), destination.held + 1};
  held_.emplace(destination.last_arrival, std::move(held));
  engine_.scheduler.start_timer(*this, held_.begin()->first);
}

void Wire::on_timer() {
  const Nanos now = engine_.time.now();
  while (!held_.empty() && held_.begin()->first <= now) {
    Held held = std::move(held_.extract(held_.begin()).mapped());
    held_bytes_ -= sizeof held + held.payload.size();
    if (--destinations_[held.packet.destination_qp].held == 0) {
      destinations_.erase(held.packet.destination_qp);
    }
    Payload payload(held.payload);
    engine_.network.arrive(held.from, held.packet, payload);
  }
  if (!held_.empty()) engine_.scheduler.start_timer(*this, held_.begin()->first);
}

}  // namespace hcasim::sim
