// The two ends of a raw packet queue: from a send WQE to frames, and from a frame to its CQE.

#include "sim/ethernet/queues.hpp"

#include "sim/engine.hpp"
#include "sim/ethernet/switch.hpp"
#include "sim/queue/cq.hpp"
#include "sim/queue/qp.hpp"

namespace hcasim::sim {
namespace {

using namespace ethernet;
using Shape = SendOffloads::Shape;

Verdict check_large_send(const WorkRequest& request, const Headers& headers) {
  if (headers.transport == 0) {
    return broke(Rule::TsoHeader, "{}",
                 headers.ip_version == 0 ? "the frame has no IPv4 or IPv6 header"
                 : headers.is_fragment   ? "the IP header is that of a fragment"
                                         : "no whole TCP or UDP header follows the IP header");
  }
  if (const uint32_t given = request.segments.front().length; given != headers.payload) {
    return broke(Rule::TsoHeader, "the WQE gives {} bytes of headers, but the headers have {}",
                 given, headers.payload);
  }
  return {};
}

void send_frame(const Qp& qp, const Task& task, Frame& frame) {
  const SendOffloads& offloads = task.request.offloads;
  fill_checksums(frame, offloads.network_checksum, offloads.transport_checksum);
  if (offloads.tag_type != 0) insert_tag(frame, offloads.tag_type, offloads.vlan);
  if (frame.size() > kLongestFrame) {
    return qp.report(
        broke(Rule::PacketDropped, "a frame of {} bytes is lost: the port's MTU of {} allows {}",
              frame.size(), kEthernetMtu, kLongestFrame),
        &task);
  }
  if (frame.size() < kShortestFrame) frame.resize(kShortestFrame);
  Switch::of(qp.engine()).send(qp, frame);
}

/// Returns how many frames there were.
uint32_t send_message(const Qp& qp, const Task& task, const Headers& headers, Frame& message) {
  const WorkRequest& request = task.request;
  if (request.offloads.shape == Shape::Single) {
    send_frame(qp, task, message);
    return 1;
  }
  if (request.offloads.shape == Shape::LargeSend) {
    const Segmenter segmenter(message, headers, request.offloads.mss);
    for (size_t index = 0; index < segmenter.count(); ++index) {
      Frame frame = segmenter.segment(index);
      send_frame(qp, task, frame);
    }
    return segmenter.count();
  }
  auto start = message.begin();
  for (const Segment& segment : request.segments) {
    Frame frame(start, start + segment.length);
    start += segment.length;
    send_frame(qp, task, frame);
  }
  return request.segments.size();
}

/// Does to `frame` what its queue asks for, and notes what the CQE will tell.
void prepare(const RawQueue& queue, Frame& frame, Reception& reception) {
  const Headers& headers = reception.headers;
  reception.network_checksum_is_right = is_network_checksum_right(frame, headers);
  reception.transport_checksum_is_right = is_transport_checksum_right(frame, headers);
  if (reception.transport_checksum_is_right) {
    reception.transport_sum = 0xffff;
  } else if (headers.transport != 0) {
    reception.transport_sum = transport_sum(frame, headers);
  }

  std::optional<std::array<std::byte, 4>> sequence;
  if (queue.keeps_check_sequence) sequence = check_sequence(frame);
  if (queue.strips_vlan) reception.stripped_vlan = strip_tag(frame);
  if (sequence) frame.insert(frame.end(), sequence->begin(), sequence->end());
  reception.frame_sum = internet_sum(Bytes(frame).subspan(kHeaderSize));
}

bool is_receiving(const Qp& qp) {
  // mlx5_ib readies the receive queue in INIT, so libmlx5 holds back its record until RTR.
  if (qp.state() == IBV_QPS_INIT) return qp.adapter().profile().family == Family::Mlx5;
  return qp.state() != IBV_QPS_RESET && qp.state() != IBV_QPS_ERR;
}

}  // namespace

void ethernet::report_loss(const Qp& queue, DropReason reason) {
  queue.report(
      broke(Rule::PacketDropped, "a frame for this queue is lost: {}", explain(reason, 0)));
}

void ethernet::receive(Qp& queue, Bytes frame, const Reception& reception) {
  if (Observer* const observer = queue.engine().observer) {
    observer->on_frame(queue, Observer::Direction::Received, frame);
  }
  if (is_receiving(queue)) return queue.responder().inbox().receive_frame(frame, reception);
  if (queue.state() != IBV_QPS_ERR) report_loss(queue, DropReason::NotReady);
}

uint32_t Requester::send_frames(Task& task) {
  Engine& engine = qp_.engine();
  if (!Switch::of(engine).has_room()) {
    engine.scheduler.retry_often(qp_);
    return 0;
  }
  const WorkRequest& request = task.request;
  Payload payload;
  Verdict verdict = buffers_of(task, 0).map(0, request.length, payload);
  Frame message(payload.size());
  Headers headers;
  if (!verdict) {
    qp_.check_intact(Payload(message).copy_from(payload));
    if (request.offloads.shape == Shape::LargeSend) {
      headers = parse(message);
      verdict = check_large_send(request, headers);
    }
  }
  if (verdict) {
    fail(task, std::move(*verdict));
    return 1;
  }
  if (request.offloads.wants_icrc) {
    qp_.report(broke(Rule::FrameIcrc, "the WQE lacks MLX4_WQE_CTRL_SOLICIT"), &task);
  }

  task.started = true;
  acknowledged_ = next_ = sent_ = task.end_packet;
  ++cursor_;
  stamp_departure(task);
  return send_message(qp_, task, headers, message);
}

void Inbox::receive_frame(Bytes bytes, Reception reception) {
  const RawQueue& queue = *qp_.config().raw;
  Frame frame(bytes.begin(), bytes.end());
  prepare(queue, frame, reception);

  uint32_t strides = 0;
  if (queue.striding) {
    strides = divide_rounding_up(queue.striding->shift + frame.size(), queue.striding->size);
    if (!claimed_) next_stride_ = 0;
    if (const uint32_t left = queue.striding->count - next_stride_; claimed_ && strides > left) {
      Reception filler;
      complete_strides(filler, left, 0);
    }
  }

  Packet whole;
  whole.set(Packet::kFirst);
  whole.set(Packet::kLast);
  if (!claim(whole)) {
    qp_.adapter().count(Counter::OutOfBuffer);
    if (!withheld_) report_loss(qp_, DropReason::NoReceive);
    return;
  }
  Verdict verdict;
  if (!queue.striding) {
    verdict = place(whole, 0, Payload(frame));
  } else if (strides <= queue.striding->count) {
    verdict = place(whole, uint64_t{next_stride_} * queue.striding->size + queue.striding->shift,
                    Payload(frame));
  } else {
    verdict = broke(Rule::ReceiveTooSmall, "the frame needs {} strides, but a WQE has {}", strides,
                    queue.striding->count);
  }
  if (verdict) {
    qp_.report(*verdict);
    complete_with_error(info(verdict->rule).syndrome);
    return qp_.enter_error();
  }
  if (queue.striding) return complete_strides(reception, strides, frame.size());
  complete_frame(reception, frame.size());
}

void Inbox::complete_frame(const Reception& reception, uint32_t size) {
  Completion completion{.kind = Completion::Kind::Receive, .byte_count = size};
  completion.data_in_wqe = diverted_ == Diverted::ToWqe;
  completion.frame = &reception;
  push(completion);
}

void Inbox::complete_strides(Reception& reception, uint32_t strides, uint32_t size) {
  reception.strides = {static_cast<uint16_t>(next_stride_), static_cast<uint16_t>(strides),
                       size == 0};
  complete_frame(reception, size);
  next_stride_ = (next_stride_ + strides) % qp_.config().raw->striding->count;
  claimed_ = next_stride_ != 0;
}

}  // namespace hcasim::sim
