#pragma once

#include <algorithm>
#include <cstddef>

#include "sim/base/time.hpp"

namespace hcasim::sim {

/// Gives out one turn for each interval that passes, so that a chore takes a fixed share of the
/// time however often it is offered the chance.
class Pace {
 public:
  explicit Pace(Nanos interval) : interval_(interval) {}

  /// The turns that have come since the last call. Those beyond `most` are lost.
  size_t take(Nanos now, size_t most) {
    if (now - given_until_ < interval_) return 0;
    const auto turns = static_cast<size_t>((now - given_until_) / interval_);
    given_until_ = now;
    return std::min(turns, most);
  }

 private:
  Nanos interval_;
  Nanos given_until_{};
};

}  // namespace hcasim::sim
