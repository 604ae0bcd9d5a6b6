#include "sim/transport/packet.hpp"

namespace hcasim::sim {
namespace {

/// Calls `visit` on each header after the first that `packet` uses, until one returns false.
template <class AnyPacket, class Visit>
bool visit_extensions(AnyPacket& packet, Visit visit) {
  const bool is_xrc = packet.service == Service::Xrc && is_request(packet.kind);
  const bool has_transfer = is_xrc || (is_request(packet.kind) && packet.kind != PacketKind::Send);
  const bool is_dc = packet.service == Service::Dc && is_request(packet.kind);
  return (!has_transfer || visit(packet.transfer)) &&
         (!is_atomic(packet.kind) || visit(packet.atomic)) &&
         (!packet.has(Packet::kHasGrh) || (visit(packet.grh) && visit(packet.roce))) &&
         (!is_xrc || visit(packet.xrc)) && (!is_dc || visit(packet.dc));
}

constexpr bool is_mtu(uint8_t log2) { return log2 >= 8 && log2 <= 12; }

bool is_well_formed(const Packet& packet) {
  return packet.kind < PacketKind::Count && packet.service <= Service::Dc &&
         packet.extra <= Extra::InvalidateKey && packet.rule < Rule::Count &&
         is_mtu(packet.mtu_log2) && is_mtu(packet.xrc.target_mtu_log2) &&
         packet.service_level < 16 && packet.roce.type <= GidType::RoceV2 &&
         packet.source_qp <= kMulticastQp && packet.destination_qp <= kMulticastQp;
}

}  // namespace

size_t write_headers(const Packet& packet, std::byte* record) {
  size_t size = 0;
  const auto append = [&](const auto& header) {
    std::memcpy(record + size, &header, sizeof header);
    size += sizeof header;
    return true;
  };
  append(static_cast<const BaseHeader&>(packet));
  visit_extensions(packet, append);
  return size;
}

std::optional<Bytes> read_headers(Bytes record, Packet& packet) {
  ByteReader reader(record);
  const auto take = [&](auto& header) { return reader.take(header); };
  if (!take(static_cast<BaseHeader&>(packet)) || !visit_extensions(packet, take) ||
      !is_well_formed(packet) || reader.remaining() > kMaxMessageSize) {
    return std::nullopt;
  }
  return reader.rest();
}

std::string explain(DropReason reason, uint32_t detail) {
  switch (reason) {
    case DropReason::NoSuchQp: return "no such QP exists";
    case DropReason::WrongLid: return text("that QP is at LID {:#x}", detail);
    case DropReason::WrongGid: return "the destination GID is not that port's";
    case DropReason::WrongService: return "that QP is of another type";
    case DropReason::WrongPkey: return "a pkey_index names an empty entry; only entry 0 has a key";
    case DropReason::WrongQkey: return text("that QP's Q_Key is {:#x}", detail);
    case DropReason::WrongDcKey: return "that DC target has another access key";
    case DropReason::NotReady: return "that QP has not reached RTR";
    case DropReason::InError: return "that QP is in the error state";
    case DropReason::NoReceive: return "no receive was posted";
    case DropReason::OtherPeerLid: return text("that QP is connected to LID {:#x}", detail);
    case DropReason::OtherPeerQp: return text("that QP sends its answers to QP {:#x}", detail);
    case DropReason::ResponseLost: return "its answers do not reach this QP";
    case DropReason::PsnAhead: return text("that QP expects the earlier PSN {:#x}", detail);
    case DropReason::PsnBehind: return text("that QP expects the later PSN {:#x}", detail);
    case DropReason::PeerDead: return "its process has ended";
    case DropReason::PortDown: return "a port has been taken down";
    case DropReason::Injected: return "its packets are being dropped or delayed";
    case DropReason::WrongPort: return "that QP is on another port";
    case DropReason::OtherPeerPort: return "that QP is connected to another port";
    case DropReason::OtherRoceVersion: return "that QP's source GID is of the other RoCE version";
  }
  return "it was dropped";
}

}  // namespace hcasim::sim
