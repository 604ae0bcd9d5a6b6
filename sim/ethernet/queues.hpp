#pragma once

#include <optional>

#include "sim/ethernet/steering.hpp"

namespace hcasim::sim {
enum class DropReason : uint8_t;
}

namespace hcasim::sim::ethernet {

/// mlx5: each receive WQE is one buffer of `count` strides, and takes as many frames as fit.
struct Striding {
  uint32_t count = 0;
  uint32_t size = 0;
  /// Bytes left free before each frame.
  uint32_t shift = 0;
};

/// What a raw packet QP, an RSS QP or a work queue has beyond what every QP has.
struct RawQueue {
  /// Tells contexts apart. mlx5 calls it the transport domain.
  const void* domain = nullptr;
  /// mlx5: whether it gets what its own domain sends.
  bool loops_back_unicast = false;
  bool loops_back_multicast = false;

  bool strips_vlan = false;
  bool keeps_check_sequence = false;
  std::optional<Striding> striding;
  /// Only an RSS QP has this, and it has no queues of its own.
  std::optional<Spreading> spreading;
};

/// What a receive CQE tells of its frame.
struct Reception {
  Headers headers;
  Hash hash;
  uint32_t flow_tag = 0;
  std::optional<uint16_t> stripped_vlan;
  bool network_checksum_is_right = false;
  bool transport_checksum_is_right = false;
  /// Ones' complement sums: of all after the Ethernet header, and as TCP and UDP take theirs.
  uint16_t frame_sum = 0;
  uint16_t transport_sum = 0;

  struct Strides {
    uint16_t first;
    uint16_t count;
    /// They hold no frame: the next one did not fit in them.
    bool is_filler;
  };
  std::optional<Strides> strides;
};

/// Gives a frame to a queue's next receive, or loses it and says why.
void receive(Qp& queue, Bytes frame, const Reception& reception);
void report_loss(const Qp& queue, DropReason reason);

}  // namespace hcasim::sim::ethernet
