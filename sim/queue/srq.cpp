#include "sim/queue/srq.hpp"

#include "sim/engine.hpp"

namespace hcasim::sim {

Status Srq::activate() {
  HCASIM_CHECK(number_.take(adapter_.engine.srqs, *this));
  open_status();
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

}  // namespace hcasim::sim
