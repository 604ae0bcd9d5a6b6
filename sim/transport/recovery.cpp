#include <algorithm>

#include "sim/engine.hpp"
#include "sim/queue/qp.hpp"
#include "sim/transport/requester.hpp"

namespace hcasim::sim {
namespace {

constexpr uint8_t kRnrRetryForever = 7;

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
std::string printable(const Payload& payload) {
  std::string line(std::min(payload.size(), kPortMtu), ' ');
  Payload(std::as_bytes(std::span(line))).copy_from(payload);
  std::ranges::replace_if(
      line, [](char c) { return c < ' ' || c > '~'; }, '?');
  return line;
}

}  // namespace

Task* Requester::oldest_unfinished() {
  const auto found = std::ranges::find_if(tasks_, [&](Task& task) { return !is_finished(task); });
  return found != tasks_.end() ? &*found : nullptr;
}

void Requester::on_response(const Packet& response, Payload& payload) {
  const bool expects_answers = qp_.state() == IBV_QPS_RTS || qp_.state() == IBV_QPS_SQD;
  if (!expects_answers || acknowledged_ == sent_) return;
  if (response.source_lid != qp_.attributes().path.dlid) return;

  const uint64_t packet = acknowledged_ + (response.psn - Psn(acknowledged_));
  if (packet >= sent_) {
    return on_dropped(Psn(acknowledged_), DropReason::PsnBehind, (response.psn + 1).value());
  }
  qp_.engine().scheduler.run_soon(qp_);
  if (response.kind == PacketKind::Ack) {
    acknowledge_before(packet + 1);
    return;
  }
  // Every other response acknowledges what came before it.
  if (!acknowledge_before(packet)) return;
  if (response.kind == PacketKind::ReadResponse || response.kind == PacketKind::AtomicAck) {
    on_answer(response, payload, packet);
  } else if (packet == acknowledged_) {
    if (response.kind == PacketKind::Nak) on_nak(response, payload);
    if (response.kind == PacketKind::RnrNak) on_rnr_nak(response);
  }
}

bool Requester::acknowledge_before(uint64_t end) {
  uint64_t reachable = end;
  for (auto task = tasks_.begin(); reads_in_flight_ > 0 && task != tasks_.end(); ++task) {
    if (task->first_packet >= end) break;
    if (fetches(task->request.operation) && task->end_packet > acknowledged_) {
      reachable = std::max(task->first_packet, std::min(end, acknowledged_));
      break;
    }
  }
  if (reachable > acknowledged_) on_progress(reachable);
  return reachable == end;
}

void Requester::on_progress(uint64_t acknowledged) {
  acknowledged_ = acknowledged;
  retries_ = rnr_retries_ = 0;
  progressed_ = true;
  // A fault that has been recovered from must not take the blame for a later silence.
  if (acknowledged_ == sent_) was_disturbed_ = false;
  peer_lacks_receive_ = false;
  silence_.reset();
  ++qp_.engine().progress;
  if (next_ < acknowledged_) rewind();
  // Now, since a later packet may tell the program that its buffers are free.
  if (audit_.remembers_any()) {
    const Task* const oldest = oldest_unfinished();
    audit_.release_before(oldest != nullptr ? oldest->index : queue_.fetched);
  }
}

void Requester::on_answer(const Packet& response, Payload& payload, uint64_t first) {
  // After a probe, a run can begin with packets that we already have.
  const uint64_t known = acknowledged_ - first;
  if (known >= packets_for(payload.size(), response.mtu_log2)) return;
  payload.drop_front(known << response.mtu_log2);

  Task* const task = oldest_unfinished();
  if (task == nullptr || task->fault) return;
  const WorkRequest& request = task->request;
  const uint8_t mtu_log2 = qp_.attributes().mtu_log2;
  const uint64_t offset = (acknowledged_ - task->first_packet) << mtu_log2;
  const uint64_t remaining = request.length - offset;
  if (response.kind == PacketKind::ReadResponse ? request.operation != Operation::Read
                                                : !is_atomic(request.operation)) {
    return fail(*task, broke(Rule::BadResponse, "the answer is to another kind of request"));
  }
  if (response.mtu_log2 != mtu_log2 &&
      request.length > 1U << std::min(response.mtu_log2, mtu_log2)) {
    return fail(*task, broke(Rule::BadResponse, "the answer has an MTU of {}, this QP one of {}",
                             response.mtu(), 1U << mtu_log2));
  }
  if (response.has(Packet::kLast) ? payload.size() != remaining
                                  : payload.size() >= remaining || payload.size() == 0 ||
                                        payload.size() % response.mtu() != 0) {
    return fail(*task, broke(Rule::BadResponse, "the answer has the wrong length"));
  }

  Payload buffers;
  Verdict verdict = buffers_of(*task, IBV_ACCESS_LOCAL_WRITE).map(offset, payload.size(), buffers);
  if (verdict) buffers.truncate(buffers.size() & ~(response.mtu() - 1));
  qp_.check_intact((task->scatters_to_cqe ? payload_of(task->answer) : buffers).copy_from(payload));
  if (verdict) return fail(*task, std::move(*verdict));
  // Only the write to a buffer turns an atomic's answer of 8 bytes to host order.
  if (task->scatters_to_cqe && is_atomic(request.operation) && request.length == sizeof(uint64_t)) {
    uint64_t original = 0;
    std::memcpy(&original, task->answer.data(), sizeof original);
    const Be64 as_sent(original);
    std::memcpy(task->answer.data(), &as_sent, sizeof as_sent);
  }
  on_progress(acknowledged_ + packets_for(payload.size(), mtu_log2));
}

void Requester::on_nak(const Packet& nak, Payload& detail) {
  const auto code = static_cast<NakCode>(nak.code);
  if (code == NakCode::Sequence) {
    qp_.count(QueueCounter::SequenceNaks);
    return retry({DropReason::PsnAhead, nak.psn.value()});
  }
  if (Task* const task = oldest_unfinished()) {
    fail(*task,
         broke(nak.rule, "QP {:#x} refused the request: {}", nak.source_qp, printable(detail)),
         syndrome_of(code));
    rewind();
  }
}

void Requester::on_rnr_nak(const Packet& nak) {
  const QpAttributes& attributes = qp_.attributes();
  Task* const task = oldest_unfinished();
  if (task == nullptr || waits_after_rnr_) return;
  qp_.count(QueueCounter::RnrNaks);
  rewind();
  if (attributes.rnr_retry_count != kRnrRetryForever &&
      rnr_retries_++ >= attributes.rnr_retry_count) {
    const Rule rule = nak.rule == Rule::FaultInjected ? nak.rule : Rule::RnrRetryExceeded;
    return fail(*task,
                broke(rule, "QP {:#x} had no receive posted, and rnr_retry is {}",
                      attributes.remote_qp, attributes.rnr_retry_count),
                usual_syndrome(IBV_WC_RNR_RETRY_EXC_ERR));
  }
  if (nak.code == 0) {
    qp_.report(broke(Rule::RnrTimerLongest,
                     "QP {:#x} had no receive posted, and its min_rnr_timer of 0 means 655 ms",
                     attributes.remote_qp),
               task);
  }
  waits_after_rnr_ = peer_lacks_receive_ = true;
  qp_.engine().scheduler.start_timer(qp_, qp_.engine().time.now() + rnr_delay(nak.code));
}

void Requester::on_dropped(Psn psn, DropReason reason, uint32_t detail) {
  was_disturbed_ |= reason == DropReason::Injected || reason == DropReason::PortDown;
  if (acknowledged_ == sent_ || psn != Psn(acknowledged_) || silence_ || waits_after_rnr_) return;
  silence_ = {reason, detail};
  if (Observer* const observer = qp_.engine().observer) observer->on_drop(qp_, reason, detail);
  publish();
  start_ack_timer();
}

void Requester::start_ack_timer() {
  const uint8_t timeout = qp_.attributes().timeout;
  if (timeout == 0 || !is_reliable(qp_.service())) return;
  progressed_ = false;
  Engine& engine = qp_.engine();
  engine.scheduler.start_timer(qp_,
                               engine.time.now() + ack_timeout(timeout, qp_.adapter().profile()));
}

void Requester::on_timer() {
  if (qp_.state() != IBV_QPS_RTS && qp_.state() != IBV_QPS_SQD) return;
  Engine& engine = qp_.engine();
  engine.scheduler.run_soon(qp_);
  if (std::exchange(waits_after_rnr_, false) || tasks_.empty()) return;
  if (silence_) {
    qp_.count(QueueCounter::AckTimeouts);
    return retry(*silence_);
  }
  if (progressed_) return;

  // A process that is slow or stopped uses up no retries: its adapter would have answered.
  const MemberId peer = engine.fabric.owner_of(qp_.attributes().remote_qp);
  const bool is_local = peer == engine.fabric.self();
  if (!is_local && (peer == MemberId::None || !engine.fabric.is_alive(peer))) {
    return retry({DropReason::PeerDead, 0});
  }
  if (is_local || !engine.fabric.has_unread(peer)) {
    rewind();
    probe_ = acknowledged_;
  }
}

void Requester::retry(const Silence& cause) {
  const QpAttributes& attributes = qp_.attributes();
  Task* const task = oldest_unfinished();
  if (task != nullptr && retries_++ >= attributes.retry_count) {
    fail(*task,
         broke(was_disturbed_ ? Rule::FaultInjected : Rule::RetryExceeded,
               "QP {:#x} at {} did not answer PSN {:#x}: {}", attributes.remote_qp,
               destination_of(attributes.path), Psn(acknowledged_).value(),
               explain(cause.reason, cause.detail)),
         usual_syndrome(IBV_WC_RETRY_EXC_ERR));
  }
  rewind();
}

void Requester::rewind() {
  silence_.reset();
  next_ = acknowledged_;
  cursor_ = std::ranges::find_if(tasks_, [&](const Task& task) { return !is_finished(task); });
}

}  // namespace hcasim::sim
