#include "sim/ib/xrc_relay.hpp"

#include "sim/ib/xrc_lender.hpp"
#include "sim/ib/xrc_stand_in.hpp"

namespace hcasim::sim {

XrcRelay::XrcRelay(Transport& transport) : transport_(transport) {}

XrcRelay::~XrcRelay() = default;

MemberId XrcRelay::foreign_owner(const Packet& packet) const {
  const Fabric& fabric = transport_.port.network.fabric;
  const MemberId owner =
      fabric.owner_of({packet.dlid, NumberSpace::Kind::Srq}, packet.transfer.srq);
  return owner != fabric.self() ? owner : MemberId::None;
}

XrcRelay::Lender* XrcRelay::lender_of(const Qp* target) const {
  const auto found = lenders_.find(target);
  return found != lenders_.end() ? found->second.get() : nullptr;
}

bool XrcRelay::take(Qp& target, Packet& request, Payload& payload) {
  if (request.has(Packet::kRelayed)) return false;
  if (lender_of(&target) == nullptr) {
    if (foreign_owner(request) == MemberId::None) return false;
    lenders_[&target] = std::make_unique<Lender>(*this, target);
  }
  // A copy, since within a process the packet is still the requester's.
  Packet copy = request;
  lender_of(&target)->take(copy, payload);
  return true;
}

bool XrcRelay::defers(Qp& target, Packet& probe) {
  const Lender* const lender = lender_of(&target);
  if (lender == nullptr || probe.service != Service::Xrc) return false;
  const bool is_behind = lender->is_behind();
  const MemberId awaited = is_behind ? lender->holder() : foreign_owner(probe);
  if (awaited == MemberId::None) return is_behind;
  if (const std::optional<Loss> loss = why_out_of_reach(target.network(), awaited)) {
    // A dead holder holds up the requests for others only briefly.
    if (is_behind && loss->reason == DropReason::PeerDead) return true;
    explain_silence(target, *loss);
    return false;
  }
  probe.set(Packet::kRelayed);
  return is_behind || target.network().hints.probe(awaited, probe);
}

void XrcRelay::before_acknowledging(const Qp& responder) {
  if (serving_ != nullptr && serving_->is(responder)) serving_->report();
}

void XrcRelay::dismiss_stand_ins(Qp& target) {
  if (const auto lender = lenders_.extract(&target)) lender.mapped()->dismiss_stand_ins();
}

void XrcRelay::mark(Qp& target, Snapshot& snapshot) {
  // Other processes are not rewound, so the target starts afresh with them.
  snapshot.on_restore([this, &target] { dismiss_stand_ins(target); });
}

void XrcRelay::on_packet(MemberId from, Packet& packet, Payload& payload) {
  switch (packet.kind) {
    case PacketKind::TargetGone: stand_ins_.erase({from, packet.destination_qp}); break;
    case PacketKind::TargetRecall: serve(from, packet, payload); break;
    case PacketKind::Probe: on_probe(from, packet); break;
    case PacketKind::TargetEvent:
    case PacketKind::TargetProgress:
    case PacketKind::Echo:
      if (Lender* const lender = lender_of(transport_.find(packet.destination_qp))) {
        lender->on_notice(from, packet);
      }
      break;
    default:
      if (is_request(packet.kind) && packet.service == Service::Xrc) serve(from, packet, payload);
  }
}

void XrcRelay::serve(MemberId from, Packet& packet, Payload& payload) {
  const std::pair key(from, packet.destination_qp);
  if (!stand_ins_.contains(key)) {
    Fabric& fabric = transport_.port.network.fabric;
    // A process that was killed could not dismiss its stand-ins.
    std::erase_if(stand_ins_,
                  [&](const auto& entry) { return !fabric.is_alive(entry.first.first); });
    stand_ins_[key] = std::make_unique<StandIn>(transport_, from, packet);
  }
  serving_ = stand_ins_[key].get();
  serving_->serve(packet, payload);
  serving_ = nullptr;
}

void XrcRelay::on_probe(MemberId from, Packet& probe) {
  Network& network = transport_.port.network;
  const MemberId requester =
      network.fabric.owner_of({probe.source_lid, NumberSpace::Kind::Qp}, probe.source_qp);
  if (const std::optional<Obstacle> obstacle = network.connect(requester)) {
    // Our echo would be lost like our responses, so the target gives it.
    probe.kind = PacketKind::Echo;
    probe.code = static_cast<uint8_t>(obstacle->is_ours ? DropReason::PeerCannotLink
                                                        : DropReason::CannotLink);
    probe.key = obstacle->code;
    network.pass(from, probe);
    return;
  }
  const auto stand_in = stand_ins_.find({from, probe.destination_qp});
  if (stand_in == stand_ins_.end() || !stand_in->second->defers(probe)) network.hints.echo(probe);
}

}  // namespace hcasim::sim
