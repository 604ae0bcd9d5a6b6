#pragma once

#include <map>
#include <memory>

#include "sim/base/snapshot.hpp"
#include "sim/fabric/fabric.hpp"
#include "sim/memory/payload.hpp"
#include "sim/net/packet.hpp"

namespace hcasim::sim {

class Qp;
class Transport;

/// Lets an XRC target QP deliver to the SRQs of other processes, whose memory it cannot reach.
///
/// The target relays such requests, with its attributes, to a stand-in QP in the SRQ's process,
/// which answers the requester directly. To the requester they are one responder, since only one of
/// them at a time may execute. The target lends that right with its XrcProgress, and the holder
/// reports its own before each response. The loan can end, without a word to the holder, once that
/// has dealt with all that it was sent and owes no answer. Until then, requests for any other
/// process wait at the target, in order.
class XrcRelay {
 public:
  explicit XrcRelay(Transport& transport);
  ~XrcRelay();

  /// False if `target` is to execute the request itself, and now.
  bool take(Qp& target, Packet& request, Payload& payload);
  bool has_relayed(const Qp& target) const { return lender_of(&target) != nullptr; }
  /// Whether requests before `probe` still wait, or it has been relayed.
  bool defers(Qp& target, Packet& probe);
  /// A process may end as soon as it has acknowledged, so its target must have heard by then.
  void before_acknowledging(const Qp& responder);
  /// The target is reset or destroyed.
  void dismiss_stand_ins(Qp& target);
  void mark(Qp& target, Snapshot& snapshot);
  void on_packet(MemberId from, Packet& packet, Payload& payload);

 private:
  class StandIn;
  class Lender;

  /// None unless the SRQ that `packet` names is another process's.
  MemberId foreign_owner(const Packet& packet) const;
  /// Null if that QP has relayed nothing.
  Lender* lender_of(const Qp* target) const;
  void serve(MemberId from, Packet& packet, Payload& payload);
  void on_probe(MemberId from, Packet& probe);

  Transport& transport_;
  /// Never repeats for a target, so that a report from before its reset is not believed.
  uint32_t loans_ = 0;
  /// Of all targets.
  size_t waiting_bytes_ = 0;
  std::map<const Qp*, std::unique_ptr<Lender>> lenders_;
  /// By the process and number of the target QP.
  std::map<std::pair<MemberId, uint32_t>, std::unique_ptr<StandIn>> stand_ins_;
  /// The one that is executing a request, if any.
  StandIn* serving_ = nullptr;
};

}  // namespace hcasim::sim
