#include "sim/ib/requester.hpp"

#include <algorithm>
#include <bit>

#include "sim/ib/qp.hpp"
#include "sim/net/framing.hpp"
#include "sim/queue/scheduling.hpp"

namespace hcasim::sim {
namespace {

using LaneState = Network::Lane::State;

constexpr uint32_t kPacketsPerTurn = 256;
constexpr uint32_t kPacketsPerAck = 16;
constexpr uint32_t kCostOfVisit = 32;
/// With the longest message on top, this keeps what is in flight within half of the PSN space.
constexpr uint64_t kPacketsInFlight = 1U << 21;

PacketKind packet_kind_of(Operation operation) {
  switch (operation) {
    case Operation::Write: return PacketKind::Write;
    case Operation::Read: return PacketKind::ReadRequest;
    case Operation::CompareSwap: return PacketKind::CompareSwap;
    case Operation::FetchAdd: return PacketKind::FetchAdd;
    default: return PacketKind::Send;
  }
}

}  // namespace

Requester::Requester(Qp& qp) : qp_(qp), queue_(qp.send_queue()), wqes_(queue_.outstanding()) {
  reset();
}

void Requester::reset() {
  qp_.cancel_timer();
  cursor_ = wqes_.end();
  if (qp_.options().dc_role == DcRole::Initiator) dc_ = std::make_unique<DcInitiator>();
  ++round_;
  reads_in_flight_ = retries_ = rnr_retries_ = 0;
  waits_after_rnr_ = peer_lacks_receive_ = has_implied_nak_ = is_visiting_ = false;
  was_disturbed_ = failed_by_injection_ = false;
  silence_.reset();
  declined_packet_ = 0;
  fences_.reset();
  window_ = {};
  set_next_psn({});
}

void Requester::mark(Snapshot& snapshot) {
  snapshot.keep(acknowledged_, next_, sent_, assigned_, reads_in_flight_, round_, timed_round_,
                expiries_, retries_, rnr_retries_, waits_after_rnr_, peer_lacks_receive_,
                has_implied_nak_, was_disturbed_, failed_by_injection_, silence_,
                lacks_receive_since_, next_look_at_peer_, window_);
  // An initiator at rest may have left its target, and so a target need keep no connection.
  snapshot.on_restore([this, streams = dc_ ? dc_->failed_streams : std::set<uint16_t>()] {
    cursor_ = wqes_.end();
    fences_.reset();
    if (dc_) *dc_ = {.failed_streams = streams};
  });
}

void Requester::set_next_psn(Psn psn) {
  // Starts a lap in, so that a stale PSN can be counted back from here.
  acknowledged_ = next_ = sent_ = assigned_ = (uint64_t{1} << 24) + psn.value();
}

[[gnu::flatten, gnu::noinline]] bool Requester::run() {
  bool worked = retire();
  uint32_t spent = 0;
  while (const uint32_t cost = send_next()) {
    worked = true;
    retire();
    if ((spent += cost) >= kPacketsPerTurn) {
      qp_.run_soon();
      break;
    }
  }
  update_timer();
  if (!wqes_.empty() && !ListHook<Visits>::is_linked()) watch_peer();
  queue_.end_turn();
  if (wqes_.empty() && qp_.state() == IBV_QPS_SQD &&
      std::exchange(qp_.attributes().report_drained, false)) {
    qp_.raise(IBV_EVENT_SQ_DRAINED);
  }
  return worked;
}

bool Requester::stop() {
  qp_.cancel_timer();
  // Whatever follows the first unfinished WQE is flushed, even if it has had its effect.
  const bool retired = retire();
  cursor_ = wqes_.end();
  reads_in_flight_ = 0;
  // An unreliable QP can send again after this.
  set_next_psn(Psn(sent_));
  return retired;
}

bool Requester::fetch() {
  // A wrong signature in a READ's answer must find the fenced WQE still in the ring.
  if (reads_in_flight_ > 0 && qp_.attributes().drains_on_signature_error &&
      queue_.is_next_fenced()) {
    return false;
  }
  if (assigned_ - acknowledged_ >= kPacketsInFlight || !queue_.fetch()) return false;
  cursor_ = std::prev(wqes_.end());
  cursor_->begin = assigned_;
  if (!cursor_->fault && !is_local(cursor_->request.operation)) {
    assigned_ += packets_for(cursor_->request.length, qp_.attributes().mtu_log2);
  }
  cursor_->end = assigned_;
  fences_.on_fetch(*cursor_);
  return true;
}

uint32_t Requester::send_next() {
  if (!qp_.is_sending() || waits_after_rnr_) return 0;
  if (cursor_ == wqes_.end()) {
    if (!fetch()) return 0;
    // Let the caller retire it, if it is the oldest.
    if (cursor_->fault) return 1;
  }

  SendWqe& wqe = *cursor_;
  if (dc_ && dc_->failed_streams.contains(wqe.request.stream)) {
    if (cursor_ != wqes_.begin()) return 0;
    abandon_oldest(kFlushed);
    return 1;
  }
  if (wqe.fault || (!wqe.started && !may_start(wqe))) return 0;
  if (is_local(wqe.request.operation)) {
    if (!wqe.started && wqe.request.awaits_cq && queue_.must_wait_for_cq(wqe)) return 0;
    if (!wqe.started) queue_.execute_locally(wqe);
    if (!wqe.fault) ++cursor_;
    return 1;
  }
  if (is_visiting_ && visit_next(wqe)) return kCostOfVisit;
  if (has_window() && !window_.admits(next_ - acknowledged_)) return 0;
  return fetches(wqe.request.operation) ? send_request(wqe) : send_data(wqe);
}

bool Requester::has_window() const {
  return qp_.attributes().path.dlid == kWireLid && is_reliable(qp_.service());
}

bool Requester::may_start(const SendWqe& wqe) {
  const WorkRequest& request = wqe.request;
  if (is_fenced(request)) return false;
  if (request.operation == Operation::Nop || request.awaits_cq) return true;
  // An earlier request may yet be sent again, and must find its keys unchanged.
  if (is_local(request.operation)) return cursor_ == wqes_.begin();
  if (exceeds_read_limit(request)) return false;
  return !dc_ || may_address_target(wqe);
}

bool Requester::exceeds_read_limit(const WorkRequest& request) const {
  return fetches(request.operation) &&
         reads_in_flight_ >= std::bit_ceil(qp_.attributes().max_requester_reads);
}

Packet Requester::make_request(const SendWqe& wqe, uint64_t count) const {
  const WorkRequest& request = wqe.request;
  const PacketKind kind = packet_kind_of(request.operation);
  const bool is_datagram = qp_.service() == Service::Ud;
  Packet packet = is_datagram ? qp_.make_packet(kind, request.destination, request.remote_qp)
                              : qp_.make_packet(kind);
  packet.psn = Psn(count);
  packet.code = epoch_;
  packet.set(Packet::kFirst, count == wqe.begin);
  packet.set(Packet::kSolicited, request.solicited);
  packet.extra = request.extra;
  packet.extra_word = request.extra_word;
  packet.key = request.rkey;
  packet.transfer = {request.remote_address, static_cast<uint32_t>(request.length),
                     request.remote_srq};
  packet.atomic = {request.swap_or_add, request.compare, request.masks, request.masked_size != 0};
  if (dc_) packet.dc = dc_->header;
  if (is_datagram) {
    // A Q_Key with its top bit set stands for the QP's own.
    packet.key = request.qkey >> 31 ? qp_.attributes().qkey : request.qkey;
    packet.grh.payload_length = datagram_length(packet, request.length);
  }
  return packet;
}

void Requester::ask_from(uint64_t offset, Packet& request) {
  request.transfer.address += offset;
  request.transfer.length -= offset;
  request.set(Packet::kFirst);
  request.set(Packet::kLast);
}

void Requester::start(SendWqe& wqe) {
  if (!std::exchange(wqe.started, true) && fetches(wqe.request.operation)) ++reads_in_flight_;
}

// No timeout makes anyone ask after a process that was killed. Asking closes the link to it.
[[gnu::noinline]] void Requester::look_for_death_of_peer(const Packet& packet) {
  constexpr Nanos kPeriod = std::chrono::milliseconds(50);
  const Nanos now = qp_.set().scheduler.now();
  if (now < next_look_at_peer_) return;
  next_look_at_peer_ = now + kPeriod;
  qp_.network().fabric.is_alive(qp_.network().destination_of(packet));
}

Network::Lane Requester::open_lane(const Packet& packet, uint32_t wanted) {
  if (!is_reliable(qp_.service()) && !packet.is_multicast()) look_for_death_of_peer(packet);
  if (has_window()) wanted = std::min<uint32_t>(wanted, SendWindow::kLongestRun << packet.mtu_log2);
  const auto when_full =
      qp_.service() == Service::Ud ? Fabric::WhenFull::KeepIfStopped : Fabric::WhenFull::Refuse;
  ScheduledSender* const schedule = qp_.attributes().requests_schedule;
  if (schedule != nullptr) wanted = std::min(wanted, schedule->longest_run(packet.mtu()));
  const Network::Lane lane = qp_.network().open(packet, wanted, when_full);
  if (lane.state == LaneState::Full) {
    qp_.set().scheduler.retry_often(qp_);
  } else if (schedule != nullptr && !schedule->has_turn()) {
    return {LaneState::Full};
  }
  return lane;
}

void Requester::transmit(const Network::Lane& lane, Packet& packet, Payload& payload,
                         uint32_t packets) {
  SendWqe& wqe = *cursor_;
  start(wqe);
  next_ += packets;
  sent_ = std::max(sent_, next_);
  if (next_ == wqe.end) ++cursor_;
  if (!is_reliable(qp_.service())) acknowledged_ = next_;
  if (qp_.service() == Service::Ud) queue_.stamp_departure(wqe);

  LocalPort& port = qp_.transport().port;
  qp_.trace_sent(packet, payload.size());
  if (ScheduledSender* const schedule = qp_.attributes().requests_schedule) {
    schedule->note_sent(framed_size(packet, payload.size()).bytes);
  }
  if (packet.is_multicast()) {
    if (const std::optional<Loss> loss = port.network.multicast(port, packet, payload)) {
      qp_.report(broke(Rule::PacketDropped, "a multicast packet is lost to a receiver: {}",
                       explain(loss->reason, loss->detail)),
                 &wqe);
    }
    return;
  }
  qp_.check_intact(port.network.send(port, lane, packet, payload));
  if (lane.state == LaneState::Remote) port.network.reply_wait.note_request();
  if (lane.state == LaneState::Gone) note_unreachable(lane, packet, wqe);
}

[[gnu::noinline]] void Requester::note_unreachable(const Network::Lane& lane, const Packet& packet,
                                                   const SendWqe& wqe) {
  // A loss that hardware would not have had is told even without hints.
  const std::optional<Loss> loss =
      lane.cause == ENOBUFS ? loss_for(lane.cause) : qp_.network().hints.why_unreachable(packet);
  if (!loss) return;
  if (is_reliable(qp_.service())) return note_silence(loss->reason, loss->detail);
  // Correct programs send to the management QPs 0 and 1.
  if (packet.destination_qp <= 1) return;
  qp_.report(describe_loss(packet, wqe, *loss), &wqe);
}

[[gnu::noinline]] Violation Requester::describe_loss(const Packet& packet, const SendWqe& wqe,
                                                     Loss loss) const {
  const bool is_datagram = qp_.service() == Service::Ud;
  return broke(Rule::PacketDropped, "a {} packet to QP {:#x} at {} is lost: {}",
               name_of(qp_.service()), packet.destination_qp,
               destination_of(is_datagram ? wqe.request.destination : qp_.attributes().path),
               explain(loss.reason, loss.detail))
      .excused(is_too_late(loss.reason));
}

[[gnu::noinline]] uint32_t Requester::send_request(SendWqe& wqe) {
  Packet packet = make_request(wqe, next_);
  const Network::Lane lane = open_lane(packet, 0);
  if (lane.state == LaneState::Full) return 0;

  ask_from((next_ - wqe.begin) << packet.mtu_log2, packet);
  Payload none;
  transmit(lane, packet, none, wqe.end - next_);
  return 1;
}

uint32_t Requester::send_data(SendWqe& wqe) {
  Packet packet = make_request(wqe, next_);
  const uint64_t offset = (next_ - wqe.begin) << packet.mtu_log2;
  const uint32_t remaining = wqe.request.length - offset;
  const Network::Lane lane = open_lane(packet, remaining);
  if (lane.state == LaneState::Full) return 0;
  // No timeout would tell the program that we could not send it.
  if (lane.cause != 0 && lane.cause != ENOBUFS && !is_reliable(qp_.service())) {
    wqe.fail(describe_loss(packet, wqe, loss_for(lane.cause)),
             usual_syndrome(IBV_WC_LOC_QP_OP_ERR));
    return 1;
  }

  Payload payload;
  if (Verdict verdict = queue_.buffers_of(wqe, 0, lane.capacity == remaining)
                            .map(offset, lane.capacity, payload)) {
    // The packets before the bad byte still go out.
    payload.truncate(payload.size() & ~(packet.mtu() - 1));
    if (payload.size() == 0) {
      wqe.fail(std::move(*verdict));
      return 1;
    }
  }
  qp_.check_use(payload, &wqe);
  packet.set(Packet::kLast, payload.size() == remaining);
  packet.set(Packet::kAckCanWait, !wqe.request.signaled && queue_.fetched() != queue_.rung() &&
                                      next_ - acknowledged_ < kPacketsPerAck);
  const uint32_t packets = packets_for(payload.size(), packet.mtu_log2);
  transmit(lane, packet, payload, packets);
  return packets;
}

[[gnu::flatten, gnu::noinline]] bool Requester::retire_finished() {
  if (queue_.is_flushing()) return false;
  bool retired = false;
  while (!wqes_.empty() && is_finished(wqes_.front())) {
    complete_oldest({});
    retired = true;
  }
  return retired;
}

bool Requester::retire() {
  if (queue_.is_flushing()) return false;
  const bool retired = retire_finished();
  if (wqes_.empty() || !wqes_.front().fault) return retired;
  if (dc_ && fail_stream()) return true;
  failed_by_injection_ = wqes_.front().fault->rule == Rule::FaultInjected;
  queue_.fail_oldest();
  return true;
}

void Requester::complete_oldest(Syndrome syndrome) {
  const SendWqe& wqe = wqes_.front();
  if (wqe.started && fetches(wqe.request.operation)) --reads_in_flight_;
  if (cursor_ == wqes_.begin()) ++cursor_;
  queue_.complete_oldest(syndrome);
}

void Requester::publish() const {
  const StatusSlot& status = qp_.status();
  if (!status) return;
  queue_.publish(wqes_.empty() ? SendWait::Nothing : current_wait());
  if (!silence_) return;
  status->drop_reason = static_cast<uint8_t>(silence_->reason);
  status->drop_detail = silence_->detail;
}

SendWait Requester::current_wait() const {
  if (silence_) return SendWait::Retry;
  if (peer_lacks_receive_) return SendWait::PeerReceive;
  if (cursor_ == wqes_.end() || cursor_->fault) {
    return fetches(wqes_.front().request.operation) ? SendWait::Response : SendWait::Ack;
  }
  const ScheduledSender* const schedule = qp_.attributes().requests_schedule;
  if (schedule != nullptr && schedule->is_waiting()) return SendWait::RateLimit;
  if (cursor_->started) return SendWait::Link;
  const WorkRequest& request = cursor_->request;
  if (is_fenced(request)) return SendWait::Fence;
  if (request.awaits_cq) return SendWait::Cqe;
  if (exceeds_read_limit(request)) return SendWait::ReadLimit;
  const bool goes_alone = is_local(request.operation) || (dc_ && cursor_ != wqes_.begin());
  return goes_alone ? SendWait::EarlierWqes : SendWait::Link;
}

}  // namespace hcasim::sim
