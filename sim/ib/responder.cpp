#include "sim/ib/responder.hpp"

#include <algorithm>
#include <bit>

#include "sim/ib/qp.hpp"
#include "sim/net/framing.hpp"
#include "sim/queue/cq.hpp"
#include "sim/queue/srq.hpp"

namespace hcasim::sim {
namespace {

constexpr Syndrome kAborted{IBV_WC_REM_ABORT_ERR, 0x9a};

constexpr bool is_answered(PacketKind kind) {
  return kind != PacketKind::Send && kind != PacketKind::Write;
}

/// Memory that a key names, as against a receive's.
constexpr bool changes_memory(PacketKind kind) {
  return kind == PacketKind::Write || is_atomic(kind);
}

constexpr uint32_t paging_use_of(PacketKind kind) {
  if (kind == PacketKind::ReadRequest) return IBV_ODP_SUPPORT_READ;
  return is_answered(kind) ? IBV_ODP_SUPPORT_ATOMIC : IBV_ODP_SUPPORT_WRITE;
}

}  // namespace

Responder::Responder(Qp& qp) : qp_(qp), queue_(qp.receive_queue()), replies_(qp) {
  if (qp.options().dc_role == DcRole::Target) connections_ = std::make_unique<DcConnections>(qp);
}

void Responder::reset() {
  shown_.reset();
  if (connections_) connections_->clear();
  if (qp_.service() == Service::Xrc) qp_.transport().xrc_relay.dismiss_stand_ins(qp_);
  replies_.clear();
  message_.reset();
  expected_ = {};
  awaits_resend_ = established_ = is_catching_up_ = false;
  landed_ = 0;
}

void Responder::mark(Snapshot& snapshot) {
  snapshot.keep(expected_, message_, awaits_resend_, established_);
  replies_.mark(snapshot);
  if (connections_) connections_->mark(snapshot);
  if (qp_.service() == Service::Xrc) qp_.transport().xrc_relay.mark(qp_, snapshot);
}

XrcProgress Responder::progress() const {
  return {expected_, replies_.messages(), awaits_resend_, message_.has_value()};
}

void Responder::continue_from(const XrcProgress& progress) {
  expected_ = progress.expected;
  replies_.set_messages(progress.messages);
  awaits_resend_ = progress.awaits_resend != 0;
  if (progress.is_in_message == 0) {
    message_.reset();
  } else if (!message_) {
    // Another process has begun it, so no packet may continue it here.
    message_ = Message{PacketKind::Count};
  }
}

void Responder::release_held_sends() const {
  Cq* const cq = qp_.config().send_cq;
  if (cq == nullptr || cq->held_back().empty()) return;
  const bool is_own_peer = qp_.attributes().remote_qp == qp_.number() &&
                           qp_.attributes().path.dlid == qp_.set().identity.lid;
  if (!is_own_peer) Overdue::complete_all(cq->held_back());
}

bool Responder::send_replies() {
  if (qp_.state() == IBV_QPS_ERR) replies_.clear();
  return replies_.send();
}

[[gnu::noinline]] void Responder::abandon() {
  if (queue_.has_claim()) queue_.complete_with_error(kAborted);
}

bool Responder::defers(Packet& probe) {
  if (qp_.state() == IBV_QPS_ERR) return false;
  if (Qp* const connection = connections_ ? connections_->find(probe) : nullptr) {
    return connection->responder().defers(probe);
  }
  return !replies_.is_empty() || qp_.transport().xrc_relay.defers(qp_, probe);
}

void Responder::on_request(Packet& request, Payload& payload) {
  const auto take = [&] {
    take_request(request, payload);
    return true;
  };
  shown_ ? shown_->serve(request, take) : take();
}

[[gnu::flatten, gnu::noinline]] void Responder::take_request(Packet& request, Payload& payload) {
  if (!check_state(request)) return;
  if (connections_) return connections_->on_request(request, payload);
  if (qp_.service() == Service::Ud) return receive_datagram(request, payload);
  if (!check_source(request)) return;
  if (qp_.service() == Service::Xrc && qp_.transport().xrc_relay.take(qp_, request, payload))
    return;
  if (!(is_reliable(qp_.service()) ? check_reliable_psn(request, payload)
                                   : check_unreliable_psn(request))) {
    return;
  }
  if (!check(request, NakCode::InvalidRequest, check_framing(request, payload))) return;
  if (is_answered(request.kind)) {
    replies_.forget_stale_duplicates(std::bit_ceil(qp_.attributes().max_responder_reads));
  }
  if (!check(request, NakCode::InvalidRequest, check_permission(request))) return;

  if (changes_memory(request.kind)) release_held_sends();
  switch (request.kind) {
    case PacketKind::Send: return execute_send(request, payload);
    case PacketKind::Write: return execute_write(request, payload);
    case PacketKind::ReadRequest: return execute_read(request, false);
    default: return execute_atomic(request);
  }
}

bool Responder::check_state(const Packet& request) {
  if (qp_.state() == IBV_QPS_ERR && qp_.requester().failed_by_injection()) {
    qp_.transport().drop(request, DropReason::Injected);
    return false;
  }
  std::optional<DropReason> reason;
  if (qp_.state() < IBV_QPS_RTR) {
    reason = DropReason::NotReady;
  } else if (qp_.state() == IBV_QPS_ERR) {
    reason = DropReason::InError;
  } else if (replies_.is_failing()) {
    return false;
  } else if ((qp_.service() == Service::Xrc && qp_.config().xrc_domain == 0) ||
             qp_.options().dc_role == DcRole::Initiator ||
             (qp_.service() == Service::Uc && is_answered(request.kind)) ||
             (qp_.service() == Service::Ud && request.kind != PacketKind::Send)) {
    reason = DropReason::WrongService;
  }
  if (reason) qp_.transport().drop(request, *reason, 0, &qp_);
  return !reason;
}

bool Responder::check_source(const Packet& request) {
  const QpAttributes& attributes = qp_.attributes();
  const Transport& transport = qp_.transport();
  if (request.source_port() != attributes.path.port()) {
    const bool has_lids = !qp_.identity().is_ethernet();
    transport.drop(request, has_lids ? DropReason::OtherPeerLid : DropReason::OtherPeerPort,
                   attributes.path.dlid, &qp_);
    return false;
  }
  if (request.roce.type != attributes.path.type) {
    transport.drop(request, DropReason::OtherRoceVersion, 0, &qp_);
    return false;
  }
  note_established();
  return true;
}

void Responder::note_established() {
  if (!std::exchange(established_, true) && qp_.state() == IBV_QPS_RTR) {
    qp_.raise(IBV_EVENT_COMM_EST);
  }
}

bool Responder::check_reliable_psn(Packet& request, Payload& payload) {
  const int32_t lead = request.psn - expected_;
  if (lead > 0) {
    qp_.transport().drop(request, DropReason::PsnAhead, expected_.value());
    if (!std::exchange(awaits_resend_, true)) {
      qp_.count(QueueCounter::OutOfSequence);
      replies_.report_gap(expected_);
      replies_.send_promptly();
    }
    return false;
  }
  if (lead < 0) {
    const uint32_t packets = packets_for(payload.size(), request.mtu_log2);
    if (static_cast<uint32_t>(-lead) >= packets) {
      repeat(request, packets);
      return false;
    }
    // A run that is sent again can be longer than it was the first time.
    payload.drop_front(static_cast<uint32_t>(-lead) << request.mtu_log2);
    request.psn = expected_;
    request.set(Packet::kFirst, false);
  }
  is_catching_up_ = false;
  awaits_resend_ = false;
  if (request.is_local || !may_be_overtaken(request)) return true;
  asked_in_stop_ = Exposure::overtaken_in_stop();
  ask_again();
  return false;
}

// Its requester may have given it up or died, and a visit may since have written to the same place.
bool Responder::may_be_overtaken(const Packet& request) const {
  const uint32_t stop = Exposure::overtaken_in_stop();
  return stop != 0 && stop != asked_in_stop_ && changes_memory(request.kind) &&
         request.source_lid != kWireLid;
}

[[gnu::noinline]] void Responder::ask_again() {
  awaits_resend_ = true;
  replies_.ask_again(expected_);
  replies_.send_promptly();
}

bool Responder::check_unreliable_psn(const Packet& request) {
  // A gap loses the message that it falls in, and the next one starts afresh at any PSN.
  if (request.psn != expected_ || request.has(Packet::kFirst)) message_.reset();
  expected_ = request.psn;
  return message_ || request.has(Packet::kFirst);
}

bool Responder::check(const Packet& request, NakCode code, Verdict verdict) {
  if (verdict) refuse(request, code, *verdict);
  return !verdict;
}

Verdict Responder::check_framing(const Packet& request, const Payload& payload) const {
  if (request.has(Packet::kFirst) == message_.has_value() ||
      (message_ && message_->kind != request.kind)) {
    return broke(Rule::PacketSequence, "PSN {:#x} does not continue the message before it",
                 request.psn.value());
  }
  const uint32_t mtu = 1U << qp_.attributes().mtu_log2;
  const bool is_whole = request.has(Packet::kFirst) && request.has(Packet::kLast);
  if (request.mtu() != mtu && (!is_whole || payload.size() > std::min(mtu, request.mtu()))) {
    return broke(Rule::MtuMismatch, "the packets were cut for an MTU of {}, the responder's is {}",
                 request.mtu(), mtu);
  }
  const uint32_t received = message_ ? message_->received : 0;
  if ((!request.has(Packet::kLast) && (payload.size() == 0 || payload.size() % mtu != 0)) ||
      !fits(received, payload.size(), kMaxMessageSize) ||
      request.transfer.length > kMaxMessageSize ||
      (is_atomic(request.kind) && !is_atomic_size(request.transfer.length))) {
    return broke(Rule::PacketSequence, "PSN {:#x} has an impossible length", request.psn.value());
  }
  if (qp_.service() == Service::Xrc && queue_.xrc_srq(request.transfer.srq) == nullptr) {
    return broke(Rule::XrcSrq, "the target's XRC domain has no SRQ {:#x}", request.transfer.srq);
  }
  return {};
}

Verdict Responder::check_permission(const Packet& request) const {
  const QpAttributes& attributes = qp_.attributes();
  const auto require = [&](uint32_t right, const char* name) -> Verdict {
    if (attributes.access & right) return {};
    return broke(Rule::QpAccess, "the responder's qp_access_flags lack {}", name);
  };
  if (request.kind == PacketKind::Send) return {};
  if (request.kind == PacketKind::Write) {
    return require(IBV_ACCESS_REMOTE_WRITE, "IBV_ACCESS_REMOTE_WRITE");
  }
  if (attributes.max_responder_reads == 0) {
    return broke(Rule::QpAccess, "the responder's max_dest_rd_atomic is 0");
  }
  if (replies_.answers_owed() >= std::bit_ceil(attributes.max_responder_reads)) {
    return broke(Rule::TooManyReads, "the responder's max_dest_rd_atomic of {} is used up",
                 attributes.max_responder_reads);
  }
  if (request.atomic.is_masked && !attributes.takes_masked_atomics) {
    return broke(Rule::QpAccess, "the responder's atomic_mode does not take masked atomics");
  }
  return request.kind == PacketKind::ReadRequest
             ? require(IBV_ACCESS_REMOTE_READ, "IBV_ACCESS_REMOTE_READ")
             : require(IBV_ACCESS_REMOTE_ATOMIC, "IBV_ACCESS_REMOTE_ATOMIC");
}

KeyUser Responder::key_user(const Packet& request) const {
  KeyUser user = qp_.key_user(paging_use_of(request.kind));
  if (qp_.service() != Service::Xrc) return user;
  const Srq* const srq = queue_.xrc_srq(request.transfer.srq);
  user.pd = srq != nullptr ? srq->config().pd : 0;
  return user;
}

[[gnu::noinline]] void Responder::receive_datagram(const Packet& request, const Payload& payload) {
  if (request.key != qp_.attributes().qkey) {
    ++qp_.transport().port.qkey_violations;
    return qp_.transport().drop(request, DropReason::WrongQkey, qp_.attributes().qkey, &qp_);
  }
  if (!queue_.claim(request.transfer.srq)) return not_ready(request);

  // The room for the header is skipped even if there is none.
  Verdict verdict = place(request, sizeof request.grh, payload);
  if (!verdict && request.has(Packet::kHasGrh)) {
    const HeaderRoom header = header_room(request);
    verdict = place(request, 0, payload_of(header));
  }
  if (check(request, NakCode::Operation, std::move(verdict))) {
    complete_receive(request, sizeof request.grh + payload.size());
  }
}

bool Responder::claim_receive(const Packet& request) {
  // A SEND that met a page fault keeps its receive, and may never come again.
  if (qp_.service() == Service::Xrc && queue_.claimed_srq() != request.transfer.srq) abandon();
  return queue_.claim(request.transfer.srq);
}

bool Responder::claim_for_send(const Packet& request, const Payload& payload) {
  if (!queue_.matches_tags()) return claim_receive(request);
  return queue_.claim_by_tag({.unit = request.mtu(), .is_last = request.has(Packet::kLast)},
                             payload);
}

[[gnu::flatten, gnu::noinline]] void Responder::execute_send(const Packet& request,
                                                             const Payload& payload) {
  if (!message_ && !claim_for_send(request, payload)) return not_ready(request);
  Message message = message_.value_or(Message{PacketKind::Send});
  if (is_reliable(qp_.service()) &&
      queue_.page_in(message.received, payload.size(), request.has(Packet::kLast))) {
    return ask_for_retry(Rule::PageFault);
  }
  if (const Verdict verdict = place(request, message.received, payload)) {
    const bool is_length = verdict->rule == Rule::ReceiveTooSmall;
    return refuse(request, is_length ? NakCode::InvalidRequest : NakCode::Operation, *verdict);
  }
  if (request.has(Packet::kLast) && request.extra == Extra::InvalidateKey) {
    KeyTable& keys = qp_.set().keys;
    Verdict verdict =
        keys.invalidate(key_user(request), request.extra_word, KeyTable::Origin::Remote);
    if (!check(request, NakCode::Access, std::move(verdict))) return;
  }
  accept(request, payload, message);
}

void Responder::execute_write(const Packet& request, Payload& payload) {
  const Message message =
      message_.value_or(Message{.kind = PacketKind::Write,
                                .target = {request.key, request.transfer.address,
                                           request.transfer.length, IBV_ACCESS_REMOTE_WRITE}});
  const uint32_t remaining = message.target.length - message.received;
  if (request.has(Packet::kLast) ? payload.size() != remaining : payload.size() >= remaining) {
    return refuse(request, NakCode::InvalidRequest,
                  broke(Rule::PacketSequence, "the WRITE is not as long as it announced"));
  }

  if (!message_ && faults_in(request, message.target)) return;

  // Only the last packet carries the immediate, so the others land without a receive.
  const bool lacks_receive =
      request.has(Packet::kLast) && request.extra == Extra::Immediate && !claim_receive(request);
  if (lacks_receive) {
    payload.truncate((packets_for(payload.size(), request.mtu_log2) - 1) << request.mtu_log2);
  }

  if (payload.size() > 0) {
    const KeyTable& keys = qp_.set().keys;
    KeyUse use = message.target;
    use.address += message.received;
    use.length = payload.size();
    Payload target;
    KeyUser user = key_user(request);
    user.ends_message = payload.size() == remaining;
    const bool refused = keys.map(user, use, target) < use.length;
    // Each packet is checked as it comes, so those before the bad byte land.
    if (refused) target.truncate(target.size() & ~(request.mtu() - 1));
    qp_.check_use(target);
    const uint32_t landed = std::exchange(landed_, 0);
    qp_.check_intact(target.copy_from(payload, request.psn == landed_psn_ ? landed : 0));
    if (refused) {
      return refuse(request, NakCode::Access, keys.refusal(key_user(request), message.target));
    }
  }

  if (!lacks_receive) return accept(request, payload, message);
  if (payload.size() > 0) {
    expected_ += packets_for(payload.size(), request.mtu_log2);
    message_ = message;
    message_->received += payload.size();
  }
  not_ready(request);
}

[[gnu::noinline]] void Responder::execute_read(const Packet& request, bool is_duplicate) {
  const KeyUser user = key_user(request);
  const KeyUse source{request.key, request.transfer.address, request.transfer.length,
                      IBV_ACCESS_REMOTE_READ};
  if (!is_duplicate) {
    const KeyTable& keys = qp_.set().keys;
    if (!keys.admits(user, source)) {
      return refuse(request, NakCode::Access, keys.refusal(user, source));
    }
    if (faults_in(request, source)) return;
    expected_ += packets_for(source.length, qp_.attributes().mtu_log2);
    qp_.count(QueueCounter::ReadRequests);
  }
  replies_.answer_read({request.psn, user, source, is_duplicate});
  replies_.send_later();
}

[[gnu::noinline]] void Responder::execute_atomic(const Packet& request) {
  const KeyUse use{request.key, request.transfer.address, request.transfer.length,
                   IBV_ACCESS_REMOTE_ATOMIC};
  if (use.address % use.length != 0) {
    return refuse(request, NakCode::InvalidRequest,
                  broke(Rule::AtomicAlignment, "the address {:#x} is not aligned", use.address));
  }
  if (faults_in(request, use)) return;
  const KeyTable& keys = qp_.set().keys;
  Payload target;
  if (keys.map(key_user(request), use, target) < use.length) {
    return refuse(request, NakCode::Access, keys.refusal(key_user(request), use));
  }
  qp_.check_use(target);
  AtomicAnswer answer;
  qp_.check_intact(apply_atomic(request, target, answer));
  qp_.count(QueueCounter::AtomicRequests);
  replies_.answer_atomic(expected_, answer);
  expected_ += 1;
  replies_.send_later();
}

[[gnu::noinline]] void Responder::repeat(const Packet& request, uint32_t packets) {
  if (!is_catching_up_) {
    qp_.count(QueueCounter::DuplicateRequests);
    qp_.transport().port.count(Counter::DuplicateRequests);
  }
  if (!is_answered(request.kind)) {
    // An ACK of more would imply the loss of answers that are about to be asked for again.
    is_catching_up_ ? replies_.acknowledge(request.psn + (packets - 1))
                    : replies_.acknowledge_duplicate(expected_ + -1);
    return replies_.send_later();
  }
  replies_.forget_from(request.psn);
  if (request.kind == PacketKind::ReadRequest) {
    // Only what was asked for before is repeated, with the rights that it needed then.
    const int64_t asked = packets_for(request.transfer.length, qp_.attributes().mtu_log2);
    if (asked <= expected_ - request.psn && (qp_.attributes().access & IBV_ACCESS_REMOTE_READ)) {
      return execute_read(request, true);
    }
  } else if (replies_.repeat_atomic(request.psn)) {
    return replies_.send_later();
  }
  qp_.transport().drop(request, DropReason::PsnBehind, expected_.value());
}

Verdict Responder::place(const Packet& request, uint64_t offset, const Payload& payload) {
  return queue_.place(
      {offset, request.mtu(), request.has(Packet::kFirst), request.has(Packet::kLast)}, payload);
}

[[gnu::noinline]] void Responder::complete_receive(const Packet& request, uint32_t size) {
  using Kind = Completion::Kind;
  const bool is_datagram = qp_.service() == Service::Ud;
  Completion completion{
      .kind = request.kind == PacketKind::Write ? Kind::ReceiveOfWrite : Kind::Receive,
      .byte_count = size,
      .extra = request.extra,
      .extra_word = request.extra != Extra::None ? request.extra_word : 0,
      .solicited = request.has(Packet::kSolicited),
      .has_grh = is_datagram && request.has(Packet::kHasGrh),
      .source_qp = is_datagram ? request.source_qp : qp_.attributes().remote_qp};
  if (request.roce.type == GidType::InfiniBand) {
    completion.service_level = request.service_level;
    completion.source_lid = request.source_lid;
  } else {
    completion.network = network_of(request);
    completion.source_mac = request.roce.source_mac;
  }
  queue_.complete(completion);
}

void Responder::accept(const Packet& request, const Payload& payload, Message message) {
  expected_ += packets_for(payload.size(), request.mtu_log2);
  message.received += payload.size();
  const bool is_last = request.has(Packet::kLast);
  message_ = is_last ? std::nullopt : std::optional(message);
  if (is_last && request.kind == PacketKind::Write) qp_.count(QueueCounter::WriteRequests);
  const bool completes =
      is_last && (request.kind == PacketKind::Send || request.extra == Extra::Immediate);
  if (is_last && !completes && !request.is_local) qp_.network().reply_wait.note_write();

  if (is_reliable(qp_.service())) {
    if (is_last) replies_.count_message();
    if (qp_.service() == Service::Xrc) qp_.transport().xrc_relay.before_acknowledging(qp_);
    replies_.acknowledge(expected_ + -1);
    // The ACK goes before the CQE, on which the program may exit. Others are gathered.
    if (completes || (request.is_local && !request.has(Packet::kAckCanWait))) {
      replies_.send_promptly();
    } else {
      replies_.send_later();
    }
  }
  if (completes) complete_receive(request, message.received);
}

[[gnu::noinline]] void Responder::not_ready(const Packet& request) {
  qp_.transport().port.count(Counter::OutOfBuffer);
  qp_.count(QueueCounter::OutOfBuffer);
  if (!is_reliable(qp_.service())) {
    message_.reset();
    return qp_.transport().drop(request, DropReason::NoReceive, 0,
                                queue_.was_withheld() ? nullptr : &qp_);
  }
  ask_for_retry(queue_.was_withheld() ? Rule::FaultInjected : Rule::RnrRetryExceeded);
}

bool Responder::faults_in(const Packet& request, const KeyUse& use) {
  if (!is_reliable(qp_.service()) || !qp_.set().keys.page_in(key_user(request), use)) return false;
  ask_for_retry(Rule::PageFault);
  return true;
}

[[gnu::noinline]] void Responder::ask_for_retry(Rule cause) {
  qp_.transport().port.count(Counter::RnrNaksSent);
  awaits_resend_ = true;
  replies_.report_not_ready(expected_, cause);
  replies_.send_promptly();
}

[[gnu::noinline]] void Responder::refuse(const Packet& request, NakCode code,
                                         const Violation& violation) {
  const bool blames_receive =
      violation.rule == Rule::ReceiveLkey || violation.rule == Rule::ReceiveTooSmall;
  const bool reliable = is_reliable(qp_.service());
  // A requester that is told the cause reports it too, with its WQE; in one process that is enough.
  if (!reliable || !request.is_local || !qp_.network().hints.are_on) qp_.report(violation);
  message_.reset();
  if (!blames_receive) {
    qp_.transport().port.count(code == NakCode::Access ? Counter::AccessesRefused
                                                       : Counter::InvalidRequestsRefused);
  }

  if (reliable) {
    replies_.refuse(expected_, code, violation);
    replies_.send_promptly();
  } else if (blames_receive) {
    qp_.enter_error();
  } else {
    return;
  }
  if (queue_.has_claim()) {
    queue_.complete_with_error(info(violation.rule).syndrome);
  } else {
    qp_.raise(code == NakCode::Access ? IBV_EVENT_QP_ACCESS_ERR : IBV_EVENT_QP_REQ_ERR);
  }
}

}  // namespace hcasim::sim
