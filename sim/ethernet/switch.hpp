#pragma once

#include <functional>
#include <map>

#include "sim/base/profile.hpp"
#include "sim/channels.hpp"
#include "sim/ethernet/queues.hpp"
#include "sim/faults/delay_line.hpp"

namespace hcasim::sim {

class Engine;
struct Adapter;

namespace ethernet {

/// With room for one tag.
inline constexpr size_t kLongestFrame = kHeaderSize + kTagSize + kEthernetMtu;

/// This process's part of the switch that joins all Ethernet ports of a fabric.
///
/// A frame goes to every process that has a flow rule, since only that process knows its rules.
/// There it enters the port whose MAC it names or, if no port has that MAC, all but its sender's.
class Switch final : public Channels::Part {
 public:
  static constexpr Channel kChannel = Channel::Frames;

  enum class Direction : uint8_t { Ingress, Egress };

  explicit Switch(Engine& engine);
  static Switch& of(Engine& engine);

  void add(const Adapter& adapter, Direction direction, const FlowRule& rule);
  void remove(const Adapter& adapter, Direction direction, const FlowRule& rule);
  const FlowRule* twin_of(const Adapter& adapter, Direction direction, const FlowRule& rule) const;

  /// Whether a sender may go on with its next WQE. A receiver that is merely slow holds it up.
  bool has_room();
  /// Follows `has_room`. `frame` is as it goes on the wire.
  void send(const Qp& sender, Bytes frame);
  void on_message(MemberId from, Bytes message) override;

 private:
  static constexpr size_t kCapacity = size_t{8} << 20;

  struct Origin {
    uint32_t qp;
    uint32_t port;
  };
  /// Frames keep their order from one port, and to one queue.
  enum class LaneKind : uint8_t { FromPort, ToQueue };
  using LaneId = std::pair<LaneKind, uint32_t>;
  using Arrival = std::function<void(Bytes)>;

  /// Calls `arrive` at `time`, which may be now.
  void carry(LaneId lane, Nanos time, Bytes frame, Arrival arrive);
  void cross(MemberId from, const Origin& origin, Bytes frame);
  void enter(Adapter& port, const FlowTable& table, MemberId from, const Origin& origin,
             Bytes frame);
  bool is_kept_from(const Qp& receiver, const Origin& origin, const Headers& headers) const;
  void hand_over(const FlowTable::Match& match, const Headers& headers, Bytes frame);

  Engine& engine_;
  /// By LID, so that a seed replays in the same order. None is empty.
  std::map<uint16_t, FlowTable> ingress_;
  std::map<uint16_t, FlowTable> egress_;
  /// The other processes with rules, as `has_room` found them.
  std::vector<MemberId> listeners_;

  DelayLine<LaneId, Arrival> delayed_;
};

}  // namespace ethernet
}  // namespace hcasim::sim
