#pragma once

#include <deque>

#include "sim/format/format.hpp"
#include "sim/scheduler.hpp"

namespace hcasim::sim {

/// Keeps a requester from the WQEs of each doorbell until their time has come.
class FetchGate final : public Job {
 public:
  FetchGate(Scheduler& scheduler, Job& owner) : scheduler_(scheduler), owner_(owner) {}

  /// Holds the WQEs from `index` on.
  void close(uint32_t index, Nanos until) {
    holds_.push_back({index, until});
    if (holds_.size() == 1) scheduler_.start_timer(*this, until);
  }
  bool holds(uint32_t index) const {
    return !holds_.empty() && !is_before(index, holds_.front().index);
  }

  bool run() override { return false; }
  void on_timer() override {
    holds_.pop_front();
    if (!holds_.empty()) scheduler_.start_timer(*this, holds_.front().until);
    scheduler_.run_soon(owner_);
  }

 private:
  struct Hold {
    uint32_t index;
    Nanos until;
  };

  Scheduler& scheduler_;
  Job& owner_;
  std::deque<Hold> holds_;
};

}  // namespace hcasim::sim
