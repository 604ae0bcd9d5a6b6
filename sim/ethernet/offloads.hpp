#pragma once

#include <cstdint>

// What the WQEs and CQEs of a raw packet queue add to those of the other queues.

namespace hcasim::sim::ethernet {

struct SendOffloads {
  enum class Shape : uint8_t {
    /// The segments make one frame.
    Single,
    /// TSO: the first segment is the headers, which are repeated for each `mss` bytes of the rest.
    LargeSend,
    /// Each segment is a frame.
    MultiPacket,
  };

  Shape shape = Shape::Single;
  bool network_checksum : 1 = false;
  bool transport_checksum : 1 = false;
  /// mlx4 adds InfiniBand's checksum unless it is told not to.
  bool wants_icrc : 1 = false;
  uint16_t mss = 0;
  /// Of a tag to insert; 0 for none.
  uint16_t tag_type = 0;
  uint16_t vlan = 0;
};

struct RawQueue;
struct Reception;

}  // namespace hcasim::sim::ethernet
