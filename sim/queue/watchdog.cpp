#include "sim/queue/watchdog.hpp"

namespace hcasim::sim {

void Watchdog::watch_suspects(QueueSet& set, Nanos now) {
  next_period_ = now + kPeriod;
  std::erase_if(suspects_, [&](uint32_t number) {
    WorkQueues* const queues = set.work_queues.find(number);
    return queues == nullptr || !queues->send_queue().watch();
  });
  for (auto next = set.watched_audits.begin(); next != set.watched_audits.end();) next++->watch();
}

void Watchdog::go_round(QueueSet& set, Nanos now, size_t limit) {
  for (limit = std::max(limit, least_.take(now, kMostQueuesPerTick)); limit > 0; --limit) {
    WorkQueues* const queues = set.work_queues.next(cursor_);
    if (queues == nullptr) {
      cursor_ = 0;
      next_round_ = next_period_;
      return;
    }
    if (!suspects_.contains(queues->number()) && queues->send_queue().watch()) {
      suspects_.insert(queues->number());
    }
  }
}

}  // namespace hcasim::sim
