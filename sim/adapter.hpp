#pragma once

#include "sim/base/profile.hpp"
#include "sim/format/format.hpp"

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

  const Profile& profile() const { return *identity.profile; }
};

}  // namespace hcasim::sim
