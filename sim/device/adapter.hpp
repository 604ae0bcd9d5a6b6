#pragma once

#include <vector>

#include "sim/ethernet/switch.hpp"
#include "sim/ib/transport.hpp"
#include "sim/queue/hooks.hpp"
#include "sim/queue/watchdog.hpp"

namespace hcasim::sim {

/// A protection domain is a number, and nothing more.
struct ProtectionDomain {
  Number<ProtectionDomain> number;
};

/// What the audits of a process's adapters share.
struct Checks {
  explicit Checks(const TimeSource& time) : lateness(budget, time) {}

  CheckBudget budget;
  Lateness lateness;
  RecordTraps record_traps{budget};
  WriteLog writes;
  UndoLog undo;
  /// There is one while the device is as odd as hardware may be.
  std::optional<Dice> oddity;
};

/// This process's share of one adapter, with one port. A second port is an Adapter too, whose
/// transport and vport serve the queues of the first. Its own tables stay empty.
struct Adapter {
  Adapter(const AdapterIdentity& its_identity, Network& network, Scheduler& scheduler,
          UarPoller& poller, Pacing& pacing, Reporter& reporter, Checks& checks,
          Adapter* first = nullptr);
  Adapter(const Adapter&) = delete;
  Adapter& operator=(const Adapter&) = delete;

  const Profile& profile() const { return *identity.profile; }
  /// Null if the adapter has no port of that number.
  Adapter* at_port(uint64_t number) const {
    return number == kPortNumber ? &first_port : number == 2 ? first_port.second_port : nullptr;
  }
  /// Derives the port's state from the three flags below, and raises the event if it changes.
  void update_port();
  void mark(Snapshot& snapshot);

  const AdapterIdentity identity;
  Adapter& first_port;
  /// Set only in the first.
  Adapter* second_port = nullptr;
  LocalPort port;
  NumberTable<ProtectionDomain> pds;
  KeyTable keys;
  QueueSet queues;
  Watchdog watchdog;
  Transport transport{first_port.queues, port};
  ethernet::Vport vport;

  /// Only injected faults change these two.
  bool has_failed = false;
  bool has_link = true;
  /// False while an Ethernet port's interface is down.
  bool is_enabled = true;
  /// Told of a failure, and of changes of the port's state.
  std::vector<EventSink*> listeners;
};

}  // namespace hcasim::sim
