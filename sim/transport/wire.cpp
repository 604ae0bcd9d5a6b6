#include "sim/transport/wire.hpp"

#include "sim/engine.hpp"
#include "sim/queue/qp.hpp"

namespace hcasim::sim {

Wire::Wire(Engine& engine) : engine_(engine), delayed_(engine.scheduler, engine.time) {}

bool Wire::is_in_use() const {
  return engine_.pacing.is_active() || !delayed_.empty() ||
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
  const uint32_t count = carries_data(run.kind) ? packets_for(payload.size(), run.mtu_log2) : 1;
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
  if (arrival <= now && !delayed_.holds(packet.destination_qp)) {
    return engine_.network.arrive(from, packet, payload);
  }

  std::vector<std::byte> bytes(payload.size());
  const bool intact = Payload(bytes).copy_from(payload);
  if (const Qp* const sender = engine_.qps.find(packet.source_qp)) sender->check_intact(intact);
  delayed_.hold(packet.destination_qp, arrival, std::move(bytes), {engine_.network, from, packet});
}

void Wire::Arrival::operator()(Bytes bytes) {
  Payload payload(bytes);
  network.arrive(from, packet, payload);
}

}  // namespace hcasim::sim
