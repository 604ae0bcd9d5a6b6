#pragma once

#include <map>
#include <random>
#include <vector>

#include "sim/faults/fault.hpp"
#include "sim/scheduler.hpp"

namespace hcasim::sim {

class Engine;
class Qp;
struct Adapter;

/// The faults that have been injected. Each `hits_` call counts as a match, and gives the fault
/// that strikes, if any.
class Faults final : public Job {
 public:
  explicit Faults(Engine& engine) : engine_(engine) {}

  void seed(uint64_t seed) { chance_.seed(seed); }
  void add(const Fault& fault);
  /// Ports come back up; a fatal error stays.
  void clear();

  bool is_empty() const { return armed_.empty(); }
  bool concerns_packets() const;

  const Fault* hits_wqe(const Qp& qp, Operation operation);
  const Fault* hits_packet(const Qp& receiver);
  const Fault* hits_receive(const Qp& qp);
  const Fault* hits_allocation(const Adapter& adapter, Allocation allocation);

  bool run() override { return false; }
  void on_timer() override;

 private:
  struct Armed {
    Fault fault;
    uint64_t matches = 0;
    uint64_t hits = 0;
  };

  template <class Matches>
  const Fault* strike(const Adapter& adapter, Matches matches);
  void change(Adapter& adapter, Fault::Kind kind);

  Engine& engine_;
  std::vector<Armed> armed_;
  /// Port and device faults, by when they come.
  std::multimap<Nanos, Fault> due_;
  std::mt19937_64 chance_;
};

}  // namespace hcasim::sim
