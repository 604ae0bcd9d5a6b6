#pragma once

#include "sim/format/work_request.hpp"
#include "sim/transport/psn.hpp"

namespace hcasim::sim {

class Qp;

/// Spares an RC connection within one engine the packets of its small SENDs and WRITEs.
///
/// It judges nothing. It opens when a message has gone the whole way and been acknowledged at once,
/// which shows that ports, addresses and states are in order, and closes with the engine's next
/// revision. Whatever is unusual about a request goes the whole way too.
class Shortcut {
 public:
  explicit Shortcut(Qp& qp) : qp_(qp) {}

  /// `revision` is the engine's from before that message.
  void open(uint64_t revision);
  bool is_open() const;

  /// Executes and acknowledges the request. False if it must go the whole way instead.
  bool deliver(const WorkRequest& request, Psn psn);
  /// Adds what has been delivered to the counters of the two ports.
  void count();

 private:
  Bytes gather(const WorkRequest& request) const;
  bool write(const WorkRequest& request, Bytes data) const;
  bool receive(const WorkRequest& request, Bytes data);
  void acknowledge(const WorkRequest& request);

  Qp& qp_;
  Qp* peer_ = nullptr;
  uint64_t revision_ = 0;
  uint16_t mtu_ = 0;
  // Sizes on the wire, without data.
  uint8_t send_size_ = 0;
  uint8_t write_size_ = 0;
  uint8_t ack_size_ = 0;

  // Not yet counted.
  uint16_t messages_ = 0;
  uint16_t writes_ = 0;
  uint32_t bytes_ = 0;
};

}  // namespace hcasim::sim
