#pragma once

#include "sim/ib/multicast.hpp"
#include "sim/ib/visits.hpp"
#include "sim/ib/xrc_relay.hpp"
#include "sim/net/network.hpp"
#include "sim/queue/queue_set.hpp"

namespace hcasim::sim {

/// Sees the packets of QPs, and changes nothing.
class PacketObserver {
 public:
  virtual void on_packet(const Qp& qp, Direction direction, const Packet& packet,
                         uint32_t size) = 0;
  /// A reliable QP is told that its oldest packet will get no answer.
  virtual void on_drop(const Qp& qp, DropReason reason, uint32_t detail) = 0;

 protected:
  ~PacketObserver() = default;
};

/// The InfiniBand transport of one port: takes each packet that arrives to its QP.
class Transport final : public PacketReceiver {
 public:
  Transport(QueueSet& its_queues, LocalPort& its_port);

  /// Null if this process has no such QP on the adapter.
  Qp* find(uint32_t number) const;
  /// That of any port of this process, or null.
  const Transport* neighbour(uint16_t lid) const;
  /// A number that no other DC connection from this address has had.
  uint64_t next_dc_connection();
  /// Loses a request as hardware would. A `receiver` of an unreliable one reports it.
  void drop(const Packet& request, DropReason reason, uint32_t detail = 0,
            const Qp* receiver = nullptr) const;

  QueueSet& queues;
  LocalPort& port;
  /// May be null.
  PacketObserver* observer = nullptr;
  /// Null unless the process is on a shared fabric.
  Visits* visits = nullptr;
  Multicast multicast{port};
  XrcRelay xrc_relay{*this};

 private:
  void on_packet(MemberId from, Packet& packet, Payload& payload) override;
  Nanos land_first_line(const Packet& packet, const Payload& payload) override;
  void on_multicast(Packet& packet, Payload& payload) override;
  void on_hint(Qp* qp, Packet& hint) const;
  /// Of an unreliable packet that finds no QP.
  void report_absence(const Packet& packet) const;
  /// Hands a packet to `qp`, if the checks of the port let it through.
  void deliver(Qp& qp, Packet& packet, Payload& payload);
  std::optional<DropReason> check(const Qp& qp, const Packet& packet) const;

  uint32_t dc_connections_ = 0;
};

}  // namespace hcasim::sim
