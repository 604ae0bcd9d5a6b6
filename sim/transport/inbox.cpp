#include "sim/transport/inbox.hpp"

#include <numeric>

#include "sim/engine.hpp"
#include "sim/queue/qp.hpp"
#include "sim/queue/srq.hpp"
#include "sim/transport/framing.hpp"
#include "sim/transport/mapping.hpp"

namespace hcasim::sim {
namespace {

/// The longest stride of an mlx4 receive queue.
constexpr uint32_t kMaxInlineReceive = 512;

uint64_t capacity_of(const SegmentList& segments) {
  return std::transform_reduce(segments.begin(), segments.end(), uint64_t{0}, std::plus(),
                               [](const Segment& segment) { return uint64_t{segment.length}; });
}

}  // namespace

Inbox::Inbox(Qp& qp) : qp_(qp), queue_(qp.config().receive_queue) {}

void Inbox::reset() {
  queue_.reset();
  claimed_ = reported_last_wqe_ = false;
}

Srq* Inbox::xrc_srq(uint32_t number) const {
  Srq* const srq = qp_.engine().srqs.find(number);
  return srq != nullptr && srq->config().xrc_domain == qp_.config().xrc_domain ? srq : nullptr;
}

Srq* Inbox::shared_queue() const {
  return qp_.service() == Service::Xrc ? xrc_srq(xrc_srq_) : qp_.config().srq;
}

bool Inbox::claim(const Packet& request) {
  diverted_ = Diverted::No;
  if (claimed_) return true;
  Faults& faults = qp_.engine().faults;
  withheld_ = !faults.is_empty() && faults.hits_receive(qp_) != nullptr;
  if (withheld_) return false;
  xrc_srq_ = qp_.service() == Service::Xrc ? request.transfer.srq : 0;
  Srq* const srq = shared_queue();
  claimed_ = srq != nullptr ? srq->take(wqe_) : queue_.take(wqe_);
  note_claim();
  return claimed_;
}

Verdict Inbox::place(const Packet& request, uint64_t offset, const Payload& payload) {
  const Srq* const srq = shared_queue();
  const KeyUser user{srq != nullptr ? srq->config().pd : qp_.config().pd, qp_.number()};
  const BufferList list{qp_.engine().keys, user, IBV_ACCESS_LOCAL_WRITE, wqe_.segments};
  Payload buffers;
  Verdict verdict = list.map(offset, payload.size(), buffers);
  if (verdict) {
    verdict = broke(Rule::ReceiveLkey, "receive WQE {}: {}", wqe_.index, verdict->detail);
  } else if (buffers.size() < payload.size() ||
             (payload.size() == 0 && offset > capacity_of(wqe_.segments))) {
    verdict = broke(Rule::ReceiveTooSmall, "receive WQE {} holds {} bytes, but {}{} arrived",
                    wqe_.index, capacity_of(wqe_.segments),
                    request.has(Packet::kLast) ? "" : "over ", offset + payload.size());
  }

  if (verdict) {
    buffers.truncate(buffers.size() & ~(request.mtu() - 1));
  } else if (divert(request, payload)) {
    return {};
  }
  qp_.check_intact(buffers.copy_from(payload));
  return verdict;
}

bool Inbox::divert(const Packet& request, const Payload& payload) {
  if (!request.has(Packet::kFirst) || !request.has(Packet::kLast) || payload.size() == 0 ||
      payload.size() > request.mtu()) {
    return false;
  }
  if (payload.size() <= qp_.config().responder_scatter_size) {
    qp_.check_intact(payload_of(cqe_data_).copy_from(payload));
    diverted_ = Diverted::ToCqe;
  } else if (qp_.config().inline_receive &&
             payload.size() <= std::min(queue_.ring().stride, kMaxInlineReceive)) {
    std::array<std::byte, kMaxInlineReceive> data{};
    qp_.check_intact(payload_of(data).copy_from(payload));
    queue_.ring().entry(wqe_.index).write(data.data(), payload.size());
    diverted_ = Diverted::ToWqe;
  }
  return diverted_ != Diverted::No;
}

void Inbox::complete(const Packet& request, uint32_t size) {
  Completion completion{.kind = request.kind == PacketKind::Write ? Completion::Kind::ReceiveOfWrite
                                                                  : Completion::Kind::Receive,
                        .byte_count = size,
                        .extra = request.extra,
                        .extra_word = request.extra != Extra::None ? request.extra_word : 0,
                        .solicited = request.has(Packet::kSolicited),
                        .has_grh = request.service == Service::Ud && request.has(Packet::kHasGrh),
                        .service_level = request.service_level,
                        .source_lid = request.source_lid,
                        .source_qp = request.source_qp,
                        .data_in_wqe = diverted_ == Diverted::ToWqe};
  if (request.roce.type != GidType::InfiniBand) {
    completion.service_level = 0;
    completion.source_lid = 0;
    completion.network = network_of(request);
    completion.source_mac = request.roce.source_mac;
  }
  if (diverted_ == Diverted::ToCqe) completion.scattered = {cqe_data_.data(), size};
  push(completion);
}

void Inbox::complete_with_error(Syndrome syndrome) {
  Completion completion{.kind = Completion::Kind::Receive, .syndrome = syndrome};
  push(completion);
}

void Inbox::push(Completion& completion) {
  claimed_ = false;
  completion.wqe_index = wqe_.index;
  if (qp_.service() != Service::Xrc) {
    completion.user_index = qp_.config().user_index;
    completion.reuses_slot = qp_.config().srq == nullptr && wqe_.index >= queue_.ring().count;
    qp_.complete(*qp_.config().receive_cq, completion);
  } else if (const Srq* const srq = shared_queue()) {
    completion.user_index = srq->config().user_index;
    completion.xrc_srq = xrc_srq_;
    qp_.complete(*srq->config().cq, completion);
  }
}

bool Inbox::flush() {
  uint32_t flushed = 0;
  // The WQEs of a shared queue stay for its other QPs.
  for (; flushed < kFlushesPerTurn && (claimed_ || queue_.take(wqe_)); ++flushed) {
    complete_with_error(kFlushed);
  }
  note_claim();
  const bool shares = qp_.config().srq != nullptr || qp_.config().xrc_domain != 0;
  if (shares && !std::exchange(reported_last_wqe_, true)) qp_.raise(IBV_EVENT_QP_LAST_WQE_REACHED);
  return flushed > 0;
}

}  // namespace hcasim::sim
