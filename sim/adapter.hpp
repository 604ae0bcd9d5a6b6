#pragma once

#include <vector>

#include "sim/base/profile.hpp"
#include "sim/format/format.hpp"
#include "sim/observe/traffic.hpp"
#include "sim/queue/events.hpp"

namespace hcasim::sim {

class Engine;

/// One adapter, as the queues of this process share it.
struct Adapter {
  Engine& engine;
  const AdapterIdentity identity;
  const Format& format;
  /// Counts of dropped packets, for ibv_query_port.
  uint32_t qkey_violations = 0;
  uint32_t pkey_violations = 0;

  /// Only injected faults change these.
  bool port_is_up = true;
  bool has_failed = false;
  /// Told of such changes.
  std::vector<EventSink*> listeners;
  /// May be null.
  PortCounters* counters = nullptr;

  const Profile& profile() const { return *identity.profile; }
  void count(Counter counter, uint64_t amount = 1) const {
    if (counters != nullptr) counters->add(counter, amount);
  }
};

}  // namespace hcasim::sim
