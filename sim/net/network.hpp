#pragma once

#include <memory>
#include <vector>

#include "sim/net/capture.hpp"
#include "sim/net/channels.hpp"
#include "sim/net/fanout.hpp"
#include "sim/net/hints.hpp"
#include "sim/net/impairment.hpp"
#include "sim/net/local_port.hpp"
#include "sim/net/reply_wait.hpp"
#include "sim/net/wire.hpp"

namespace hcasim::sim {

/// A reason to hold up the senders of other processes, as a pause frame would.
class Pause : public ListHook<Pause> {
 public:
  /// Once it does not, it is forgotten.
  virtual bool lasts() = 0;

 protected:
  ~Pause() = default;
};

/// This process's part of the subnet: it carries a packet to the port that it is addressed to, or
/// loses it. The processes of a host share a port, so the destination QP chooses among them. To
/// another process the packet goes through the fabric, and within this one by a call. To the real
/// network it goes through the fabric too, to the gateway.
///
/// Because of that call, a sender's own receiving side may run before `send` returns. So senders
/// update their state first, and receivers never send requests. They retire only WQEs that an
/// earlier packet has acknowledged.
class Network final : Fabric::Receiver {
 public:
  /// The way to one destination, good until the next `open`.
  struct Lane {
    enum class State : uint8_t { Local, Remote, Full, Gone };

    State state;
    /// The most payload that the next packet may have: all that was wanted, or whole MTUs.
    uint32_t capacity = 0;
    std::byte* record = nullptr;
    /// Of one that is Gone, as in Fabric::Reservation.
    int cause = 0;
  };

  Network(Fabric& its_fabric, Scheduler& scheduler, Pacing& pacing)
      : fabric(its_fabric), impairment(*this, scheduler, pacing), channels(its_fabric) {}

  void plug_in(LocalPort& port);
  const std::vector<LocalPort*>& ports() const { return ports_; }
  /// Null if this process has not got that port.
  LocalPort* local_port(uint16_t lid) const;
  MemberId destination_of(const Packet& packet) const {
    if (packet.dlid == kWireLid)
      return wire != nullptr ? wire->gateway_for(packet) : MemberId::None;
    return fabric.owner_of({packet.dlid, NumberSpace::Kind::Qp}, packet.destination_qp);
  }

  /// See Fabric::connect. `member` may be this one, or none.
  std::optional<Obstacle> connect(MemberId member) {
    if (member == MemberId::None || member == fabric.self()) return std::nullopt;
    return fabric.connect(member);
  }

  Lane open(const Packet& packet, uint32_t wanted, Fabric::WhenFull when_full) {
    if (packet.is_multicast())
      return {group_.has_room() ? Lane::State::Local : Lane::State::Full, wanted};
    return open(destination_of(packet), wanted, packet.mtu(), when_full);
  }
  /// For an ACK or NAK, which waits for room only if shared memory is full. Its payload is cut to
  /// the lane's capacity.
  Lane open_for_status(const Packet& packet, size_t wanted) {
    return open(destination_of(packet), std::min<size_t>(wanted, kPortMtu), kPortMtu,
                Fabric::WhenFull::Keep);
  }
  /// False if some of the payload's memory has been unmapped.
  bool send(LocalPort& from, const Lane& lane, Packet& packet, Payload& payload);
  /// In place of `send`: to every port of every process that has joined a group. Tells why a live
  /// process gets nothing.
  std::optional<Loss> multicast(LocalPort& from, Packet& packet, Payload& payload);
  /// Of QPs to groups. This process is sent multicast while it has any.
  void count_attachments(int change);

  /// From process to process, through no port. At most one MTU; false if it could not be sent.
  bool pass(MemberId to, Packet& packet, Payload payload = {});

  /// Takes up to `limit` records from other processes, and returns how many.
  size_t receive(size_t limit) { return fabric.receive(*this, limit); }
  bool is_full() const override { return impairment.is_full() || is_paused(); }
  /// Takes nothing from other processes for as long as `pause` lasts.
  void add(Pause& pause) { pauses_.push_back(pause); }
  bool is_paused() const;
  void on_record(MemberId from, Bytes record) override;
  /// Whether it falls to us to capture what that member sends, since it does not.
  bool captures_for(MemberId sender) const { return capture && !capture->is_shared_with(sender); }
  /// After the impairment.
  void arrive(MemberId from, Packet& packet, Payload& payload);

  Fabric& fabric;
  Hints hints{*this};
  Impairment impairment;
  /// May be null.
  std::unique_ptr<Capture> capture;
  Channels channels;
  /// Null unless a port is on the real network.
  Wire* wire = nullptr;
  ReplyWait reply_wait;

 private:
  Lane open(MemberId to, uint32_t wanted, uint32_t mtu, Fabric::WhenFull when_full);
  bool carry(const Lane& lane, Packet& packet, Payload& payload);

  std::vector<LocalPort*> ports_;
  Fanout group_{fabric, Channel::Multicast};
  int attachments_ = 0;
  mutable List<Pause> pauses_;
};

}  // namespace hcasim::sim
