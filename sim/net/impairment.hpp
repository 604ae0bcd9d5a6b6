#pragma once

#include <optional>

#include "sim/fabric/fabric.hpp"
#include "sim/memory/payload.hpp"
#include "sim/net/delay_line.hpp"
#include "sim/net/pacing.hpp"
#include "sim/net/packet.hpp"

namespace hcasim::sim {

class Network;
struct LocalPort;

/// Injects faults into the packets and frames that arrive.
class LinkFaults {
 public:
  static constexpr Nanos kForEver = Nanos::max();

  virtual bool concerns_links() const = 0;
  /// How long the next one for that queue of that port is held back, if it is hit.
  virtual std::optional<Nanos> delay_for(const LocalPort& port, uint32_t queue) = 0;

 protected:
  ~LinkFaults() = default;
};

/// Holds arriving packets back, or loses them, as pacing and injected faults say. Packets to one
/// QP keep their order. Without pacing or faults, all do.
///
/// It sits at the receiving end, so that a sender may exit with its packets still under way.
class Impairment {
 public:
  Impairment(Network& network, Scheduler& scheduler, Pacing& pacing)
      : network_(network), scheduler_(scheduler), pacing_(pacing), delayed_(scheduler) {}

  /// Null while nothing is injected.
  LinkFaults* faults = nullptr;

  /// Senders of data must wait.
  bool is_full() const {
    const bool is_tearing = torn_until_ != Nanos{} && !pacing_.is_active();
    return delayed_.held_bytes() >= (is_tearing ? kMostBehindATear : kDelayLineCapacity);
  }
  bool is_empty() const { return delayed_.empty(); }
  /// False if some of the payload's memory has been unmapped.
  bool carry(MemberId from, Packet& packet, Payload& payload);
  /// Ends the wait of the messages that have landed in part.
  void hurry() {
    delayed_.release(torn_until_);
    torn_until_ = {};
  }
  /// Loses all that is held back.
  void clear() { delayed_.clear(); }
  /// When `size` bytes that the port at `lid` sends now arrive, by the pacing alone.
  Nanos arrival_time(uint16_t lid, uint32_t size) const;

 private:
  /// All that queues behind a torn message has to be copied.
  static constexpr size_t kMostBehindATear = 64 << 10;

  bool carry_singly(MemberId from, const Packet& run, Payload& payload);
  /// Zero unless a part of the packet has landed.
  Nanos tear(const Packet& packet, const Payload& payload);
  bool hold(MemberId from, Packet& packet, Payload& payload, Nanos delay, bool is_late);

  Network& network_;
  Scheduler& scheduler_;
  Pacing& pacing_;
  /// A lane for each destination: its LID and QP.
  DelayLine<std::pair<uint16_t, uint32_t>> delayed_;
  Nanos torn_until_{};
};

}  // namespace hcasim::sim
