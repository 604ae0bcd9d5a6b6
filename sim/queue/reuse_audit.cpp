#include "sim/queue/reuse_audit.hpp"

#include <algorithm>

#include <boost/container_hash/hash.hpp>

#include "sim/format/segments.hpp"
#include "sim/host/exposure.hpp"
#include "sim/queue/work_queues.hpp"

namespace hcasim::sim {
namespace {

// How much of each end of a segment is compared: for free, when speed is not the aim, and for the
// first few doorbells of a calling site.
constexpr uint32_t kFreeSample = 64;
constexpr uint32_t kUsualSample = 32 << 10;
constexpr uint32_t kNovelSample = 1 << 20;
/// A byte is hashed at the doorbell, the fetch and the completion.
constexpr uint32_t kHashedBytesPerMicrosecond = 1000;

size_t hash_wqe(const WorkRequest& request) {
  // libmlx4 goes on writing to the first 8 bytes, though not to their opcode and size.
  return hash_of(request.wqe().subspan(8)) + request.opcode + (request.bytes.size() << 8);
}

/// Calls `visit` with the memory of each segment that a SEND or WRITE gathers. False if some of it
/// cannot be had in one piece.
template <class Visit>
bool for_each_buffer(const WorkQueues& queues, const WorkRequest& request, Visit visit) {
  if (request.operation != Operation::Send && request.operation != Operation::Write) return false;
  return std::ranges::all_of(request.segments, [&](const Segment& segment) {
    if (segment.is_inline) return true;
    const KeyTable::Resolved piece = queues.set().keys.resolve(
        queues.key_user(), {segment.lkey, segment.address, segment.length, 0});
    if (piece.data == nullptr || piece.length < segment.length || piece.is_disturbed())
      return false;
    visit(piece.data, piece.length);
    return !piece.is_disturbed();
  });
}

/// A visitor's reply can tell the program that requests are done whose ACKs we have yet to read.
bool may_know_more() { return Exposure::overtaken_in_stop() != 0; }

}  // namespace

ReuseAudit::ReuseAudit(WorkQueues& owner, const SendRing& queue)
    : RecordListener(owner.set().record_traps), owner_(owner), queue_(queue) {}

void ReuseAudit::activate() {
  if (queue_.ring.count > 0 && queue_.has_record && queue_.record.address() != 0) {
    listen_to(queue_.record);
  }
}

void ReuseAudit::reset() {
  fingerprints_.clear();
  first_ = remembered_end_ = covered_ = 0;
  is_overrun_excused_ = false;
  recorded_.reset();
  std::erase_if(owner_.set().lateness.keys_in_use,
                [&](const Lateness::KeyInUse& use) { return use.queues == &owner_; });
}

size_t ReuseAudit::hash_blocks(uint32_t begin, uint32_t end) const {
  size_t seed = 0;
  for (; begin != end; ++begin) {
    boost::hash_combine(seed, hash_of(queue_.ring.entry(begin).load<std::array<std::byte, 64>>()));
  }
  return seed;
}

void ReuseAudit::on_record(uint16_t before, uint16_t after, StackId stack) {
  check_recorded();
  // The time that the thread has spent in our traps is no part of its head start.
  if (after != before) owner_.send_queue().wait_on(Nanos{});
  const uint32_t begin = queue_.rung + static_cast<uint16_t>(before - queue_.rung);
  const uint32_t end = begin + static_cast<uint16_t>(after - before);
  if (owner_.is_sending() && end - queue_.fetched <= queue_.ring.count) {
    recorded_ = {begin, end, hash_blocks(begin, end), stack};
  }
}

void ReuseAudit::check_recorded() {
  const std::optional<Recorded> recorded = std::exchange(recorded_, std::nullopt);
  if (!recorded || is_before(recorded->begin, queue_.fetched) ||
      recorded->blocks == hash_blocks(recorded->begin, recorded->end)) {
    return;
  }
  owner_.report_posted(
      broke(Rule::DoorbellEarly,
            "a WQE from block {} on was written after the record had been raised to {}",
            recorded->begin & 0xffff, recorded->end & 0xffff),
      recorded->stack);
}

uint32_t ReuseAudit::reread(uint32_t index, SendWqe& scratch) const {
  scratch.index = index;
  const uint32_t strides = fetch_send_wqe(queue_.ring, index, scratch.request);
  scratch.fault = owner_.set().format.decode(
      {owner_.service(), owner_.number(), owner_.config().pd, index, owner_.port_number()},
      scratch.request);
  return strides;
}

uint32_t ReuseAudit::sample_size(const Ringer* ringer) const {
  const QueueSet& set = owner_.set();
  if (set.budget.level() == CheckLevel::All) return kMaxMessageSize;
  if (!set.lateness.is_allowed(set.budget.doorbells)) {
    return set.pacing.is_active() ? kUsualSample : kFreeSample;
  }
  return ringer != nullptr && ringer->is_novel ? kNovelSample : kUsualSample;
}

size_t ReuseAudit::hash_buffers(const WorkRequest& request, uint32_t sample) const {
  size_t seed = 0;
  const auto add = [&](const std::byte* data, uint32_t size) {
    std::array<std::byte, 4096> piece;
    for (uint32_t done = 0; done < size; done += piece.size()) {
      const size_t length = std::min<size_t>(size - done, piece.size());
      if (try_copy(piece.data(), data + done, length)) {
        boost::hash_combine(seed, hash_of({piece.data(), length}));
      }
    }
  };
  const auto add_ends = [&](const std::byte* data, uint32_t length) {
    const uint32_t head = std::min(length, sample);
    const uint32_t tail = std::min(length - head, sample);
    add(data, head);
    add(data + length - tail, tail);
  };
  return for_each_buffer(owner_, request, add_ends) ? seed : 0;
}

bool ReuseAudit::has_device_written(const WorkRequest& request, uint64_t since) const {
  bool written = false;
  for_each_buffer(owner_, request, [&](const std::byte* data, uint32_t length) {
    written |= owner_.set().keys.writes().may_have_hit(since, data, length);
  });
  return written;
}

void ReuseAudit::remember_from(uint32_t oldest, uint32_t first_new, const Ringer* ringer) {
  QueueSet& set = owner_.set();
  if (ringer != nullptr) {
    check_recorded();
    is_rung_by_hand_ = !ringer->is_provider;
    if (is_rung_by_hand_) renew();
  }
  if (!remembers_any()) remembered_end_ = oldest;
  for (SendWqe& scratch = set.scratch_wqe;
       is_before(remembered_end_, queue_.rung) && remembered_end_ - oldest < queue_.ring.count;) {
    const uint32_t index = remembered_end_;
    remembered_end_ += reread(index, scratch);
    const WorkRequest& request = scratch.request;
    const uint32_t sample = sample_size(ringer);
    const size_t buffers = scratch.fault ? 0 : hash_buffers(request, sample);
    if (sample > kFreeSample && set.lateness.is_allowed(set.budget.doorbells)) {
      const uint64_t hashed = buffers != 0 ? std::min(request.length, uint64_t{2} * sample) : 0;
      set.budget.doorbells.spend(std::chrono::microseconds(hashed / kHashedBytesPerMicrosecond));
    }
    const bool is_new = ringer != nullptr && !is_before(index, first_new);
    fingerprints_.push_back({.index = index,
                             .was_there = set.format.holds_wqe(queue_, index),
                             .rung_by = is_new ? ringer->stack : StackId::None,
                             .sample = sample,
                             .wqe = hash_wqe(request),
                             .buffers = buffers,
                             .writes_before = set.keys.writes().count()});
  }
}

bool ReuseAudit::is_lapped(uint32_t index) const {
  return queue_.rung - index > queue_.ring.count && !owner_.set().format.holds_wqe(queue_, index);
}

bool ReuseAudit::compare(Fingerprint& fingerprint, const SendWqe& now) {
  const bool is_reused =
      fingerprint.was_there && !owner_.set().format.holds_wqe(queue_, fingerprint.index);
  Verdict verdict;
  if (const size_t wqe = hash_wqe(now.request); wqe != fingerprint.wqe || is_reused) {
    fingerprint.wqe = wqe;
    verdict = is_reused ? broke(Rule::WqeOverwritten,
                                "the WQE was written over before its completion; it now reads")
                        : broke(Rule::DoorbellEarly,
                                "the WQE changed after its doorbell and before its completion; it "
                                "now reads");
  } else if (fingerprint.buffers != 0) {
    const size_t buffers = hash_buffers(now.request, fingerprint.sample);
    if (buffers == 0 || buffers == fingerprint.buffers) return false;
    if (!has_device_written(now.request, fingerprint.writes_before)) {
      verdict = broke(Rule::BufferOverwritten,
                      "the send buffer changed after the doorbell and before the completion");
    }
  } else {
    return false;
  }
  fingerprint.buffers = 0;
  fingerprint.was_there &= !is_reused;
  if (verdict && !may_know_more()) owner_.report(*verdict, &now, fingerprint.rung_by);
  return is_reused;
}

void ReuseAudit::examine(SendWqe& wqe) {
  const auto known = std::partition_point(
      fingerprints_.begin() + static_cast<ptrdiff_t>(first_), fingerprints_.end(),
      [&](const Fingerprint& each) { return is_before(each.index, wqe.index); });
  bool is_reused = is_lapped(wqe.index);
  if (known != fingerprints_.end() && known->index == wqe.index) {
    wqe.rung_by = known->rung_by;
    is_reused |= compare(*known, wqe);
  }
  if (is_reused && wqe.fault) {
    wqe.fault = broke(Rule::WqeOverwritten,
                      "a WQE of a later lap has taken its place before the device read it");
  }
}

void ReuseAudit::release_before(uint32_t index) {
  for (; remembers_any() && is_before(fingerprints_[first_].index, index); ++first_) {
    SendWqe& scratch = owner_.set().scratch_wqe;
    reread(fingerprints_[first_].index, scratch);
    compare(fingerprints_[first_], scratch);
  }
  if (first_ > fingerprints_.size() / 2) {
    fingerprints_.erase(fingerprints_.begin(),
                        fingerprints_.begin() + static_cast<ptrdiff_t>(std::exchange(first_, 0)));
  }
}

bool ReuseAudit::report_overrun(StackId rung_by) {
  if (is_overrun_excused_ || !is_lapped(covered_) || may_know_more()) return false;
  owner_.report(broke(Rule::WqeOverwritten,
                      "the ring of {} blocks is filled up to block {}, but no CQE has yet covered "
                      "block {}",
                      queue_.ring.count, queue_.rung & 0xffff, covered_ & 0xffff),
                nullptr, rung_by);
  return true;
}

void ReuseAudit::list_keys_from(uint32_t index) const {
  QueueSet& set = owner_.set();
  for (size_t i = first_; i < fingerprints_.size(); ++i) {
    const Fingerprint& fingerprint = fingerprints_[i];
    if (is_before(fingerprint.index, index)) continue;
    reread(fingerprint.index, set.scratch_wqe);
    const WorkRequest& request = set.scratch_wqe.request;
    // The key of a tag is used only by a match.
    if (set.scratch_wqe.fault || request.operation == Operation::TagCommand) continue;
    const auto add = [&](uint16_t lid, uint32_t key) {
      set.lateness.keys_in_use.push_back(
          {lid, key, &owner_, fingerprint.index, fingerprint.rung_by});
    };
    for (const Segment& segment : request.segments) {
      if (!segment.is_inline) add(set.identity.lid, segment.lkey);
    }
    if (request.length > 0 && (request.operation == Operation::Write || fetches(request.operation)))
      add(owner_.destination_lid(request), request.rkey);
  }
}

}  // namespace hcasim::sim
