#pragma once

#include "sim/fabric/fabric.hpp"
#include "sim/memory/payload.hpp"
#include "sim/transport/packet.hpp"

namespace hcasim::sim {

class Engine;
class Qp;

/// The switch: takes packets to their QP, through the fabric or, within a process, by a call.
///
/// Because of that call, a sender's own receiving side may run before `send` returns. So senders
/// update their state first, and receivers never send requests or retire WQEs.
class Network final : public Fabric::Receiver {
 public:
  /// The way to one member, good until the next `open`.
  struct Lane {
    enum class State : uint8_t { Local, Remote, Full, Gone };

    State state;
    /// The most payload that the next packet may have: all that was wanted, or whole MTUs.
    uint32_t capacity = 0;
    std::byte* record = nullptr;
  };

  explicit Network(Engine& engine) : engine_(engine) {}

  Lane open(MemberId to, uint32_t wanted, uint32_t mtu, Fabric::WhenFull when_full);
  /// False if some of the payload's memory has been unmapped.
  bool send(const Lane& lane, Packet& packet, Payload& payload);
  /// For a packet of at most one MTU that cannot wait for room. False if it could not be sent.
  bool post(MemberId to, Packet& packet, Bytes payload = {});
  bool post(MemberId to, Packet& packet, Payload& payload);

  /// Loses a request as hardware would, and tells its sender or the user why.
  void drop(const Packet& request, DropReason reason, uint32_t detail = 0, Qp* receiver = nullptr);
  /// The same for any packet that an injected fault hits.
  void lose(const Packet& packet, DropReason reason);
  /// The end of the wire.
  void arrive(MemberId from, Packet& packet, Payload& payload);
  void note_port_change();
  /// Hands a packet to `qp`, if the checks of the port let it through.
  void deliver_to(Qp& qp, Packet& packet, Payload& payload);

  void on_record(MemberId from, Bytes record) override;

 private:
  void deliver(MemberId from, Packet& packet, Payload& payload);

  void notify(uint32_t requester, Packet notice, DropReason reason);
  bool is_down(uint16_t lid) const;

  Engine& engine_;
  bool any_port_is_down_ = false;
};

}  // namespace hcasim::sim
