#pragma once

#include <set>

#include "sim/base/pace.hpp"
#include "sim/queue/work_queues.hpp"

namespace hcasim::sim {

/// Visits every send queue of a set now and then, since a missing doorbell wakes nothing. A round
/// of many queues takes longer than a period, but one that looks wrong is then visited in each.
class Watchdog {
 public:
  static constexpr std::chrono::milliseconds kPeriod{50};

  /// Goes on with a round that is due by `limit` queues, or by more if ticks are rare.
  void tick(QueueSet& set, Nanos now, size_t limit) {
    if (now >= next_period_) watch_suspects(set, now);
    if (now >= next_round_) go_round(set, now, limit);
  }
  /// Whether a report is being counted down to, by periods, so that a tick is needed in each.
  bool has_suspects(const QueueSet& set) const {
    return !suspects_.empty() || !set.watched_audits.empty();
  }

 private:
  static constexpr std::chrono::microseconds kLongestTimePerQueue{400};
  static constexpr size_t kMostQueuesPerTick = 64;

  void watch_suspects(QueueSet& set, Nanos now);
  void go_round(QueueSet& set, Nanos now, size_t limit);

  Nanos next_period_{};
  Nanos next_round_{};
  Pace least_{kLongestTimePerQueue};
  uint32_t cursor_ = 0;
  std::set<uint32_t> suspects_;
};

}  // namespace hcasim::sim
