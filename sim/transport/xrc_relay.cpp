#include "sim/transport/xrc_relay.hpp"

#include <algorithm>

#include "sim/engine.hpp"
#include "sim/queue/qp.hpp"
#include "sim/transport/neighbours.hpp"

namespace hcasim::sim {
namespace {

Packet notice_about(uint32_t target, PacketKind kind) {
  Packet packet;
  packet.kind = kind;
  packet.set(Packet::kRelayed);
  packet.destination_qp = target;
  return packet;
}

}  // namespace

class XrcRelay::StandIn final : public EventSink {
 public:
  StandIn(Adapter& adapter, MemberId origin, const Packet& request)
      : origin_(origin),
        qp_(adapter, {.service = Service::Xrc, .xrc_domain = request.xrc.domain, .events = this},
            request.destination_qp) {
    qp_.move_to(IBV_QPS_RTS);
  }

  void serve(Packet& request, Payload& payload) {
    QpAttributes& attributes = qp_.attributes();
    attributes.path = way_back(qp_.adapter(), request);
    attributes.remote_qp = request.xrc.remote_qp;
    attributes.access = request.xrc.access;
    attributes.min_rnr_timer = request.xrc.min_rnr_timer;
    attributes.mtu_log2 = request.xrc.target_mtu_log2;
    attributes.max_responder_reads = std::min<uint8_t>(request.xrc.max_reads, kMaxResponderReads);
    qp_.responder().on_request(request, payload);
  }

  void on_async_event(ibv_event_type event) override {
    Packet notice = notice_about(qp_.number(), PacketKind::TargetEvent);
    notice.code = event;
    qp_.engine().network.post(origin_, notice);
  }

 private:
  MemberId origin_;
  Qp qp_;
};

XrcRelay::XrcRelay(Engine& engine) : engine_(engine) {}

XrcRelay::~XrcRelay() = default;

void XrcRelay::forward(Qp& target, MemberId to, Packet& request, Payload& payload) {
  Relay& relay = relays_[target.number()];
  if (request.has(Packet::kProbe)) {
    if (!engine_.fabric.is_alive(to)) return engine_.network.drop(request, DropReason::PeerDead);
    // Probes must not pile up in front of a stopped process, but one that starts must go whole.
    if (!relay.probe || request.psn - relay.probe->latest <= 0) {
      relay.probe = {.passes = !engine_.fabric.has_unread(to)};
    }
    relay.probe->latest = request.psn;
    if (!relay.probe->passes) return;
  } else {
    relay.probe.reset();
  }
  const QpAttributes& attributes = target.attributes();
  request.set(Packet::kRelayed);
  request.xrc.domain = target.config().xrc_domain;
  request.xrc.remote_qp = attributes.remote_qp;
  request.xrc.access = attributes.access;
  request.xrc.min_rnr_timer = attributes.min_rnr_timer;
  request.xrc.target_mtu_log2 = attributes.mtu_log2;
  request.xrc.max_reads = attributes.max_responder_reads;
  relay.members.insert(to);
  if (!engine_.network.post(to, request, payload)) {
    engine_.network.drop(request, DropReason::PeerDead);
  }
}

void XrcRelay::dismiss_stand_ins(Qp& target) {
  const auto relay = relays_.extract(target.number());
  if (relay.empty()) return;
  for (const MemberId member : relay.mapped().members) {
    Packet notice = notice_about(target.number(), PacketKind::TargetGone);
    engine_.network.post(member, notice);
  }
}

void XrcRelay::on_packet(MemberId from, Packet& packet, Payload& payload) {
  if (packet.kind == PacketKind::TargetGone) {
    stand_ins_.erase({from, packet.destination_qp});
  } else if (packet.kind == PacketKind::TargetEvent) {
    on_target_event(packet);
  } else if (is_request(packet.kind) && packet.service == Service::Xrc) {
    serve(from, packet, payload);
  }
}

void XrcRelay::serve(MemberId from, Packet& request, Payload& payload) {
  const std::pair key(from, request.destination_qp);
  if (!stand_ins_.contains(key)) {
    Adapter* const adapter = engine_.adapter_at(request.dlid);
    if (adapter == nullptr) {
      return engine_.network.drop(request, DropReason::NoSuchQp);
    }
    // A process that was killed could not dismiss its stand-ins.
    std::erase_if(stand_ins_,
                  [&](const auto& entry) { return !engine_.fabric.is_alive(entry.first.first); });
    stand_ins_[key] = std::make_unique<StandIn>(*adapter, from, request);
  }
  stand_ins_[key]->serve(request, payload);
}

void XrcRelay::on_target_event(const Packet& packet) {
  if (!relays_.contains(packet.destination_qp)) return;
  Qp& target = *engine_.qps.find(packet.destination_qp);
  if (packet.code == IBV_EVENT_QP_LAST_WQE_REACHED) {
    target.enter_error();
  } else if (packet.code >= IBV_EVENT_QP_FATAL && packet.code <= IBV_EVENT_QP_ACCESS_ERR) {
    target.raise(static_cast<ibv_event_type>(packet.code));
  }
}

}  // namespace hcasim::sim
