// What each kind of queue shows of itself: in its QueueStatus and, where one event is for both, to
// the observer.

#include <bit>

#include "sim/engine.hpp"
#include "sim/queue/cq.hpp"
#include "sim/queue/qp.hpp"
#include "sim/queue/srq.hpp"

namespace hcasim::sim {

using Kind = QueueStatus::Kind;

void Qp::open_status() {
  if (!status_.open(adapter_, Kind::Qp, number())) return;
  status_->service = static_cast<uint8_t>(service());
  status_->send_ring = config_.send_ring.memory.address();
  status_->send_record = config_.send_record.address();
  status_->send_size = config_.send_ring.count;
  status_->send_stride = config_.send_ring.stride;
  status_->size = config_.receive_queue.ring().count;
  status_->record = config_.receive_queue.record().address();
  if (config_.send_cq != nullptr) status_->send_cq = config_.send_cq->number();
  if (config_.receive_cq != nullptr) status_->receive_cq = config_.receive_cq->number();
  if (config_.srq != nullptr) status_->srq = config_.srq->number();
}

void Qp::note_state(bool is_new) {
  // A stand-in has no states of its own to tell of.
  if (Observer* const observer = engine().observer;
      observer && is_new && engine().qps.find(number()) == this) {
    observer->on_state(*this);
  }
  if (!status_) return;
  status_->state = state_;
  status_->peer_qp = attributes_.remote_qp;
  status_->peer_lid = attributes_.path.dlid;
  if (state_ != IBV_QPS_RESET) return;
  status_->last_doorbell = status_->device_index = status_->lacks_receive = 0;
  requester_.publish();
}

void Qp::note_doorbell(const Doorbell* doorbell, uint32_t rung_before) {
  const uint32_t rung = requester_.rung();
  if (doorbell == nullptr && rung == rung_before) return;
  if (Observer* const observer = engine().observer) observer->on_doorbell(*this, doorbell, rung);
  if (!status_) return;
  status_->rung = rung;
  if (doorbell != nullptr) status_->last_doorbell = std::bit_cast<uint64_t>(*doorbell);
}

void Requester::publish() {
  const StatusSlot& status = qp_.status();
  if (!status) return;
  status->rung = queue_.rung;
  status->fetched = queue_.fetched;
  status->completed = oldest_index();
  status->wait = current_wait();
  if (silence_) {
    status->drop_reason = static_cast<uint8_t>(silence_->reason);
    status->drop_detail = silence_->detail;
  }
}

SendWait Requester::current_wait() const {
  if (tasks_.empty()) {
    const bool is_held = queue_.fetched != queue_.rung && qp_.state() == IBV_QPS_RTS;
    return is_held ? SendWait::Fetch : SendWait::Nothing;
  }
  if (silence_) return SendWait::Retry;
  if (peer_lacks_receive_) return SendWait::PeerReceive;
  if (cursor_ == tasks_.end() || cursor_->fault) {
    return fetches(tasks_.front().request.operation) ? SendWait::Response : SendWait::Ack;
  }
  if (!cursor_->started) {
    const WorkRequest& request = cursor_->request;
    if (is_fenced(request)) return SendWait::Fence;
    if (exceeds_read_limit(request)) return SendWait::ReadLimit;
    if (is_local(request.operation) || (dc_ && cursor_ != tasks_.begin()))
      return SendWait::EarlierWqes;
  }
  return SendWait::Link;
}

void Inbox::note_claim() const {
  if (Observer* const observer = qp_.engine().observer; observer && claimed_) {
    observer->on_receive_wqe(qp_, wqe_);
  }
  if (const StatusSlot& status = qp_.status()) {
    status->device_index = queue_.consumed();
    status->lacks_receive = !claimed_;
  }
}

void Cq::open_status() {
  if (!status_.open(adapter_, Kind::Cq, number())) return;
  status_->record = config_.record.address();
  publish();
}

void Cq::publish() const {
  if (!status_) return;
  status_->size = config_.ring.count;
  status_->device_index = produced_;
  status_->is_armed = armed_.has_value();
  status_->is_overrun = overrun_;
}

void Srq::open_status() {
  if (!status_.open(adapter_, Kind::Srq, number())) return;
  status_->record = config_.queue.record().address();
  status_->size = config_.queue.ring().count;
}

void Srq::publish() const {
  if (!status_) return;
  status_->device_index = config_.queue.consumed();
  status_->limit = limit_;
}

}  // namespace hcasim::sim
