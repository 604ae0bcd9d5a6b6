#pragma once

#include <algorithm>
#include <map>
#include <utility>
#include <vector>

#include "sim/base/bytes.hpp"
#include "sim/clock/time_source.hpp"
#include "sim/scheduler.hpp"

namespace hcasim::sim {

/// Holds packets or frames back until their time, and then calls the `Arrival` of each with its
/// bytes. Those of one `Lane` keep their order.
template <class Lane, class Arrival>
class DelayLine final : public Job {
 public:
  DelayLine(Scheduler& scheduler, const TimeSource& time) : scheduler_(scheduler), time_(time) {}

  bool empty() const { return held_.empty(); }
  bool holds(const Lane& lane) const { return lanes_.contains(lane); }
  /// About how much memory all that is held takes.
  size_t held_bytes() const { return held_bytes_; }

  void hold(const Lane& lane, Nanos until, std::vector<std::byte> bytes, Arrival arrive) {
    const size_t size = sizeof(Held) + bytes.size();
    LaneState& state = lanes_[lane];
    until = std::max(until, state.last_arrival);
    held_.emplace(until, Held{lane, std::move(bytes), std::move(arrive)});
    state = {until, state.held + 1};
    held_bytes_ += size;
    scheduler_.start_timer(*this, held_.begin()->first);
  }

  bool run() override { return false; }

  void on_timer() override {
    const Nanos now = time_.now();
    while (!held_.empty() && held_.begin()->first <= now) {
      Held held = std::move(held_.extract(held_.begin()).mapped());
      held_bytes_ -= sizeof held + held.bytes.size();
      if (--lanes_[held.lane].held == 0) lanes_.erase(held.lane);
      held.arrive(Bytes(held.bytes));
    }
    if (!held_.empty()) scheduler_.start_timer(*this, held_.begin()->first);
  }

 private:
  struct Held {
    Lane lane;
    std::vector<std::byte> bytes;
    Arrival arrive;
  };

  struct LaneState {
    Nanos last_arrival{};
    size_t held = 0;
  };

  Scheduler& scheduler_;
  const TimeSource& time_;
  std::multimap<Nanos, Held> held_;
  std::map<Lane, LaneState> lanes_;
  size_t held_bytes_ = 0;
};

}  // namespace hcasim::sim
