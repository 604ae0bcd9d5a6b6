#pragma once

#include <map>
#include <memory>
#include <set>

#include "sim/memory/payload.hpp"
#include "sim/net/packet.hpp"
#include "sim/queue/hooks.hpp"

// The dynamically connected transport: RC, but each WQE names its target.

namespace hcasim::sim {

class Qp;

enum class DcRole : uint8_t {
  None,
  Initiator,
  Target,
  /// What a target keeps for one initiator.
  Connection,
};

/// An initiator is connected to one target at a time, and moves on once all before has completed.
/// Every request names the connection and its first PSN, so connecting takes no packet of its own.
struct DcInitiator {
  /// Its `connection` is 0 while there is none.
  DcHeader header;
  uint16_t stream = 0;
  std::set<uint16_t> failed_streams;
};

/// Of two values of DcHeader::connection.
constexpr bool is_earlier_connection(uint64_t connection, uint64_t current) {
  return connection >> 32 == current >> 32 && static_cast<int32_t>(connection - current) < 0;
}

/// The responders of a target, one for each initiator. Each is a QP under the target's number, so
/// an error ends that connection and leaves the target as it was.
class DcConnections final : EventSink {
 public:
  explicit DcConnections(Qp& target);
  ~DcConnections();

  void on_request(Packet& request, Payload& payload);
  /// Of the request's connection, which this begins if need be.
  Qp& responder_for(const Packet& request);
  /// The responder for the initiator that sent `packet`, or null.
  Qp* find(const Packet& packet) const;
  /// The same, unless the request begins a new connection.
  Qp* find_current(const Packet& request) const;
  void clear();
  void mark(Snapshot& snapshot) {
    snapshot.keep(key_violations_, is_armed_);
    snapshot.on_restore([this] { clear(); });
  }

  uint32_t key_violations() const { return key_violations_; }
  /// The next violation raises an event.
  void arm_for_key_violation() { is_armed_ = true; }

 private:
  struct Connection {
    std::unique_ptr<Qp> responder;
    uint64_t number;
  };

  std::unique_ptr<Qp> connect(const Packet& request);
  void on_async_event(ibv_event_type /*event*/) override {}

  Qp& target_;
  /// By its port and QP.
  std::map<std::pair<PortId, uint32_t>, Connection> by_initiator_;
  uint32_t key_violations_ = 0;
  bool is_armed_ = false;
};

}  // namespace hcasim::sim
