#include "sim/ethernet/switch.hpp"

#include <algorithm>

#include "sim/engine.hpp"
#include "sim/observe/traffic.hpp"
#include "sim/queue/qp.hpp"
#include "sim/transport/neighbours.hpp"

namespace hcasim::sim::ethernet {
namespace {

using Stage = FlowRule::Stage;

constexpr Mac kBroadcast{0xff, 0xff, 0xff, 0xff, 0xff, 0xff};

}  // namespace

Switch::Switch(Engine& engine) : engine_(engine), delayed_(engine.scheduler, engine.time) {}

Switch& Switch::of(Engine& engine) { return engine.channels.part<Switch>(); }

void Switch::add(const Adapter& adapter, Direction direction, const FlowRule& rule) {
  (direction == Direction::Ingress ? ingress_ : egress_)[adapter.identity.lid].add(rule);
  engine_.fabric.listen(kChannel, !ingress_.empty());
}

void Switch::remove(const Adapter& adapter, Direction direction, const FlowRule& rule) {
  auto& tables = direction == Direction::Ingress ? ingress_ : egress_;
  const auto table = tables.find(adapter.identity.lid);
  table->second.remove(rule);
  if (table->second.empty()) tables.erase(table);
  engine_.fabric.listen(kChannel, !ingress_.empty());
}

const FlowRule* Switch::twin_of(const Adapter& adapter, Direction direction,
                                const FlowRule& rule) const {
  const auto& tables = direction == Direction::Ingress ? ingress_ : egress_;
  const auto table = tables.find(adapter.identity.lid);
  return table != tables.end() ? table->second.twin_of(rule) : nullptr;
}

bool Switch::has_room() {
  listeners_ = engine_.fabric.listeners(kChannel);
  return delayed_.held_bytes() < kCapacity && std::ranges::all_of(listeners_, [&](MemberId member) {
           constexpr size_t kSize = Fabric::kGuaranteedRecordSize;
           const auto trial =
               engine_.fabric.reserve(member, kSize, kSize, Fabric::WhenFull::KeepIfStopped);
           return trial.gone || !trial.room.empty();
         });
}

void Switch::send(const Qp& sender, Bytes frame) {
  Adapter& port = sender.adapter();
  if (!port.port_is_up) return;
  if (const auto table = egress_.find(port.identity.lid);
      table != egress_.end() && table->second.steer(parse(frame), Stage::Normal).is_dropped) {
    return;
  }
  note_frame_sent(port, frame);
  if (engine_.observer != nullptr) {
    engine_.observer->on_frame(sender, Observer::Direction::Sent, frame);
  }

  const Origin origin{sender.number(), port.identity.lid};
  if (!listeners_.empty()) {
    Frame message(sizeof origin + frame.size());
    std::memcpy(message.data(), &origin, sizeof origin);
    std::ranges::copy(frame, message.begin() + sizeof origin);
    for (const MemberId member : listeners_) engine_.channels.send(member, kChannel, message);
  }
  cross(engine_.fabric.self(), origin, frame);
}

void Switch::on_message(MemberId from, Bytes message) {
  ByteReader reader(message);
  Origin origin{};
  // Nothing holds up the senders of other processes when delayed frames have filled our buffer.
  if (reader.take(origin) && origin.port <= UINT16_MAX && reader.remaining() >= kShortestFrame &&
      reader.remaining() <= kLongestFrame && delayed_.held_bytes() < 2 * kCapacity) {
    cross(from, origin, reader.rest());
  }
}

void Switch::carry(LaneId lane, Nanos time, Bytes frame, Arrival arrive) {
  if (time <= engine_.time.now() && !delayed_.holds(lane)) return arrive(frame);
  delayed_.hold(lane, time, Frame(frame.begin(), frame.end()), std::move(arrive));
}

void Switch::cross(MemberId from, const Origin& origin, Bytes frame) {
  Nanos time{};
  if (engine_.pacing.is_active()) {
    const Adapter* const source = engine_.adapter_at(origin.port);
    const uint32_t gbps = source != nullptr ? source->profile().link_gbps : 0;
    time = engine_.pacing.arrival_time(engine_.time.now(), origin.port, gbps, frame.size());
  }
  carry({LaneKind::FromPort, origin.port}, time, frame, [this, from, origin](Bytes arrived) {
    for (const auto& [lid, table] : ingress_)
      enter(*engine_.adapter_at(lid), table, from, origin, arrived);
  });
}

void Switch::enter(Adapter& port, const FlowTable& table, MemberId from, const Origin& origin,
                   Bytes frame) {
  if (!port.port_is_up) return;
  const Headers headers = parse(frame);
  const Mac& destination = headers.destination_mac;
  const bool is_ours = destination == port.identity.mac();
  const bool is_looped = origin.port == port.identity.lid;

  // Default rules get only what the net device leaves.
  Stage last = is_ours || destination == kBroadcast ? Stage::Normal : Stage::Default;
  if (!is_ours && !headers.is_multicast()) {
    if (is_looped) {
      last = Stage::Sniffer;
    } else if (port_with(engine_, destination)) {
      return;
    }
  }
  if (last != Stage::Sniffer) note_frame_received(port, frame, from);
  for (const FlowTable::Match& match : table.steer(headers, last).matches) {
    if (is_looped && !match.is_sniffer && is_kept_from(*match.qp, origin, headers)) continue;
    hand_over(match, headers, frame);
  }
}

bool Switch::is_kept_from(const Qp& receiver, const Origin& origin, const Headers& headers) const {
  if (receiver.adapter().profile().family == Family::Mlx4) {
    return receiver.number() == origin.qp && receiver.config().block_multicast_loopback &&
           headers.is_multicast();
  }
  const Qp* const sender = engine_.qps.find(origin.qp);
  const RawQueue& queue = *receiver.config().raw;
  return sender != nullptr && sender->config().raw &&
         sender->config().raw->domain == queue.domain &&
         !(headers.is_multicast() ? queue.loops_back_multicast : queue.loops_back_unicast);
}

void Switch::hand_over(const FlowTable::Match& match, const Headers& headers, Bytes frame) {
  Reception reception{.headers = headers, .flow_tag = match.tag};
  Qp* queue = match.qp;
  if (const auto& spreading = match.qp->config().raw->spreading) {
    const bool has_states = queue->adapter().profile().family == Family::Mlx4;
    if (has_states && queue->state() != IBV_QPS_RTR)
      return report_loss(*queue, DropReason::NotReady);
    reception.hash = spreading->hash(headers);
    queue = &spreading->queue_of(reception.hash);
  }
  const Fault* const fault =
      engine_.faults.is_empty() ? nullptr : engine_.faults.hits_packet(*queue);
  if (fault == nullptr && delayed_.empty()) return receive(*queue, frame, reception);
  if (fault != nullptr && fault->kind != Fault::Kind::Delay) return;

  const Nanos time = fault != nullptr ? engine_.time.now() + fault->delay : Nanos{};
  carry({LaneKind::ToQueue, queue->number()}, time, frame,
        [this, number = queue->number(), reception](Bytes arrived) {
          Qp* const still_there = engine_.qps.find(number);
          if (still_there != nullptr && still_there->config().raw) {
            receive(*still_there, arrived, reception);
          }
        });
}

}  // namespace hcasim::sim::ethernet
