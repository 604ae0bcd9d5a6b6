#pragma once

#include "sim/ib/requester.hpp"
#include "sim/ib/responder.hpp"
#include "sim/ib/transport.hpp"
#include "sim/queue/counters.hpp"
#include "sim/queue/work_queues.hpp"

namespace hcasim::sim {

class ScheduledSender;

/// What is fixed when a QP is created, beside its queues.
struct TransportOptions {
  DcRole dc_role = DcRole::None;
  /// Of an initiator: its streams, and how many of them fail before it does.
  uint8_t dc_streams_log2 = 0;
  uint8_t dc_failed_streams_log2 = 0;
  bool block_multicast_loopback = false;
  /// Of a target.
  uint64_t dc_key = 0;
};

struct QpConfig : QueueConfig, TransportOptions {};

/// What a program sets as it moves a QP through its states.
struct QpAttributes {
  /// IBV_ACCESS_* bits.
  uint32_t access = 0;
  uint16_t pkey_index = 0;
  uint32_t qkey = 0;

  AddressVector path;
  uint32_t remote_qp = 0;
  /// For queries: with the bit that marks an mlx4 XRC target, which takes no part in routing.
  uint32_t remote_qp_as_given = 0;
  uint8_t mtu_log2 = 12;

  uint8_t timeout = 0;
  uint8_t retry_count = 0;
  uint8_t rnr_retry_count = 0;
  uint8_t min_rnr_timer = 0;
  /// READs and atomics in flight. Hardware holds logarithms, so these act as powers of two.
  uint8_t max_requester_reads = 0;
  uint8_t max_responder_reads = 0;

  bool report_drained = false;

  // Only firmware commands change these.
  uint8_t max_message_log2 = 30;
  bool takes_masked_atomics = true;
  bool copies_memory = false;
  /// A wrong signature in a send WQE moves the QP to SQD.
  bool drains_on_signature_error = false;
  QueueCounters* counters = nullptr;
  /// Null unless it is under a scheduling leaf.
  ScheduledSender* requests_schedule = nullptr;
  ScheduledSender* answers_schedule = nullptr;
};

/// A queue pair of the InfiniBand transport: work queues, with a requester to execute the sends and
/// a responder to fill the receives.
class Qp final : public WorkQueues {
 public:
  Qp(Transport& transport, const QpConfig& config, uint32_t borrowed_number = 0);
  ~Qp();

  const TransportOptions& options() const { return options_; }
  /// Every change of them ends with a transition.
  QpAttributes& attributes() { return attributes_; }
  const QpAttributes& attributes() const { return attributes_; }
  Transport& transport() const { return *transport_; }
  /// Moves it to that port of its adapter. It must be in no multicast group.
  void use_port(Transport& transport);
  /// At the QP's port.
  const AdapterIdentity& identity() const { return transport_->port.identity; }
  Network& network() const { return transport_->port.network; }
  Requester& requester() { return requester_; }
  Responder& responder() { return responder_; }

  void count(QueueCounter counter, uint32_t amount = 1) const {
    if (attributes_.counters != nullptr) (*attributes_.counters)[counter] += amount;
  }

  /// Counts a message. A turn is kept until one comes that can be torn.
  bool is_due_to_tear() { return until_tear_ == 0 || --until_tear_ == 0; }
  /// The period varies, so that it does not fall in step with the program's.
  void note_tear() { until_tear_ = 3 + tears_++ % 3; }

  /// The headers that all of this QP's packets share.
  Packet make_packet(PacketKind kind, const AddressVector& path, uint32_t remote_qp) const;
  Packet make_packet(PacketKind kind) const {
    return make_packet(kind, attributes_.path, attributes_.remote_qp);
  }
  void trace_sent(const Packet& packet, uint32_t size) const {
    if (transport_->observer != nullptr) {
      transport_->observer->on_packet(*this, Direction::Sent, packet, size);
    }
  }

  void mark(Snapshot& snapshot) override;
  Verdict vet(WorkRequest& request) override;
  uint16_t destination_lid(const WorkRequest& request) const override {
    return service() == Service::Dc ? request.destination.dlid : attributes_.path.dlid;
  }
  bool run() override;
  void on_timer() override { requester_.on_timer(); }

 private:
  void on_transition() override;
  void on_error_completion(const Completion& completion) override;
  void on_wrong_signature_sent() override;

  Transport* transport_;
  const TransportOptions options_;
  QpAttributes attributes_;
  uint8_t until_tear_ = 0;
  uint8_t tears_ = 0;
  Requester requester_{*this};
  Responder responder_{*this};
};

}  // namespace hcasim::sim
