#include "sim/transport/multicast.hpp"

#include <algorithm>

#include "sim/engine.hpp"
#include "sim/queue/qp.hpp"

namespace hcasim::sim {
namespace {

bool reaches(const Adapter& adapter, bool is_roce) {
  return adapter.port_is_up && adapter.identity.is_ethernet() == is_roce;
}

}  // namespace

Status Multicast::attach(Qp& qp, const Group& group) {
  const Profile& profile = qp.adapter().profile();
  if (!members_.contains(group) && members_.size() >= profile.max_multicast_groups) {
    return Error{ENOMEM, "there are too many multicast groups"};
  }
  std::vector<Qp*>& members = members_[group];
  const auto same_adapter = [&](Qp* member) { return &member->adapter() == &qp.adapter(); };
  if (std::ranges::count_if(members, same_adapter) >= profile.max_multicast_attachments) {
    return Error{ENOMEM, "the multicast group is full"};
  }
  members.push_back(&qp);
  engine_.fabric.listen(Channel::Multicast, true);
  return {};
}

void Multicast::detach(Qp& qp, const Group& group) {
  std::erase(members_[group], &qp);
  if (members_[group].empty()) members_.erase(group);
  engine_.fabric.listen(Channel::Multicast, !members_.empty());
}

void Multicast::send(Packet& packet, Payload& payload) {
  for (const MemberId member : engine_.fabric.listeners(Channel::Multicast)) {
    engine_.network.post(member, packet, payload);
  }
  deliver(packet, payload);
}

void Multicast::deliver(Packet& packet, Payload& payload) {
  const auto group = members_.find({packet.grh.dgid, packet.dlid});
  if (packet.kind != PacketKind::Send || !packet.has(Packet::kHasGrh) || group == members_.end()) {
    return;
  }
  const bool is_roce = packet.roce.type != GidType::InfiniBand;
  if (is_roce && packet.roce.destination_mac != multicast_mac(packet.grh.dgid)) return;
  for (Adapter& adapter : engine_.adapters) {
    const auto is_on_it = [&](const Qp* member) { return &member->adapter() == &adapter; };
    if (reaches(adapter, is_roce) && std::ranges::any_of(group->second, is_on_it)) {
      note_received(adapter, packet, payload.size());
    }
  }
  for (Qp* const member : group->second) {
    if (!reaches(member->adapter(), is_roce)) continue;
    if (member->config().block_multicast_loopback && member->number() == packet.source_qp) continue;
    engine_.network.deliver_to(*member, packet, payload);
  }
}

}  // namespace hcasim::sim
