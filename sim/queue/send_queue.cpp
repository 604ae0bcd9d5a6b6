#include "sim/queue/send_queue.hpp"

#include "sim/format/segments.hpp"
#include "sim/queue/cq.hpp"
#include "sim/queue/work_queues.hpp"

namespace hcasim::sim {
namespace {

/// What mlx5 gives the oldest WQE when software moves its queue to the error state.
constexpr Syndrome kInterrupted{IBV_WC_WR_FLUSH_ERR, 0xf5};

SendRing unused_ring(const QueueConfig& config) {
  return {.ring = config.send_ring,
          .record = config.send_record,
          .receive_ring = config.receive_ring.ring(),
          .has_record = config.has_send_record,
          .distrusts_record = !config.has_send_record};
}

}  // namespace

SendQueue::SendQueue(WorkQueues& owner) : owner_(owner), ring_(unused_ring(owner.config())) {
  if (owner.config().offloads_rendezvous) rendezvous_ = std::make_unique<Rendezvous>(owner);
}

void SendQueue::abandon() {
  QueueSet& set = owner_.set();
  if (rendezvous_) wqes_.clear();
  for (const SendWqe& wqe : wqes_) set.tell(&QueueObserver::on_wqe_end, owner_, wqe, std::nullopt);
  set.spare_wqes.splice(set.spare_wqes.begin(), wqes_);
  if (gate_) gate_->clear();
  cqe_delay_.reset();
  cq_wait_.reset();
  lost_doorbell_.reset();
}

void SendQueue::mark(Snapshot& snapshot) {
  if (rendezvous_) rendezvous_->mark(snapshot);
  if (ring_.ring.count == 0 && !rendezvous_) return;
  // With what `wqe-not-wrapped` looks at.
  const bool has_spare = owner_.config().send_ring_is_last && ring_.ring.memory.is_ours();
  if (!rendezvous_) {
    ring_.ring.memory.mark(snapshot, ring_.ring.size() + (has_spare ? kMaxWqeSize : 0));
    if (ring_.has_record) ring_.record.mark(snapshot, sizeof(Be32));
  }
  snapshot.keep(ring_, flushing_, has_told_error_, first_flush_, interrupted_end_);
  audit_.mark(snapshot);
  reuse_.mark(snapshot);
  snapshot.on_restore([this] {
    abandon();
    publish(SendWait::Nothing);
  });
}

void SendQueue::reset() {
  audit_.end();
  reuse_.reset();
  abandon();
  if (rendezvous_) rendezvous_->reset();
  ring_ = unused_ring(owner_.config());
  flushing_ = has_told_error_ = false;
  first_flush_.reset();
  interrupted_end_.reset();
  if (owner_.status()) owner_.status()->last_doorbell = 0;
  publish(SendWait::Nothing);
}

void SendQueue::start() {
  if (owner_.set().family() != Family::Mlx5 || ring_.ring.count == 0) return;
  const bool has_stale = owner_.set().format.end_of_written(ring_, owner_.number()) != 0;
  ring_.stale_until = has_stale ? ring_.ring.count : 0;
  if (ring_.has_record) ring_.last_record = ring_.record.acquire_be32();
}

void SendQueue::check_clean() const {
  if (owner_.set().family() != Family::Mlx5 || ring_.ring.count == 0 || !ring_.has_record) return;
  const uint32_t record = ring_.record.acquire_be32();
  if (record == 0) return;
  owner_.report(
      broke(Rule::DoorbellRecordDirty, "the send count is {:#x} as the QP leaves RESET", record));
}

void SendQueue::interrupt() {
  if (owner_.set().family() != Family::Mlx5 || ring_.ring.count == 0) return;
  interrupted_end_ = owner_.set().format.flush_limit(ring_, oldest_index());
}

bool SendQueue::follow_doorbell(const Doorbell* doorbell, const Ringer* ringer) {
  const uint32_t rung_before = ring_.rung;
  const bool was_idle = oldest_index() == rung_before;
  const bool was_trapped = ringer != nullptr;
  if (was_trapped && !ringer->is_checked) ringer = nullptr;
  if (const Verdict verdict = owner_.set().format.follow_doorbell(ring_, doorbell)) {
    owner_.report(*verdict, nullptr, ringer != nullptr ? ringer->stack : StackId::None);
    audit_.records().excuse();
  } else if (ring_.distrusts_record && ring_.has_record) {
    audit_.records().on_doorbell(doorbell, ringer, ring_.rung != rung_before);
  }
  if (ringer != nullptr) audit_.on_trapped_doorbell(*ringer, ring_.rung != rung_before, was_idle);
  if (ring_.rung != rung_before) on_announced(rung_before, ringer);
  if (ring_.distrusts_record) {
    // Without a record, threads ring without a lock, and an older value can follow a newer one.
    look_for_unannounced(doorbell != nullptr && (was_trapped || ring_.has_record));
  } else if (lost_doorbell_) {
    lost_doorbell_->cancel_timer();
  }
  return ring_.fetched != ring_.rung;
}

void SendQueue::on_announced(uint32_t first, const Ringer* ringer) {
  QueueSet& set = owner_.set();
  const bool is_overrun = reuse_.check_room(ringer != nullptr ? ringer->stack : StackId::None);
  // In simulated time, no thread needs a head start.
  const bool is_timed = ringer != nullptr && set.lateness.threads != nullptr;
  // The provider counts the room in its rings itself.
  const bool may_fill_up = !owner_.is_lossy_when_full() || set.pacing.is_chaotic();
  const Ringer* const by_hand = is_timed && !ringer->is_provider && may_fill_up ? ringer : nullptr;
  if (by_hand != nullptr && !cqe_delay_) cqe_delay_ = std::make_unique<CqeDelay>(*this);
  if (cqe_delay_) is_overrun ? cqe_delay_->hurry() : cqe_delay_->on_doorbell(by_hand);

  const bool is_late = is_timed || set.lateness.is_allowed(set.budget.doorbells);
  if (!is_late && !set.pacing.is_active()) return;
  if (ringer == nullptr) set.budget.doorbells.note_check();
  if (!gate_) gate_ = std::make_unique<FetchGate>(owner_);
  reuse_.remember_from(oldest_index(), first, ringer);
  if (is_late) gate_->close_for(ringer != nullptr ? ringer->thread : 0, first);
  if (set.pacing.is_active()) gate_->close(first, set.pacing.fetch_time(set.scheduler.now()));
}

void SendQueue::look_for_unannounced(bool is_certain) {
  if (ring_.rung >= ring_.stale_until) ring_.stale_until = 0;
  if (is_certain || ring_.stale_until != 0) return;
  const uint32_t end = owner_.set().format.end_of_written(ring_, owner_.number());
  if (end == ring_.rung) return;
  if (!lost_doorbell_) lost_doorbell_ = std::make_unique<LostDoorbell>(owner_, ring_);
  lost_doorbell_->suspect(end);
}

bool SendQueue::watch() {
  const bool is_suspect = audit_.watch();
  if (cq_wait_) cq_wait_->watch();
  return is_suspect;
}

[[gnu::noinline]] bool SendQueue::must_wait_for_cq(SendWqe& wqe) {
  if (!cq_wait_) cq_wait_ = std::make_unique<CqWait>(owner_);
  return cq_wait_->holds(wqe);
}

SendWqe& SendQueue::read_next() {
  QueueSet& set = owner_.set();
  if (set.spare_wqes.empty()) set.spare_wqes.emplace_back();
  SendWqe& wqe = set.spare_wqes.front();
  WorkRequest& request = wqe.request;
  wqe.index = ring_.fetched;
  const uint32_t strides = fetch_send_wqe(ring_.ring, wqe.index, request);
  wqe.started = false;
  wqe.timestamp = 0;
  wqe.rung_by = StackId::None;
  wqe.fault.reset();
  Verdict verdict = set.format.decode(
      {owner_.service(), owner_.number(), owner_.config().pd, wqe.index, owner_.port_number()},
      request);
  if (!verdict) verdict = owner_.vet(request);
  if (verdict) wqe.fail(std::move(*verdict));
  wqe.scatters_to_cqe = fetches(request.operation) && request.signaled &&
                        request.length <= owner_.config().requester_scatter_size &&
                        (request.operation != Operation::Read || !set.is_odd_once_in(4));

  // Only now, so that running out of memory above loses no WQE.
  wqes_.splice(wqes_.end(), set.spare_wqes, set.spare_wqes.begin());
  ring_.fetched += strides;
  wqe.next_index = ring_.fetched;
  if (is_before(ring_.rung, ring_.fetched)) ring_.rung = ring_.fetched;
  return wqe;
}

bool SendQueue::fetch() {
  if (ring_.fetched == ring_.rung) return rendezvous_ && fetch_rendezvous();
  if (owner_.state() != IBV_QPS_RTS || (gate_ && gate_->holds(ring_.fetched))) return false;
  QueueSet& set = owner_.set();
  SendWqe& wqe = read_next();
  reuse_.on_fetch(wqe);
  audit_.on_fetch(wqe);
  if (set.faults != nullptr && !wqe.fault) {
    if (const auto status = set.faults->fail_wqe(owner_, wqe.request.operation)) {
      wqe.fail(broke(Rule::FaultInjected, "the WQE is made to fail"), usual_syndrome(*status));
    }
  }
  set.tell(&QueueObserver::on_wqe, owner_, wqe);
  return true;
}

[[gnu::noinline]] bool SendQueue::is_next_fenced() const {
  if (ring_.fetched == ring_.rung) return false;
  WorkRequest& request = owner_.set().scratch_wqe.request;
  fetch_send_wqe(ring_.ring, ring_.fetched, request);
  return !owner_.set().format.decode(
             {owner_.service(), owner_.number(), owner_.config().pd, ring_.fetched}, request) &&
         request.fence;
}

BufferList SendQueue::buffers_of(const SendWqe& wqe, uint32_t right, bool ends_message) const {
  KeyUser user = owner_.key_user();
  user.is_requester = true;
  user.ends_message = ends_message;
  return {owner_.set().keys, user, right, wqe.request.segments, wqe.request.wqe()};
}

void SendQueue::stamp_departure(SendWqe& wqe) const {
  const QueueConfig& config = owner_.config();
  if (wqe.request.signaled) wqe.timestamp = config.send_cq->stamp(config.real_time_timestamps);
}

void SendQueue::complete_oldest(Syndrome syndrome) {
  if (rendezvous_) return complete_rendezvous();
  QueueSet& set = owner_.set();
  const SendWqe& wqe = wqes_.front();
  const WorkRequest& request = wqe.request;
  if (request.awaits_cq && !wqe.started && cq_wait_) cq_wait_->end();
  if (reuse_.remembers_any()) reuse_.release_before(wqe.index + 1);
  ++set.progress;
  set.tell(&QueueObserver::on_wqe_end, owner_, wqe, syndrome.status);

  const bool tells_error =
      syndrome.status != IBV_WC_SUCCESS &&
      !(std::exchange(has_told_error_, true) && request.tells_first_error_only);
  if (request.signaled || tells_error) {
    Completion completion{.syndrome = syndrome,
                          .user_index = owner_.config().user_index,
                          .wqe_index = static_cast<uint16_t>(wqe.index),
                          .opcode = request.opcode,
                          .operation = request.operation,
                          .byte_count = static_cast<uint32_t>(request.length),
                          .timestamp = wqe.timestamp,
                          .reuses_slot = wqe.index >= ring_.ring.count};
    if (wqe.scatters_to_cqe && !completion.failed()) {
      completion.scattered = {wqe.answer.data(), request.length};
    }
    if (cqe_delay_ && completion.failed()) cqe_delay_->hurry();
    if (cqe_delay_ && cqe_delay_->is_in_trial()) {
      cqe_delay_->hold(completion, wqe.next_index);
    } else {
      write_cqe(completion, wqe.next_index);
    }
  }
  set.spare_wqes.splice(set.spare_wqes.begin(), wqes_, wqes_.begin());
}

[[gnu::noinline]] void SendQueue::write_cqe(Completion& completion, uint32_t end) {
  reuse_.cover(end);
  owner_.complete(*owner_.config().send_cq, completion);
}

[[gnu::noinline]] void SendQueue::fail_oldest() {
  const SendWqe& wqe = wqes_.front();
  owner_.report(*wqe.fault, &wqe);
  first_flush_ = wqe.syndrome;
  flushing_ = true;
  owner_.enter_send_error();
}

bool SendQueue::flush(uint32_t limit) {
  if (ring_.ring.count == 0) return rendezvous_ && flush_rendezvous();
  QueueSet& set = owner_.set();
  flushing_ = true;
  if (const auto end = std::exchange(interrupted_end_, std::nullopt);
      end && !first_flush_ && is_before(oldest_index(), *end) && owner_.config().flushes) {
    first_flush_ = kInterrupted;
  }
  if (!owner_.config().flushes) limit = first_flush_ ? 1 : 0;

  const uint32_t end = set.format.flush_limit(ring_, oldest_index());
  ring_.rung = is_before(ring_.fetched, end) ? end : ring_.fetched;
  uint32_t flushed = 0;
  for (; flushed < limit && is_before(oldest_index(), end); ++flushed) {
    if (wqes_.empty()) set.tell(&QueueObserver::on_wqe, owner_, read_next());
    complete_oldest(std::exchange(first_flush_, std::nullopt).value_or(kFlushed));
  }
  return flushed > 0;
}

void SendQueue::end_turn() {
  if (!wqes_.empty()) return reuse_.remember_from(oldest_index());
  if (ring_.fetched == ring_.rung) audit_.on_idle();
}

void SendQueue::publish(SendWait wait) const {
  const StatusSlot& status = owner_.status();
  if (!status) return;
  const bool is_held = ring_.fetched != ring_.rung && owner_.state() == IBV_QPS_RTS;
  status->wait = !wqes_.empty() ? wait : is_held ? SendWait::Fetch : SendWait::Nothing;
  status->rung = ring_.rung;
  status->fetched = ring_.fetched;
  status->completed = oldest_index();
}

}  // namespace hcasim::sim
