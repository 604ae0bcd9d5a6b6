#include "sim/check/send_audit.hpp"

#include <algorithm>
#include <string_view>

#include <boost/container_hash/hash.hpp>

#include "sim/engine.hpp"
#include "sim/format/segments.hpp"
#include "sim/queue/cq.hpp"
#include "sim/queue/qp.hpp"

namespace hcasim::sim {
namespace {

/// Half a second, which a thread between its record and its doorbell is not held up for.
constexpr uint32_t kPatrolsToReport = 10;

// How much of each end of a segment is compared. More is affordable when speed is not the aim.
constexpr uint32_t kSampleSize = 64;
constexpr uint32_t kPacedSampleSize = 32 << 10;

size_t hash(Bytes bytes) {
  return std::hash<std::string_view>()({reinterpret_cast<const char*>(bytes.data()), bytes.size()});
}

size_t hash_wqe(const WorkRequest& request) {
  // libmlx4 goes on writing to the first 8 bytes, though not to their opcode and size.
  return hash(request.wqe().subspan(8)) + request.opcode + (request.bytes.size() << 8);
}

/// One word is too little: the header of 10 inline bytes is also that of a SEND on an odd lap.
size_t hash_head(Bytes bytes) { return hash(bytes.first(kSegmentSize)); }

}  // namespace

void SendAudit::reset() {
  fingerprints_.clear();
  inner_heads_.clear();
  first_ = remembered_end_ = last_fetching_end_ = 0;
  unsignaled_wqes_ = unsignaled_strides_ = suspect_patrols_ = 0;
  cqes_consumed_at_refusal_.reset();
}

uint32_t SendAudit::reread(uint32_t index, Task& scratch) const {
  scratch.index = index;
  const uint32_t strides = fetch_send_wqe(queue_.ring, index, scratch.request);
  scratch.fault = qp_.adapter().format.decode({qp_.service(), qp_.number(), qp_.config().pd, index},
                                              scratch.request);
  return strides;
}

size_t SendAudit::hash_buffers(const WorkRequest& request) const {
  if (request.operation != Operation::Send && request.operation != Operation::Write) return 0;
  const uint32_t sample = qp_.engine().pacing.is_active() ? kPacedSampleSize : kSampleSize;
  size_t seed = 0;
  const auto add = [&](const std::byte* data, uint32_t size) {
    std::array<std::byte, 4096> piece;
    for (uint32_t done = 0; done < size; done += piece.size()) {
      const size_t length = std::min<size_t>(size - done, piece.size());
      if (try_copy(piece.data(), data + done, length)) {
        boost::hash_combine(seed, hash({piece.data(), length}));
      }
    }
  };
  for (const Segment& segment : request.segments) {
    if (segment.is_inline) continue;
    const auto [data, length] = qp_.engine().keys.resolve(
        qp_.key_user(), {segment.lkey, segment.address, segment.length, 0});
    if (data == nullptr || length < segment.length) return 0;
    const uint32_t head = std::min(length, sample);
    const uint32_t tail = std::min(length - head, sample);
    add(data, head);
    add(data + length - tail, tail);
  }
  return seed;
}

void SendAudit::remember_from(uint32_t oldest) {
  if (!remembers_any()) remembered_end_ = last_fetching_end_ = oldest;
  for (Task& scratch = qp_.engine().scratch_task;
       is_before(remembered_end_, queue_.rung) && remembered_end_ - oldest < queue_.ring.count;) {
    const uint32_t index = remembered_end_;
    remembered_end_ += reread(index, scratch);
    const bool is_settled = !scratch.fault && !is_before(oldest, last_fetching_end_);
    if (fetches(scratch.request.operation)) last_fetching_end_ = remembered_end_;
    fingerprints_.push_back(
        {index, hash_wqe(scratch.request), is_settled ? hash_buffers(scratch.request) : 0});
  }
}

void SendAudit::compare(Fingerprint& fingerprint, const Task& now) {
  if (const size_t wqe = hash_wqe(now.request); wqe != fingerprint.wqe) {
    qp_.report(broke(Rule::WqeOverwritten,
                     "the WQE changed after its doorbell and before its "
                     "completion; it now reads"),
               &now);
    fingerprint = {fingerprint.index, wqe, 0};
  } else if (fingerprint.buffers != 0) {
    const size_t buffers = hash_buffers(now.request);
    if (buffers == 0 || buffers == fingerprint.buffers) return;
    qp_.report(broke(Rule::BufferOverwritten,
                     "the send buffer changed after the doorbell and before the completion"),
               &now);
    fingerprint.buffers = 0;
  }
}

void SendAudit::release_before(uint32_t index) {
  for (; remembers_any() && is_before(fingerprints_[first_].index, index); ++first_) {
    Task& scratch = qp_.engine().scratch_task;
    reread(fingerprints_[first_].index, scratch);
    compare(fingerprints_[first_], scratch);
  }
  if (first_ > fingerprints_.size() / 2) {
    fingerprints_.erase(fingerprints_.begin(),
                        fingerprints_.begin() + static_cast<ptrdiff_t>(std::exchange(first_, 0)));
  }
}

void SendAudit::examine(const Task& task, uint32_t strides) {
  if (remembers_any()) {
    const auto known = std::partition_point(
        fingerprints_.begin() + static_cast<ptrdiff_t>(first_), fingerprints_.end(),
        [&](const Fingerprint& each) { return is_before(each.index, task.index); });
    if (known != fingerprints_.end() && known->index == task.index) compare(*known, task);
  }

  if (strides > 1) check_wrap(task);
  if (qp_.adapter().profile().family == Family::Mlx4) check_stamp(task, strides);
}

void SendAudit::check_wrap(const Task& task) const {
  const Ring& ring = queue_.ring;
  const size_t end = ring.offset_of(task.index) + task.request.bytes.size();
  if (end <= ring.size() || !qp_.config().send_ring_is_last || !ring.memory.stays_mapped()) return;

  std::array<std::byte, kMaxWqeSize> beyond{};
  const std::array<std::byte, kMaxWqeSize> untouched{};
  ring.memory.at(ring.size()).read(beyond.data(), end - ring.size());
  if (beyond == untouched) return;
  ring.memory.at(ring.size()).write(untouched.data(), end - ring.size());
  qp_.report(broke(Rule::WqeNotWrapped,
                   "its last {} bytes were written past the end of the ring; the device reads them "
                   "from the start, and finds",
                   end - ring.size()),
             &task);
}

void SendAudit::check_stamp(const Task& task, uint32_t strides) {
  if (inner_heads_.empty() && strides == 1) return;
  const Ring& ring = queue_.ring;
  inner_heads_.resize(ring.count);
  const Bytes wqe = task.request.wqe();
  if (std::exchange(inner_heads_[task.index % ring.count], std::nullopt) == hash_head(wqe)) {
    qp_.report(broke(Rule::WqeStamp,
                     "this is the inside of a WQE of the last lap, whose top bit "
                     "makes it look like a new one"),
               &task);
  }
  for (uint32_t i = 1; i < strides; ++i) {
    inner_heads_[(task.index + i) % ring.count] = hash_head(wqe.subspan(size_t{i} * ring.stride));
  }
}

void SendAudit::report_unsignaled() {
  qp_.report(broke(Rule::SqUnsignaled,
                   "the send queue is full of {} unsignaled WQEs, so no CQE will ever free it",
                   unsignaled_wqes_));
  unsignaled_wqes_ = unsignaled_strides_ = 0;
}

void SendAudit::on_post_refused() {
  if (Cq* const cq = qp_.config().send_cq) cqes_consumed_at_refusal_ = cq->consumed();
}

void SendAudit::on_idle() {
  // A CQE that was still to be polled may free the queue.
  const std::optional<uint64_t> consumed = std::exchange(cqes_consumed_at_refusal_, std::nullopt);
  if (consumed && *consumed == qp_.config().send_cq->produced() && unsignaled_wqes_ > 0 &&
      unsignaled_wqes_ >= qp_.config().promised_send_depth) {
    report_unsignaled();
  }
}

Verdict SendAudit::judge_doorbell() const {
  if (qp_.state() != IBV_QPS_RTS || queue_.ring.count == 0 || !qp_.config().uar->is_quiet()) {
    return {};
  }
  if (qp_.adapter().format.has_unrung(queue_)) {
    return broke(Rule::DoorbellMissing, "WQE {} has been posted, but no doorbell has come for it",
                 queue_.rung & 0xffff);
  }
  if (queue_.unnamed > 0) {
    return broke(Rule::DoorbellStale, "the last doorbell reaches block {}, but the record says {}",
                 (queue_.rung - queue_.unnamed) & 0xffff, queue_.rung & 0xffff);
  }
  return {};
}

void SendAudit::report_doorbell() const {
  const bool is_reported = suspect_patrols_ >= kPatrolsToReport && suspect_rung_ == queue_.rung;
  if (const Verdict verdict = judge_doorbell(); verdict && !is_reported) qp_.report(*verdict);
}

void SendAudit::on_patrol() {
  if (std::exchange(suspect_rung_, queue_.rung) != queue_.rung) suspect_patrols_ = 0;
  const Verdict verdict = judge_doorbell();
  suspect_patrols_ = verdict ? suspect_patrols_ + 1 : 0;
  if (suspect_patrols_ == kPatrolsToReport) qp_.report(*verdict);
}

}  // namespace hcasim::sim
