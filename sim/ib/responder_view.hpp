#pragma once

#include "sim/base/hook.hpp"
#include "sim/host/exposure.hpp"
#include "sim/memory/keys.hpp"
#include "sim/net/packet.hpp"

namespace hcasim::sim {

class Responder;

/// A SEND or WRITE of which some packets have come.
struct OpenMessage {
  PacketKind kind;
  uint32_t received = 0;
  /// Of a WRITE.
  KeyUse target;
};

/// What a visitor needs to know of an RC responder, in order to act for it.
struct ResponderView {
  /// What visits have added to its port's counters, and to its own.
  struct Tally {
    uint64_t received_bytes;
    uint64_t received_packets;
    uint64_t sent_bytes;
    uint64_t sent_packets;
    uint64_t writes;
    uint64_t reads;
    uint64_t atomics;
  };

  /// A visit writes this together with its data.
  struct Progress {
    Psn expected;
    uint32_t messages;
    bool has_message;
    bool is_failing;
    bool was_visited;
    /// Requests of another epoch were sent before the visits. See Requester::take_over.
    uint8_t epoch;
    OpenMessage message;
    Tally tally;
  };

  /// The headers of its answers, which say whom it is connected to.
  BaseHeader answer;
  GlobalRouteHeader grh;
  RoceHeader roce;

  uint32_t pd;
  /// IBV_ACCESS_* bits, less those that its other attributes rule out.
  uint32_t access;
  bool takes_masked_atomics;
  /// Of the first port of its adapter, which has the keys.
  uint16_t adapter_lid;
  const bool* is_port_up;
  const uint32_t* port_mtu;

  Progress progress;
};

inline ExhibitName name_of_responder(uint16_t lid, uint32_t qp) {
  return {ExhibitName::Kind::Responder, lid, qp};
}

/// Only a responder whose peer is in another process has one.
struct ShownResponder : ListHook<ShownResponder> {
  explicit ShownResponder(Responder& its_responder) : responder(its_responder) {}

  Responder& responder;
  Exhibit<ResponderView> exhibit;
  /// Requests are dropped until one of this epoch comes.
  std::optional<uint8_t> awaited_epoch;
};

}  // namespace hcasim::sim
