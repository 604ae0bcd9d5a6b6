#include <algorithm>
#include <bit>

#include "sim/ib/qp.hpp"

namespace hcasim::sim {
namespace {

constexpr uint8_t kRnrRetryForever = 7;
/// After that, the retries of a QP give way to the work of others.
constexpr Nanos kShortWaitForReceive = std::chrono::milliseconds(1);
constexpr Nanos kLongWaitForReceive = std::chrono::seconds(1);

/// The specification allows 1 to 4 times the nominal timeout. The floor and the factor reproduce
/// the times measured on a ConnectX-6 (docs/behaviour.md).
Nanos ack_timeout(uint8_t timeout, const Profile& profile) {
  const Nanos nominal(int64_t{4096} << std::max(timeout, profile.local_ack_delay));
  return nominal * 27 / 16;
}

/// 10, 20, 30, 40, 60, 80, 120... microseconds, with 0 as the longest.
Nanos rnr_delay(uint8_t timer) {
  const int step = timer % 32 == 0 ? 32 : timer % 32;
  const int64_t micros = step == 1 ? 10 : (step % 2 == 0 ? 10 : 15) << (step / 2);
  return std::chrono::microseconds(micros);
}

Syndrome syndrome_of(NakCode code) {
  switch (code) {
    case NakCode::Access: return usual_syndrome(IBV_WC_REM_ACCESS_ERR);
    case NakCode::Operation: return usual_syndrome(IBV_WC_REM_OP_ERR);
    default: return usual_syndrome(IBV_WC_REM_INV_REQ_ERR);
  }
}

/// The text comes from another process, and goes to a terminal.
std::string text_in(const Payload& payload) {
  std::string line(std::min(payload.size(), kPortMtu), ' ');
  Payload(std::as_bytes(std::span(line))).copy_from(payload);
  return printable(line);
}

}  // namespace

SendWqe* Requester::oldest_unfinished() const {
  const auto found = std::ranges::find_if(wqes_, [&](SendWqe& wqe) { return !is_finished(wqe); });
  return found != wqes_.end() ? &*found : nullptr;
}

[[gnu::flatten, gnu::noinline]] void Requester::on_response(const Packet& response,
                                                            Payload& payload) {
  if (!qp_.is_sending()) return report_own_refusal(response, payload);
  if (acknowledged_ == sent_) return;
  if (response.source_port() != qp_.attributes().path.port()) return;

  const uint64_t packet = acknowledged_ + (response.psn - Psn(acknowledged_));
  if (packet >= sent_) return note_silence(DropReason::PsnBehind, (response.psn + 1).value());
  qp_.run_soon();
  // Every response acknowledges what came before it. If that skips an answer, the answer was lost.
  if (!acknowledge_before(response.kind == PacketKind::Ack ? packet + 1 : packet)) {
    if (!std::exchange(has_implied_nak_, true)) retry({DropReason::ResponseLost});
    return;
  }
  if (response.kind == PacketKind::ReadResponse || response.kind == PacketKind::AtomicAck) {
    on_answer(response, payload, packet);
  } else if (packet == acknowledged_) {
    if (response.kind == PacketKind::Nak) on_nak(response, payload);
    if (response.kind == PacketKind::RnrNak) on_rnr_nak(response);
  }
  if (acknowledged_ == sent_ && !response.is_local) qp_.network().reply_wait.note_last_answer();
}

bool Requester::acknowledge_before(uint64_t end) {
  uint64_t reachable = end;
  for (auto wqe = wqes_.begin(); reads_in_flight_ > 0 && wqe != wqes_.end(); ++wqe) {
    if (wqe->begin >= end) break;
    if (fetches(wqe->request.operation) && wqe->end > acknowledged_) {
      reachable = std::max(wqe->begin, std::min(end, acknowledged_));
      break;
    }
  }
  if (reachable > acknowledged_) on_progress(reachable);
  return reachable == end;
}

void Requester::on_progress(uint64_t acknowledged) {
  window_.on_progress(acknowledged - acknowledged_);
  acknowledged_ = acknowledged;
  retries_ = rnr_retries_ = 0;
  ++round_;
  // A fault that has been recovered from must not take the blame for a later silence.
  if (acknowledged_ == sent_) was_disturbed_ = false;
  peer_lacks_receive_ = has_implied_nak_ = false;
  silence_.reset();
  ++qp_.set().progress;
  // Not at once: within a process, the responder has yet to write its own CQE.
  if (!qp_.set().pacing.is_chaotic()) join(qp_.set().answered);
  if (next_ < acknowledged_) rewind();
  // Now, since a later packet may tell the program that its buffers are free.
  if (queue_.reuse().remembers_any()) {
    const SendWqe* const oldest = oldest_unfinished();
    queue_.reuse().release_before(oldest != nullptr ? oldest->index : queue_.fetched());
  }
}

[[gnu::noinline]] void Requester::on_answer(const Packet& response, Payload& payload,
                                            uint64_t first) {
  // After a retry, a run can begin with packets that we already have.
  const uint64_t known = acknowledged_ - first;
  if (known >= packets_for(payload.size(), response.mtu_log2)) return;
  payload.drop_front(known << response.mtu_log2);

  SendWqe* const wqe = oldest_unfinished();
  if (wqe == nullptr || wqe->fault) return;
  const WorkRequest& request = wqe->request;
  const uint8_t mtu_log2 = qp_.attributes().mtu_log2;
  const uint64_t offset = (acknowledged_ - wqe->begin) << mtu_log2;
  const uint64_t remaining = request.length - offset;
  if (response.kind == PacketKind::ReadResponse ? request.operation != Operation::Read
                                                : !is_atomic(request.operation)) {
    return wqe->fail(broke(Rule::BadResponse, "the answer is to another kind of request"));
  }
  if (response.mtu_log2 != mtu_log2 &&
      request.length > 1U << std::min(response.mtu_log2, mtu_log2)) {
    return wqe->fail(broke(Rule::BadResponse, "the answer has an MTU of {}, this QP one of {}",
                           response.mtu(), 1U << mtu_log2));
  }
  if (response.has(Packet::kLast) ? payload.size() != remaining
                                  : payload.size() >= remaining || payload.size() == 0 ||
                                        payload.size() % response.mtu() != 0) {
    return wqe->fail(broke(Rule::BadResponse, "the answer has the wrong length"));
  }

  Payload buffers;
  Verdict verdict = queue_.buffers_of(*wqe, IBV_ACCESS_LOCAL_WRITE, response.has(Packet::kLast))
                        .map(offset, payload.size(), buffers);
  if (verdict) buffers.truncate(buffers.size() & ~(response.mtu() - 1));
  if (!wqe->scatters_to_cqe) qp_.check_use(buffers, wqe);
  qp_.check_intact((wqe->scatters_to_cqe ? payload_of(wqe->answer) : buffers).copy_from(payload));
  if (verdict) return wqe->fail(std::move(*verdict));
  // Only the write to a buffer turns an atomic's answer of 8 bytes to host order.
  if (wqe->scatters_to_cqe && is_atomic(request.operation) && request.length == sizeof(uint64_t)) {
    uint64_t original = 0;
    std::memcpy(&original, wqe->answer.data(), sizeof original);
    const Be64 as_sent(original);
    std::memcpy(wqe->answer.data(), &as_sent, sizeof as_sent);
  }
  if (response.has(Packet::kLast)) fences_.on_answer(*wqe);
  on_progress(acknowledged_ + packets_for(payload.size(), mtu_log2));
}

std::string Requester::peer() const {
  const QpAttributes& attributes = qp_.attributes();
  const bool is_self =
      attributes.remote_qp == qp_.number() && attributes.path.dlid == qp_.identity().lid;
  return text("QP {:#x} at {}{}", attributes.remote_qp, destination_of(attributes.path),
              is_self ? ", which is this QP itself," : "");
}

[[gnu::noinline]] void Requester::on_nak(const Packet& nak, Payload& detail) {
  const auto code = static_cast<NakCode>(nak.code);
  if (code == NakCode::Sequence) {
    // A hint that the peer's process was behind, where its adapter would have lost nothing.
    if (nak.rule == Rule::PacketDropped) return rewind();
    qp_.count(QueueCounter::SequenceNaks);
    return retry({DropReason::PsnAhead, nak.psn.value()});
  }
  if (SendWqe* const wqe = oldest_unfinished()) {
    Violation refusal = broke(nak.rule, "{} refused the request: {}", peer(),
                              detail.size() > 0 ? text_in(detail) : name_of(code));
    const Transport* const peers = qp_.transport().neighbour(nak.source_lid);
    if (nak.is_local && nak.key != 0 && peers != nullptr) {
      refusal.key = nak.key;
      refusal.keys = &peers->queues.keys.records;
    }
    wqe->fail(std::move(refusal), syndrome_of(code));
    rewind();
  }
}

// A QP that is connected to itself can be in error before its own NAK comes back.
[[gnu::noinline]] void Requester::report_own_refusal(const Packet& response,
                                                     const Payload& detail) const {
  if (response.kind == PacketKind::Nak && detail.size() > 0 && response.is_local &&
      response.source_qp == qp_.number() && response.source_lid == qp_.identity().lid) {
    qp_.report(broke(response.rule, "{} refused a request: {}", peer(), text_in(detail)));
  }
}

[[gnu::noinline]] void Requester::on_rnr_nak(const Packet& nak) {
  const QpAttributes& attributes = qp_.attributes();
  SendWqe* const wqe = oldest_unfinished();
  if (wqe == nullptr || waits_after_rnr_) return;
  const bool is_explained = nak.rule == Rule::FaultInjected || nak.rule == Rule::PageFault;
  const char* const cause =
      nak.rule == Rule::PageFault ? "a page fault in an on-demand region" : "no receive posted";
  qp_.count(QueueCounter::RnrNaks);
  rewind();
  if (attributes.rnr_retry_count != kRnrRetryForever &&
      rnr_retries_++ >= attributes.rnr_retry_count) {
    const Rule rule = is_explained ? nak.rule : Rule::RnrRetryExceeded;
    return wqe->fail(
        broke(rule, "{} had {}, and rnr_retry is {}", peer(), cause, attributes.rnr_retry_count),
        usual_syndrome(IBV_WC_RNR_RETRY_EXC_ERR));
  }
  if (nak.code == 0) {
    qp_.report(broke(Rule::RnrTimerLongest, "{} had {}, and its min_rnr_timer of 0 means 655 ms",
                     peer(), cause),
               wqe);
  }
  if (!peer_lacks_receive_) lacks_receive_since_ = qp_.set().scheduler.now();
  if (!is_explained) note_lack_of_receive(*wqe);
  waits_after_rnr_ = peer_lacks_receive_ = true;
  Scheduler& scheduler = qp_.set().scheduler;
  const Nanos now = scheduler.now();
  if (lacks_receive_since_ == Nanos::max() || now - lacks_receive_since_ > kShortWaitForReceive) {
    return scheduler.start_patient_timer(qp_, now + rnr_delay(nak.code));
  }
  scheduler.start_timer(qp_, now + rnr_delay(nak.code));
}

void Requester::note_lack_of_receive(const SendWqe& wqe) {
  const Nanos waited = qp_.set().scheduler.now() - lacks_receive_since_;
  if (waited < kLongWaitForReceive) return;
  lacks_receive_since_ = Nanos::max();
  const std::string where =
      qp_.service() == Service::Xrc ? text(" to SRQ {:#x}", wqe.request.remote_srq) : "";
  qp_.report(broke(Rule::ReceiveAwaited,
                   "{} has had no receive posted{} for over a second, and rnr_retry is {}", peer(),
                   where, qp_.attributes().rnr_retry_count),
             &wqe);
}

[[gnu::noinline]] void Requester::update_timer() {
  if (wqes_.empty()) waits_after_rnr_ = false;
  if (waits_after_rnr_) return;
  const uint8_t timeout = qp_.attributes().timeout;
  if (acknowledged_ == next_ || timeout == 0) return qp_.cancel_timer();
  if (timed_round_ == round_ && qp_.has_timer()) return;
  if (std::exchange(timed_round_, round_) != round_) expiries_ = 0;
  Scheduler& scheduler = qp_.set().scheduler;
  scheduler.start_timer(qp_, scheduler.now() + ack_timeout(timeout, *qp_.set().identity.profile));
}

void Requester::on_timer() {
  if (!qp_.is_sending()) return;
  qp_.run_soon();
  if (std::exchange(waits_after_rnr_, false) || timed_round_ != round_) return;

  // Where the link can tell, the timeout counts only once the peer's process has caught up.
  Packet probe = qp_.make_packet(PacketKind::Probe);
  probe.extra_word = round_;
  if (const SendWqe* const wqe = oldest_unfinished()) probe.transfer.srq = wqe->request.remote_srq;
  const Hints& hints = qp_.network().hints;
  const std::optional<Loss> gone = hints.why_unreachable(probe);
  if (gone) note_silence(gone->reason, gone->detail);
  if (gone || !hints.are_on) return time_out();
  // Ever more rarely, so that probes do not pile up in front of a stopped process.
  if (!std::has_single_bit(++expiries_)) return;
  if (!hints.probe(qp_.network().destination_of(probe), probe)) time_out();
}

void Requester::time_out() {
  qp_.count(QueueCounter::AckTimeouts);
  qp_.transport().port.count(Counter::AckTimeouts);
  has_implied_nak_ = false;
  retry(silence_.value_or(Loss{}));
  qp_.run_soon();
}

[[gnu::noinline]] void Requester::on_hint(const Packet& hint) {
  if (hint.kind == PacketKind::Dropped && !is_reliable(hint.service)) {
    const auto reason = static_cast<DropReason>(hint.code);
    return qp_.report(broke(Rule::PacketDropped, "a {} packet to QP {:#x} is lost: {}",
                            name_of(hint.service), hint.source_qp, explain(reason, hint.extra_word))
                          .excused(is_too_late(reason)));
  }
  if (!qp_.is_sending() || acknowledged_ == sent_) return;
  if (hint.kind == PacketKind::Echo && hint.extra_word == round_) time_out();
  if (hint.kind != PacketKind::Dropped) return;
  const auto reason = static_cast<DropReason>(hint.code);
  was_disturbed_ |= reason == DropReason::Injected || reason == DropReason::PortDown;
  if (hint.has(Packet::kOfResponse) || hint.psn == Psn(acknowledged_)) {
    note_silence(reason, hint.extra_word);
  }
}

[[gnu::noinline]] void Requester::note_silence(DropReason reason, uint32_t detail) {
  if (acknowledged_ == sent_ || silence_ || waits_after_rnr_) return;
  silence_ = {reason, detail};
  if (PacketObserver* const observer = qp_.transport().observer) {
    observer->on_drop(qp_, reason, detail);
  }
  publish();
}

[[gnu::noinline]] void Requester::retry(Loss cause) {
  window_.on_loss();
  SendWqe* const wqe = oldest_unfinished();
  if (wqe != nullptr && retries_++ >= qp_.attributes().retry_count) {
    wqe->fail(broke(was_disturbed_ ? Rule::FaultInjected : Rule::RetryExceeded,
                    "{} did not answer PSN {:#x}: {}", peer(), Psn(acknowledged_).value(),
                    explain(cause.reason, cause.detail)),
              usual_syndrome(IBV_WC_RETRY_EXC_ERR));
  }
  rewind();
}

void Requester::rewind() {
  ++round_;
  silence_.reset();
  next_ = acknowledged_;
  cursor_ = std::ranges::find_if(wqes_, [&](const SendWqe& wqe) { return !is_finished(wqe); });
}

}  // namespace hcasim::sim
