#pragma once

#include <infiniband/verbs.h>

namespace hcasim::sim {

/// Where the interrupts of one object go.
class EventSink {
 public:
  virtual void on_async_event(ibv_event_type event) = 0;
  /// An armed CQ has a new entry.
  virtual void on_completion_event() {}
  /// An armed DC target has been sent a wrong access key.
  virtual void on_key_violation() {}

 protected:
  ~EventSink() = default;
};

}  // namespace hcasim::sim
