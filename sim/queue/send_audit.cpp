#include "sim/queue/send_audit.hpp"

#include "sim/format/names.hpp"
#include "sim/format/segments.hpp"
#include "sim/queue/cq.hpp"
#include "sim/queue/work_queues.hpp"

namespace hcasim::sim {
namespace {

constexpr uint32_t kStaleDoorbellsToReport = 3;

/// One word is too little: the header of 10 inline bytes is also that of a SEND on an odd lap.
size_t hash_head(Bytes bytes) { return hash_of(bytes.first(kSegmentSize)); }

/// How many of the last WQEs are commands on a tag list that ask for no CQE. Each takes one block.
uint32_t count_unsignaled_commands(const WorkQueues& queues, const SendRing& ring) {
  WorkRequest& request = queues.set().scratch_wqe.request;
  uint32_t count = 0;
  for (; count < std::min(ring.fetched, ring.ring.count); ++count) {
    const uint32_t index = ring.fetched - count - 1;
    fetch_send_wqe(ring.ring, index, request);
    const WqeContext context{queues.service(), queues.number(), queues.config().pd, index};
    if (queues.set().format.decode(context, request) ||
        request.operation != Operation::TagCommand || request.tag_command.wants_cqe) {
      break;
    }
  }
  return count;
}

}  // namespace

void SendAudit::end() {
  const Uar* const uar = queue_.ring.count > 0 ? owner_.config().uar : nullptr;
  if (uar != nullptr && uar->audit() != nullptr) uar->audit()->on_end_of(owner_);
  if (const Verdict verdict = judge_doorbell()) report_doorbell(*verdict);
  records_.end();
  inner_heads_.clear();
  unsignaled_wqes_ = unsignaled_strides_ = suspect_watches_ = stale_doorbells_ = 0;
  cqes_consumed_at_refusal_.reset();
  reported_at_.reset();
  rung_in_vain_by_.reset();
  next_place_.reset();
}

void SendAudit::examine(const SendWqe& wqe, uint32_t strides) {
  if (strides > 1) check_wrap(wqe);
  if (owner_.set().family() == Family::Mlx4) check_stamp(wqe, strides);
}

void SendAudit::check_wrap(const SendWqe& wqe) const {
  const Ring& ring = queue_.ring;
  const size_t end = ring.offset_of(wqe.index) + wqe.request.bytes.size();
  if (end <= ring.size() || !owner_.config().send_ring_is_last || !ring.memory.is_ours()) return;

  std::array<std::byte, kMaxWqeSize> beyond{};
  const std::array<std::byte, kMaxWqeSize> untouched{};
  ring.memory.at(ring.size()).read(beyond.data(), end - ring.size());
  if (beyond == untouched) return;
  ring.memory.at(ring.size()).write(untouched.data(), end - ring.size());
  owner_.report(
      broke(Rule::WqeNotWrapped,
            "its last {} bytes were written past the end of the ring; the device reads them "
            "from the start, and finds",
            end - ring.size()),
      &wqe);
}

void SendAudit::check_stamp(const SendWqe& wqe, uint32_t strides) {
  if (inner_heads_.empty() && strides == 1) return;
  const Ring& ring = queue_.ring;
  inner_heads_.resize(ring.count);
  const Bytes bytes = wqe.request.wqe();
  if (std::exchange(inner_heads_[wqe.index % ring.count], std::nullopt) == hash_head(bytes)) {
    owner_.report(broke(Rule::WqeStamp,
                        "this is the inside of a WQE of the last lap, whose top bit "
                        "makes it look like a new one"),
                  &wqe);
  }
  for (uint32_t i = 1; i < strides; ++i) {
    inner_heads_[(wqe.index + i) % ring.count] = hash_head(bytes.subspan(size_t{i} * ring.stride));
  }
}

void SendAudit::report_unsignaled() {
  owner_.report(broke(Rule::SqUnsignaled,
                      "the send queue is full of {} unsignaled WQEs, so no CQE will ever free it",
                      unsignaled_wqes_));
  unsignaled_wqes_ = unsignaled_strides_ = 0;
  owner_.send_queue().reuse().excuse_overrun();
}

void SendAudit::on_post_refused() {
  if (Cq* const cq = owner_.config().send_cq) cqes_consumed_at_refusal_ = cq->consumed();
}

void SendAudit::on_idle() {
  // A CQE that was still to be polled may free the queue.
  const std::optional<uint64_t> consumed = std::exchange(cqes_consumed_at_refusal_, std::nullopt);
  if (!consumed) return;
  const uint32_t depth = std::max(owner_.config().promised_send_depth, 1U);
  if (*consumed == owner_.config().send_cq->produced() && unsignaled_wqes_ >= depth) {
    report_unsignaled();
  } else if (const uint32_t count = count_unsignaled_commands(owner_, queue_); count >= depth) {
    owner_.report(broke(Rule::SqUnsignaled,
                        "the queue of ibv_post_srq_ops is full of {} commands without "
                        "IBV_OPS_SIGNALED, so no CQE will ever free it",
                        count));
  }
}

// One stale doorbell may be a thread's that another has overtaken, and that one rings for the rest.
void SendAudit::on_trapped_doorbell(const Ringer& ringer, bool has_announced, bool was_idle) {
  if (ringer.is_provider) return;
  if (!has_announced) rung_in_vain_by_ = ringer.stack;
  if (!next_place_ || next_place_->index != queue_.rung) {
    note_next_place();
  } else if (next_place_->hash != hash_next_place()) {
    next_place_->is_rung_in_vain = true;
  }
  if (queue_.unnamed == 0) {
    stale_doorbells_ = 0;
  } else if (was_idle && ++stale_doorbells_ == kStaleDoorbellsToReport) {
    owner_.report(stale_doorbell(), nullptr, ringer.stack);
  }
}

size_t SendAudit::hash_next_place() const {
  return hash_of(queue_.ring.entry(queue_.rung).load<std::array<std::byte, 64>>());
}

void SendAudit::note_next_place() {
  if (owner_.set().family() == Family::Mlx4) next_place_ = {queue_.rung, hash_next_place()};
}

// A doorbell may be repeated, and a free place may be stamped. But no stamp has an opcode.
bool SendAudit::is_disowned() const {
  if (!next_place_ || !next_place_->is_rung_in_vain || next_place_->index != queue_.rung)
    return false;
  const uint8_t opcode = queue_.ring.entry(queue_.rung).acquire_be32() & 0x1f;
  return opcode != 0 && opcode_name(Family::Mlx4, opcode) != "unknown";
}

Violation SendAudit::stale_doorbell() const {
  return broke(Rule::DoorbellStale, "the last doorbell reaches block {}, but the record says {}",
               (queue_.rung - queue_.unnamed) & 0xffff, queue_.rung & 0xffff);
}

bool SendAudit::awaits_doorbell() const {
  return owner_.state() == IBV_QPS_RTS && reported_at_ != queue_.rung &&
         owner_.set().format.has_unrung(queue_);
}

void SendAudit::excuse_missing_doorbell() {
  if (queue_.ring.count > 0 && awaits_doorbell()) reported_at_ = queue_.rung;
}

void SendAudit::report_doorbell(const Violation& violation) {
  reported_at_ = queue_.rung;
  const bool was_in_vain =
      violation.rule == Rule::DoorbellEarly || violation.rule == Rule::WqeOwner;
  owner_.report(violation, nullptr,
                was_in_vain ? rung_in_vain_by_.value_or(StackId::None) : StackId::None);
}

Verdict SendAudit::judge_doorbell() const {
  if (owner_.state() != IBV_QPS_RTS || queue_.ring.count == 0 || reported_at_ == queue_.rung ||
      !owner_.config().uar->is_quiet()) {
    return {};
  }
  if (awaits_doorbell()) {
    // Nothing tells a WQE that is posted from one that is built ahead of its time.
    if (!queue_.has_record) {
      return broke(Rule::DoorbellMissing,
                   "WQE {} has been written, but no doorbell has come for it", queue_.rung & 0xffff)
          .excused();
    }
    if (rung_in_vain_by_ && owner_.set().family() == Family::Mlx4) {
      return broke(Rule::DoorbellEarly,
                   "WQE {} waits for a doorbell, and one came before its ownership bit was set",
                   queue_.rung & 0xffff);
    }
    if (owner_.set().family() == Family::Mlx5 && queue_.rung == 0 &&
        queue_.ring.entry(0).load<uint64_t>() == 0) {
      return broke(Rule::DoorbellRecordWord,
                   "the record's send word is {}, but no send WQE has been written: receives are "
                   "counted in word 0",
                   queue_.record.acquire_be32());
    }
    return broke(Rule::DoorbellMissing, "WQE {} has been posted, but no doorbell has come for it",
                 queue_.rung & 0xffff);
  }
  if (is_disowned()) {
    return broke(Rule::WqeOwner, "WQE {} has been written and rung, but its ownership bit is {}",
                 queue_.rung & 0xffff, queue_.ring.is_odd_lap(queue_.rung) ? "clear" : "set");
  }
  if (queue_.unnamed > 0) return stale_doorbell();
  return {};
}

bool SendAudit::watch() {
  const bool is_in_debt = records_.watch();
  if (std::exchange(suspect_rung_, queue_.rung) != queue_.rung) suspect_watches_ = 0;
  const Verdict verdict = judge_doorbell();
  suspect_watches_ = verdict ? suspect_watches_ + 1 : 0;
  if (suspect_watches_ == kWatchesToReport) report_doorbell(*verdict);
  return is_in_debt || suspect_watches_ > 0;
}

}  // namespace hcasim::sim
