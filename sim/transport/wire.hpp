#pragma once

#include <map>
#include <vector>

#include "sim/fabric/fabric.hpp"
#include "sim/memory/payload.hpp"
#include "sim/scheduler.hpp"
#include "sim/transport/packet.hpp"

namespace hcasim::sim {

class Engine;

/// Holds arriving packets back, or loses them, as pacing and injected faults say. Packets to one
/// QP keep their order.
///
/// It sits at the receiving end, so that a sender may exit with its packets still under way.
class Wire final : public Job {
 public:
  explicit Wire(Engine& engine) : engine_(engine) {}

  /// Whether packets must go through `carry`.
  bool is_in_use() const;
  /// Senders of data must wait.
  bool is_full() const { return held_bytes_ >= kCapacity; }
  void carry(MemberId from, Packet& packet, Payload& payload);

  bool run() override { return false; }
  void on_timer() override;

 private:
  static constexpr size_t kCapacity = size_t{8} << 20;

  struct Held {
    MemberId from;
    Packet packet;
    std::vector<std::byte> payload;
  };

  struct Destination {
    Nanos last_arrival{};
    size_t held = 0;
  };

  void carry_singly(MemberId from, const Packet& run, Payload& payload);
  void hold(MemberId from, Packet& packet, Payload& payload, Nanos delay);

  Engine& engine_;
  std::multimap<Nanos, Held> held_;
  size_t held_bytes_ = 0;
  std::map<uint32_t, Destination> destinations_;
};

}  // namespace hcasim::sim
