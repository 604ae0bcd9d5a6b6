#pragma once

#include "sim/adapter.hpp"
#include "sim/observe/status_slot.hpp"
#include "sim/queue/counters.hpp"
#include "sim/queue/events.hpp"
#include "sim/queue/receive_queue.hpp"
#include "sim/queue/uar.hpp"
#include "sim/scheduler.hpp"
#include "sim/transport/requester.hpp"
#include "sim/transport/responder.hpp"

namespace hcasim::sim {

class Cq;
class Srq;

inline constexpr uint32_t kFlushesPerTurn = 64;

/// What is fixed when a QP is created.
struct QpConfig {
  Service service = Service::Rc;
  uint32_t pd = 0;
  uint32_t user_index = 0;
  /// Not 0 for an XRC target, which has no queues, CQs or domain of its own.
  uint64_t xrc_domain = 0;
  DcRole dc_role = DcRole::None;
  /// Of a target.
  uint64_t dc_key = 0;
  /// Of an initiator: its streams, and how many of them fail before it does.
  uint8_t dc_streams_log2 = 0;
  uint8_t dc_failed_streams_log2 = 0;

  Uar* uar = nullptr;
  Ring send_ring;
  /// Word 1 of mlx5's record.
  QueueMemory send_record;
  bool has_send_record = true;
  /// For the checker: nothing of the QP's follows the send ring, and how deep it was asked to be.
  bool send_ring_is_last = false;
  uint32_t promised_send_depth = 0;
  Cq* send_cq = nullptr;
  ReceiveQueue receive_queue;
  Srq* srq = nullptr;
  Cq* receive_cq = nullptr;

  /// mlx5: messages and answers of up to this size go into their CQE.
  uint32_t responder_scatter_size = 0;
  uint32_t requester_scatter_size = 0;
  /// mlx4: messages that fit are written over their receive WQE.
  bool inline_receive = false;
  bool block_multicast_loopback = false;
  bool real_time_timestamps = false;
  /// Null unless the service is RawPacket.
  std::shared_ptr<ethernet::RawQueue> raw;

  EventSink* events = nullptr;
};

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
  QueueCounters* counters = nullptr;
};

/// A queue pair: its state, and the two halves of its transport.
class Qp final : public UarUser, public Job {
 public:
  /// A `borrowed_number` stands in for a QP of another process, and is never activated.
  Qp(Adapter& adapter, const QpConfig& config, uint32_t borrowed_number = 0);
  ~Qp();
  Status activate();

  uint32_t number() const { return number_.get(); }
  Service service() const { return config_.service; }
  const QpConfig& config() const { return config_; }
  QpAttributes& attributes() { return attributes_; }
  KeyUser key_user() const { return {config_.pd, number()}; }
  Adapter& adapter() const { return adapter_; }
  Engine& engine() const { return adapter_.engine; }
  Requester& requester() { return requester_; }
  Responder& responder() { return responder_; }
  const StatusSlot& status() const { return status_; }

  ibv_qp_state state() const { return state_; }
  /// A transition that software asks for, and that has been found legal. Every change of the
  /// attributes ends with one.
  void move_to(ibv_qp_state state);
  /// The device's own transitions. The queues are flushed in the QP's next turn.
  void enter_error();
  void enter_send_error();

  /// Without `doorbell`, the QP's UAR was rung and its own value may be lost. Returns whether
  /// more WQEs are now announced.
  bool ring(const Doorbell* doorbell);

  /// An unreachable CQ takes the QP down with it.
  void complete(Cq& cq, Completion& completion);
  void raise(ibv_event_type event) const { config_.events->on_async_event(event); }
  void report(const Violation& violation, const Task* task = nullptr) const;
  void count(QueueCounter counter) const {
    if (attributes_.counters != nullptr) ++(*attributes_.counters)[counter];
  }
  /// Warns unless `intact`, which is what a copy of the QP's data returned.
  void check_intact(bool intact) const {
    if (!intact) report_unmapped();
  }

  /// The headers that all of this QP's packets share.
  Packet make_packet(PacketKind kind, const AddressVector& path, uint32_t remote_qp) const;
  Packet make_packet(PacketKind kind) const {
    return make_packet(kind, attributes_.path, attributes_.remote_qp);
  }

  /// Traces, counts and captures it.
  void note_sent(const Packet& packet, const Payload& payload) const;

  bool run() override;
  void on_timer() override { requester_.on_timer(); }

 private:
  void report_unmapped() const;
  void set_state(ibv_qp_state state);

  // In sim/observe/publish.cpp.
  void open_status();
  void note_state(bool is_new);
  void note_doorbell(const Doorbell* doorbell, uint32_t rung_before);

  Adapter& adapter_;
  const QpConfig config_;
  Number<Qp> number_;
  StatusSlot status_;
  ibv_qp_state state_ = IBV_QPS_RESET;
  QpAttributes attributes_;
  Requester requester_;
  Responder responder_;
};

}  // namespace hcasim::sim
