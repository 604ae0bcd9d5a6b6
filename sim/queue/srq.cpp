#include "sim/queue/srq.hpp"

namespace hcasim::sim {

Status Srq::activate() {
  HCASIM_CHECK(number_.take(set_.srqs, *this));
  audit_.activate();
  if (Exposure* const exposure = set_.keys.exposure();
      exposure != nullptr && config_.xrc_domain != 0) {
    view_.show(*exposure, {ExhibitName::Kind::Srq, set_.identity.lid, number()},
               {config_.xrc_domain, config_.pd});
  }
  if (status_.open(set_.board, set_.identity.lid, QueueStatus::Kind::Srq, number())) {
    status_->record = config_.queue.record().address();
    status_->size = config_.queue.ring().count;
  }
  return {};
}

bool Srq::take(ReceiveWqe& wqe) {
  if (!config_.queue.take(wqe)) return false;
  if (limit_ > 0 && config_.queue.count_posted() < limit_) {
    limit_ = 0;
    config_.events->on_async_event(IBV_EVENT_SRQ_LIMIT_REACHED);
  }
  publish();
  return true;
}

void Srq::publish() const {
  if (!status_) return;
  status_->device_index = config_.queue.consumed();
  status_->limit = limit_;
}

}  // namespace hcasim::sim
