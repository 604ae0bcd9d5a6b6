#pragma once

#include <optional>

#include "sim/format/completion.hpp"
#include "sim/memory/payload.hpp"
#include "sim/queue/receive_queue.hpp"
#include "sim/transport/packet.hpp"
#include "sim/transport/task.hpp"

namespace hcasim::sim {

class Qp;
class Srq;

/// A responder's receive WQEs, from its own queue or a shared one: it claims one, fills it and
/// completes it.
class Inbox {
 public:
  explicit Inbox(Qp& qp);

  void reset();
  bool has_claim() const { return claimed_; }
  uint16_t taken() const { return queue_.consumed(); }

  /// The SRQ that an XRC request names, if it is of the QP's domain.
  Srq* xrc_srq(uint32_t number) const;
  /// Keeps the WQE of a message that was abandoned. False if none is posted.
  bool claim(const Packet& request);
  /// Whether the last claim failed by an injected fault.
  bool was_withheld() const { return withheld_; }

  /// Writes `payload` at `offset` of the message. With a verdict, only whole packets have landed.
  Verdict place(const Packet& request, uint64_t offset, const Payload& payload);
  /// Completes the claimed WQE for the last packet of a message of `size` bytes.
  void complete(const Packet& request, uint32_t size);
  void complete_with_error(Syndrome syndrome);

  /// All of the above for a raw frame. In sim/ethernet/queues.cpp.
  void receive_frame(Bytes bytes, ethernet::Reception reception);

  /// Returns whether anything was flushed.
  bool flush();

 private:
  /// Null unless the WQE is from one. An XRC SRQ can go in mid-message, so it is not kept.
  Srq* shared_queue() const;
  bool divert(const Packet& request, const Payload& payload);
  /// In sim/observe/publish.cpp.
  void note_claim() const;
  void push(Completion& completion);
  void complete_frame(const ethernet::Reception& reception, uint32_t size);
  /// A `size` of 0 makes a filler.
  void complete_strides(ethernet::Reception& reception, uint32_t strides, uint32_t size);

  Qp& qp_;
  ReceiveQueue queue_;
  bool claimed_ = false;
  bool withheld_ = false;
  ReceiveWqe wqe_;
  /// Of the claimed WQE of a striding queue.
  uint32_t next_stride_ = 0;
  uint32_t xrc_srq_ = 0;

  /// Where a small message went instead of its buffers.
  enum class Diverted : uint8_t { No, ToCqe, ToWqe } diverted_ = Diverted::No;
  CqeData cqe_data_{};
  bool reported_last_wqe_ = false;
};

}  // namespace hcasim::sim
