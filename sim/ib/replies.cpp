#include "sim/ib/replies.hpp"

#include <algorithm>

#include "sim/ib/qp.hpp"
#include "sim/net/framing.hpp"
#include "sim/queue/scheduling.hpp"

namespace hcasim::sim {
namespace {

constexpr int kRunsPerTurn = 16;

}  // namespace

void Replies::clear() {
  forget_owed();
  recent_atomics_.clear();
  messages_ = 0;
}

void Replies::answer_read(const Read& read) {
  if (answers_.size() < kMaxResponderReads) answers_.push_back({read});
  // The answer acknowledges all that came before it.
  if (read.is_duplicate) return;
  status_.reset();
  count_message();
}

void Replies::answer_atomic(Psn psn, AtomicAnswer original) {
  if (recent_atomics_.size() == kMaxResponderReads) recent_atomics_.erase(recent_atomics_.begin());
  recent_atomics_.emplace_back(psn, original);
  answers_.push_back({{.psn = psn}, original});
  count_message();
  status_.reset();
}

bool Replies::repeat_atomic(Psn psn) {
  const auto recent = std::ranges::find(recent_atomics_.rbegin(), recent_atomics_.rend(), psn,
                                        &std::pair<Psn, AtomicAnswer>::first);
  if (recent == recent_atomics_.rend()) return false;
  answers_.push_back({{.psn = psn, .is_duplicate = true}, recent->second});
  return true;
}

void Replies::forget_from(Psn psn) {
  const uint8_t mtu_log2 = qp_.attributes().mtu_log2;
  std::erase_if(answers_, [&](const Answer& answer) {
    return answer.read.psn + packets_for(answer.read.source.length, mtu_log2) - psn > 0;
  });
}

void Replies::forget_stale_duplicates(size_t limit) {
  while (answers_.size() >= limit && answers_.front().read.is_duplicate) {
    answers_.erase(answers_.begin());
  }
}

void Replies::acknowledge(Psn psn) { status_ = {PacketKind::Ack, psn}; }

void Replies::acknowledge_duplicate(Psn newest) {
  if (!status_) acknowledge(newest);
}

void Replies::report_gap(Psn expected) {
  status_ = {PacketKind::Nak, expected, static_cast<uint8_t>(NakCode::Sequence)};
}

void Replies::ask_again(Psn expected) {
  report_gap(expected);
  status_->cause = Rule::PacketDropped;
}

void Replies::report_not_ready(Psn psn, Rule cause) {
  status_ = {PacketKind::RnrNak, psn, qp_.attributes().min_rnr_timer, {}, cause};
}

void Replies::refuse(Psn psn, NakCode code, Violation violation) {
  status_ = {PacketKind::Nak, psn, static_cast<uint8_t>(code), std::move(violation)};
}

void Replies::send_later() { qp_.run_soon(); }

void Replies::send_promptly() {
  if (!answers_.empty()) return send_later();
  if (status_) send_status();
}

bool Replies::send() {
  int runs = 0;
  for (; !answers_.empty(); ++runs) {
    if (runs == kRunsPerTurn) {
      send_later();
      return true;
    }
    if (!send_answer(answers_.front())) return runs > 0;
  }
  return (status_ && send_status()) || runs > 0;
}

bool Replies::send_answer(Answer& answer) {
  Network& network = qp_.network();
  const KeyTable& keys = qp_.set().keys;
  Read& read = answer.read;
  Packet packet =
      qp_.make_packet(answer.atomic_original ? PacketKind::AtomicAck : PacketKind::ReadResponse);
  packet.psn = read.psn;
  packet.extra_word = messages_;
  const uint32_t remaining =
      answer.atomic_original ? answer.atomic_original->size : read.source.length;
  ScheduledSender* const schedule = qp_.attributes().answers_schedule;
  const uint32_t wanted =
      schedule != nullptr ? std::min(remaining, schedule->longest_run(packet.mtu())) : remaining;
  const Network::Lane lane = network.open(packet, wanted, Fabric::WhenFull::Refuse);
  if (lane.state == Network::Lane::State::Full) {
    qp_.set().scheduler.retry_often(qp_);
    return false;
  }
  if (schedule != nullptr && !schedule->has_turn()) return false;

  Payload payload;
  AtomicAnswer original = answer.atomic_original.value_or(AtomicAnswer{});
  if (answer.atomic_original) {
    payload.append(original.bytes.data(), original.size);
  } else if (remaining > 0) {
    // The region can go while a long answer is on its way.
    KeyUse use = read.source;
    use.length = lane.capacity;
    read.user.ends_message = use.length == remaining;
    if (keys.map(read.user, use, payload) < use.length) {
      if (read.is_duplicate) {
        // The requester may have had the answer long ago, so this must not take the QP down.
        network.hints.explain_loss(packet, DropReason::ResponseLost);
      } else {
        refuse(read.psn, NakCode::Access, keys.refusal(read.user, use));
        qp_.raise(IBV_EVENT_QP_ACCESS_ERR);
      }
      answers_.erase(answers_.begin(), read.is_duplicate ? answers_.begin() + 1 : answers_.end());
      return true;
    }
  }

  qp_.check_use(payload);
  packet.set(Packet::kFirst, !std::exchange(answer.has_begun, true));
  packet.set(Packet::kLast, payload.size() == remaining);
  if (packet.has(Packet::kLast)) {
    answers_.erase(answers_.begin());
  } else {
    read.psn += packets_for(payload.size(), packet.mtu_log2);
    read.source.address += payload.size();
    read.source.length -= payload.size();
  }
  qp_.trace_sent(packet, payload.size());
  if (schedule != nullptr) schedule->note_sent(framed_size(packet, payload.size()).bytes);
  qp_.check_intact(network.send(qp_.transport().port, lane, packet, payload));
  return true;
}

[[gnu::flatten, gnu::noinline]] bool Replies::send_status() {
  Network& network = qp_.network();
  Packet packet = qp_.make_packet(status_->kind);
  const Network::Lane lane =
      network.open_for_status(packet, status_->violation ? status_->violation->detail.size() : 0);
  if (lane.state == Network::Lane::State::Full) {
    qp_.set().scheduler.retry_often(qp_);
    return false;
  }

  const Status status = *std::exchange(status_, std::nullopt);
  packet.psn = status.psn;
  packet.extra_word = messages_;
  packet.code = status.code;
  if (status.cause) packet.rule = *status.cause;
  Bytes detail;
  if (status.violation) {
    packet.rule = status.violation->rule;
    packet.key = status.violation->key.value_or(0);
    detail = std::as_bytes(std::span(status.violation->detail));
  }
  qp_.trace_sent(packet, 0);
  Payload hint(detail.first(lane.capacity));
  network.send(qp_.transport().port, lane, packet, hint);
  if (status.violation) qp_.enter_error();
  return true;
}

}  // namespace hcasim::sim
