#include "sim/queue/work_queues.hpp"

#include <bit>

#include "sim/queue/cq.hpp"
#include "sim/queue/srq.hpp"

namespace hcasim::sim {
namespace {

constexpr uint32_t kFlushesPerTurn = 64;

}  // namespace

static uint32_t paging_of(const Paging& paging, Service service) {
  switch (service) {
    case Service::Rc: return paging.rc;
    case Service::Ud: return paging.ud;
    case Service::Xrc: return paging.xrc;
    case Service::Dc: return paging.dc;
    default: return 0;
  }
}

WorkQueues::WorkQueues(QueueSet& set, const QueueConfig& config, uint32_t borrowed_number)
    : set_(set),
      config_(config),
      paging_(paging_of(set.identity.profile->paging, config.service)),
      number_(borrowed_number) {}

WorkQueues::~WorkQueues() {
  send_queue_.reset();
  if (config_.uar != nullptr) config_.uar->detach(*this);
}

Status WorkQueues::activate() {
  HCASIM_CHECK(number_.take(set_.work_queues, *this));
  if (config_.send_ring.count > 0) config_.uar->attach(*this);
  send_queue_.reuse().activate();
  receive_queue_.activate();
  if (!status_.open(set_.board, set_.identity.lid, QueueStatus::Kind::Qp, number())) return {};
  status_->service = static_cast<uint8_t>(service());
  status_->send_ring = config_.send_ring.memory.address();
  status_->send_record = config_.send_record.address();
  status_->send_size = config_.send_ring.count;
  status_->send_stride = config_.send_ring.stride;
  status_->size = config_.receive_ring.ring().count;
  status_->record = config_.receive_ring.record().address();
  if (config_.send_cq != nullptr) status_->send_cq = config_.send_cq->number();
  if (config_.receive_cq != nullptr) status_->receive_cq = config_.receive_cq->number();
  if (config_.srq != nullptr) status_->srq = config_.srq->number();
  return {};
}

void WorkQueues::set_port_number(uint8_t number) {
  port_number_ = number;
  if (status_) status_->is_on_second_port = number != kPortNumber;
}

void WorkQueues::mark(Snapshot& snapshot) {
  snapshot.keep(state_);
  snapshot.require([this, marked = port_number_] {
    return port_number_ == marked ? Status{} : cannot_undo("a queue has moved to another port");
  });
  send_queue_.mark(snapshot);
  receive_queue_.mark(snapshot);
  snapshot.on_restore([this] {
    if (status_) status_->state = state_;
    if (has_failed()) run_soon();
  });
}

void WorkQueues::move_to(ibv_qp_state state) {
  if (state == IBV_QPS_ERR && state_ != IBV_QPS_ERR) send_queue_.interrupt();
  if (state_ == IBV_QPS_RESET && state != IBV_QPS_RESET) send_queue_.start();
  // An SQ goes straight to RTS, and Linux's own driver leaves its record as it was.
  if (state_ == IBV_QPS_RESET && state == IBV_QPS_INIT) send_queue_.check_clean();
  if (state == IBV_QPS_RESET) {
    send_queue_.reset();
    receive_queue_.reset();
  }
  set_state(state);
}

void WorkQueues::enter_send_error() {
  set_state(is_reliable(service()) || state_ == IBV_QPS_ERR ? IBV_QPS_ERR : IBV_QPS_SQE);
}

[[gnu::noinline]] void WorkQueues::set_state(ibv_qp_state state) {
  // mlx5 stops in SQD so that WQEs can be cancelled.
  if (state_ == IBV_QPS_SQD && set_.family() == Family::Mlx5) send_queue_.reuse().forget();
  const bool is_new = std::exchange(state_, state) != state;
  // A stand-in has no states of its own to tell of.
  if (is_new && set_.work_queues.find(number()) == this) set_.tell(&QueueObserver::on_state, *this);
  if (status_) status_->state = state;
  if (is_sending()) send_queue_.resume();
  if (is_new && state == IBV_QPS_RTS && config_.send_ring.count > 0) {
    set_.budget.doorbells.note_novelty();
    config_.uar->trap();
    send_queue_.audit().note_next_place();
  }
  if (is_sending() || has_failed()) run_soon();
  on_transition();
}

bool WorkQueues::ring(const Doorbell* doorbell, const Ringer* ringer) {
  if (config_.send_ring.count == 0) return false;
  const uint32_t rung_before = send_queue_.rung();
  if (is_sending()) {
    if (send_queue_.follow_doorbell(doorbell, ringer)) run_soon();
  } else if (has_failed()) {
    const Ringer unchecked{.is_checked = false};
    if (!config_.has_send_record) {
      send_queue_.follow_doorbell(doorbell, ringer != nullptr ? &unchecked : nullptr);
    } else if (send_queue_.ring().distrusts_record) {
      send_queue_.audit().records().on_doorbell_in_error(doorbell);
    }
    if (doorbell != nullptr) run_soon();
  }

  const uint32_t rung = send_queue_.rung();
  if (doorbell == nullptr && rung == rung_before) return false;
  set_.tell(&QueueObserver::on_doorbell, *this, doorbell, rung);
  if (status_) status_->rung = rung;
  if (status_ && doorbell != nullptr) status_->last_doorbell = std::bit_cast<uint64_t>(*doorbell);
  return rung != rung_before;
}

bool WorkQueues::flush() {
  bool flushed = send_queue_.flush(kFlushesPerTurn);
  if (state_ == IBV_QPS_ERR && config_.flushes) flushed |= receive_queue_.flush(kFlushesPerTurn);
  if (flushed) run_soon();
  set_.scheduler.retry_rarely(*this);
  return flushed;
}

// UCX looks for the answer to an atomic in the second half only.
bool WorkQueues::scatters_wide(const Completion& completion) const {
  constexpr size_t kNarrow = 32;
  const bool is_request = completion.kind == Completion::Kind::Request;
  const uint32_t most =
      is_request ? config_.requester_scatter_size : config_.responder_scatter_size;
  return completion.scattered.size() > kNarrow ||
         (most > kNarrow && !is_atomic(completion.operation) && set_.is_odd_once_in(2));
}

[[gnu::flatten, gnu::noinline]] void WorkQueues::complete(Cq& cq, Completion& completion) {
  if (completion.kind != Completion::Kind::Request) Overdue::complete_all(cq.held_back());
  completion.qp = number();
  completion.in_real_time = config_.real_time_timestamps;
  if (!completion.scattered.empty()) completion.scatters_wide |= scatters_wide(completion);
  if (completion.failed()) on_error_completion(completion);
  push_or_fail(cq, completion);
}

void WorkQueues::push_or_fail(Cq& cq, Completion& completion) {
  if (cq.push(completion) || state_ == IBV_QPS_ERR) return;
  enter_error();
  raise(IBV_EVENT_QP_FATAL);
}

Subject WorkQueues::subject() const {
  return {.adapter = set_.identity.name,
          .kind = config_.kind,
          .number = number(),
          .origin = &origin_,
          .keys = &set_.keys.records};
}

[[gnu::noinline]] void WorkQueues::report(const Violation& violation, const SendWqe* wqe,
                                          StackId rung_by) const {
  Subject about = subject();
  if (wqe != nullptr && send_queue_.rendezvous() != nullptr) {
    Violation explained = violation;
    send_queue_.rendezvous()->explain(wqe->request, explained);
    return set_.reporter.report(about, explained);
  }
  if (wqe != nullptr) about.wqe_index = wqe->index;
  about.rung_by = rung_by == StackId::None && wqe != nullptr ? wqe->rung_by : rung_by;
  set_.reporter.report(about, violation,
                       [wqe] { return wqe != nullptr ? describe(wqe->request, wqe->index) : ""; });
}

[[gnu::noinline]] void WorkQueues::report_posted(const Violation& violation,
                                                 StackId posted_by) const {
  Subject about = subject();
  about.posted_by = posted_by;
  set_.reporter.report(about, violation);
}

[[gnu::noinline]] void WorkQueues::report_unmapped() const {
  report(broke(Rule::RegionUnmapped,
               "registered memory was unmapped past libc, or its file has shrunk; the device reads "
               "zeros there, and its writes are lost"));
}

}  // namespace hcasim::sim
