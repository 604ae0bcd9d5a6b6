#pragma once

#include "sim/fabric/fabric.hpp"
#include "sim/faults/delay_line.hpp"
#include "sim/memory/payload.hpp"
#include "sim/transport/packet.hpp"

namespace hcasim::sim {

class Engine;
class Network;

/// Holds arriving packets back, or loses them, as pacing and injected faults say. Packets to one
/// QP keep their order.
///
/// It sits at the receiving end, so that a sender may exit with its packets still under way.
class Wire {
 public:
  explicit Wire(Engine& engine);

  /// Whether packets must go through `carry`.
  bool is_in_use() const;
  /// Senders of data must wait.
  bool is_full() const { return delayed_.held_bytes() >= kCapacity; }
  void carry(MemberId from, Packet& packet, Payload& payload);

 private:
  static constexpr size_t kCapacity = size_t{8} << 20;

  struct Arrival {
    Network& network;
    MemberId from;
    Packet packet;

    void operator()(Bytes bytes);
  };

  void carry_singly(MemberId from, const Packet& run, Payload& payload);
  void hold(MemberId from, Packet& packet, Payload& payload, Nanos delay);

  Engine& engine_;
  /// A lane for each destination QP.
  DelayLine<uint32_t, Arrival> delayed_;
};

}  // namespace hcasim::sim
