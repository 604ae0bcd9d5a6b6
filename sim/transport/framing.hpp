#pragma once

#include <array>
#include <vector>

#include "sim/format/completion.hpp"
#include "sim/transport/packet.hpp"

// A packet as a real wire would carry it, for captures, counters and the header room of UD.

namespace hcasim::sim {

using HeaderRoom = std::array<std::byte, sizeof(GlobalRouteHeader)>;

NetworkHeader network_of(const Packet& packet);

/// The first 40 bytes of a UD receive: a GRH, an IPv6 header, or 20 zeros and an IPv4 header.
HeaderRoom header_room(const Packet& datagram);

/// Of a run with `payload` bytes: its packets, and their size with all headers and the ICRC.
struct WireSize {
  uint32_t packets;
  uint64_t bytes;
};
WireSize wire_size(const Packet& run, uint32_t payload);

/// The packet of `run` at `index` as an Ethernet frame, less the FCS. An InfiniBand packet comes as
/// RoCE v1, with its LIDs in the MACs.
std::vector<std::byte> frame_of(const Packet& run, Bytes payload, uint32_t index);

}  // namespace hcasim::sim
