#pragma once

#include <array>
#include <vector>

#include "sim/format/completion.hpp"
#include "sim/transport/packet.hpp"

// A packet as a real wire would carry it, for captures, counters and the header room of UD.

namespace hcasim::sim {

inline constexpr uint32_t kLocalRouteSize = 8;
inline constexpr uint32_t kBaseHeaderSize = 12;
inline constexpr uint32_t kIcrcSize = 4;

using HeaderRoom = std::array<std::byte, sizeof(GlobalRouteHeader)>;

inline NetworkHeader network_of(const Packet& packet) {
  if (packet.roce.type == GidType::InfiniBand) return NetworkHeader::None;
  if (packet.roce.type == GidType::RoceV1) return NetworkHeader::RoceV1;
  return is_ipv4(packet.grh.source_gid) ? NetworkHeader::Ipv4 : NetworkHeader::Ipv6;
}

/// What the GRH of a UD packet with `payload` bytes gives as its length.
uint16_t datagram_length(const Packet& datagram, uint32_t payload);

/// The first 40 bytes of a UD receive: a GRH, an IPv6 header, or 20 zeros and an IPv4 header.
HeaderRoom header_room(const Packet& datagram);

/// Of a run with `payload` bytes: its packets, and their size with all headers and the ICRC.
struct WireSize {
  uint32_t packets;
  uint64_t bytes;
};

/// Every packet is counted, so this adds up sizes and builds no frame. Keep it true to `frame_of`.
inline WireSize wire_size(const Packet& run, uint32_t payload) {
  // By NetworkHeader: InfiniBand's local route header, or Ethernet's with its FCS, IP and UDP.
  static constexpr std::array<uint8_t, 4> kRouting{kLocalRouteSize, 18 + 40, 18 + 40 + 8,
                                                   18 + 20 + 8};
  // By PacketKind: the extended headers of a message's first packet.
  static constexpr std::array<uint8_t, static_cast<size_t>(PacketKind::Count)> kOpening{
      0, 16, 16, 28, 28, 4, 12, 4, 4, 4};

  const NetworkHeader network = network_of(run);
  uint32_t each = kRouting[static_cast<size_t>(network)] + kBaseHeaderSize + kIcrcSize;
  if (network == NetworkHeader::None && run.has(Packet::kHasGrh)) each += sizeof run.grh;
  if (run.service == Service::Ud) each += 8;
  if (run.service == Service::Xrc && is_request(run.kind)) each += 4;
  const uint32_t opening = kOpening[static_cast<size_t>(run.kind)];
  if (!carries_data(run.kind)) return {1, each + opening};

  const uint32_t count = packets_for(payload, run.mtu_log2);
  const bool opens = run.has(Packet::kFirst);
  const bool closes_with_word =
      run.kind == PacketKind::ReadResponse ? !opens || count > 1 : run.extra != Extra::None;
  return {count, uint64_t{count} * each + round_up(payload, 4) + (opens ? opening : 0) +
                     (closes_with_word && run.has(Packet::kLast) ? 4 : 0)};
}

/// The packet of `run` at `index` as an Ethernet frame, less the FCS. An InfiniBand packet comes as
/// RoCE v1, with its LIDs in the MACs.
std::vector<std::byte> frame_of(const Packet& run, Bytes payload, uint32_t index);

}  // namespace hcasim::sim
