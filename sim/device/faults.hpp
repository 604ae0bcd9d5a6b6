#pragma once

#include <deque>
#include <map>
#include <random>
#include <vector>

#include "sim/device/adapter.hpp"
#include "sim/device/fault.hpp"

namespace hcasim::sim {

/// The faults that have been injected. It attaches itself to the queues and the links.
class Faults final : Job, QueueFaults, LinkFaults {
 public:
  Faults(std::deque<Adapter>& adapters, Network& network, Scheduler& scheduler)
      : adapters_(adapters), network_(network), scheduler_(scheduler) {}

  void seed(uint64_t seed) { chance_.seed(seed); }
  void add(const Fault& fault);
  /// Ports come back up; a fatal error stays.
  void clear();
  /// The faults end with it, and their chance starts again.
  void mark(Snapshot& snapshot);

  /// Counts as a match, and gives the fault that strikes, if any.
  const Fault* hits_allocation(const Adapter& adapter, Allocation allocation);

 private:
  struct Armed {
    Fault fault;
    uint64_t matches = 0;
    uint64_t hits = 0;
  };

  std::optional<ibv_wc_status> fail_wqe(const WorkQueues& queues, Operation operation) override;
  bool withhold_receive(const WorkQueues& queues) override;
  bool concerns_links() const override;
  std::optional<Nanos> delay_for(const LocalPort& port, uint32_t queue) override;
  void on_timer() override;

  void attach(Faults* faults);
  void mind_visitors();
  template <class Matches>
  const Fault* strike(const AdapterIdentity& adapter, Matches matches);

  std::deque<Adapter>& adapters_;
  Network& network_;
  Scheduler& scheduler_;
  std::vector<Armed> armed_;
  /// Port and device faults, by when they come.
  std::multimap<Nanos, Fault> due_;
  std::mt19937_64 chance_;
  bool has_rolled_ = false;
  /// A visitor's request would pass them by.
  std::optional<VisitorsKeptOut> kept_out_;
};

}  // namespace hcasim::sim
