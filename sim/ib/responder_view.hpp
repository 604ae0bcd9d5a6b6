#pragma once

#include "sim/host/exposure.hpp"
#include "sim/memory/keys.hpp"
#include "sim/net/packet.hpp"

// What a visitor needs to know of a reliable responder, in order to act for it. See Visits.

namespace hcasim::sim {

/// A SEND or WRITE of which some packets have come.
struct OpenMessage {
  PacketKind kind;
  uint32_t received = 0;
  /// Of a WRITE.
  KeyUse target;
};

/// How far one connection has come. A visit writes this together with its data.
struct ConnectionView {
  /// What visits have added to the counters.
  struct Tally {
    uint64_t received_bytes;
    uint64_t received_packets;
    uint64_t sent_bytes;
    uint64_t sent_packets;
    uint64_t writes;
    uint64_t reads;
    uint64_t atomics;
  };

  /// These three are DC's. The QP is 0 in a spare one, which a new initiator may take.
  uint16_t initiator_lid;
  uint32_t initiator_qp;
  uint64_t number;

  Psn expected;
  uint32_t messages;
  /// How much of the next WRITE is in memory already, and may have been changed since.
  uint32_t landed;
  bool has_message;
  /// It is failing, or has lent its right to execute.
  bool is_closed;
  OpenMessage message;

  /// Its Responder has yet to hear of the visits.
  bool is_ahead;
  /// Until a request of this epoch comes, all are from before the visits.
  bool awaits_epoch;
  uint8_t epoch;
  Tally tally;
};

struct ResponderView {
  /// The headers of its answers, which say whom it is connected to, unless it is a DC target.
  BaseHeader answer;
  GlobalRouteHeader grh;
  RoceHeader roce;

  uint32_t pd;
  uint64_t xrc_domain;
  uint64_t dc_key;
  /// IBV_ACCESS_* bits.
  uint32_t access;
  /// How many READs and atomics it takes at a time.
  uint32_t most_fetches;
  bool takes_masked_atomics;
  /// Of the first port of its adapter, which has the keys.
  uint16_t adapter_lid;
  const bool* is_port_up;
  const uint32_t* port_mtu;
  /// Of its process's AddressSanitizer.
  uintptr_t shadow_offset;

  const ConnectionView* connections;
  uint32_t connection_count;
};

inline ExhibitName name_of_responder(uint16_t lid, uint32_t qp) {
  return {ExhibitName::Kind::Responder, lid, qp};
}

}  // namespace hcasim::sim
