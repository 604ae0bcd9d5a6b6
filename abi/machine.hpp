#pragma once

#include <sys/types.h>

#include <atomic>
#include <memory>
#include <vector>

#include "abi/config.hpp"
#include "sim/fabric/shared_fabric.hpp"

namespace hcasim::abi {

/// The simulated host that this process runs on: its settings, adapters and place on the fabric.
class Machine {
 public:
  /// Made on first use, and never destroyed. A forked child gets one of its own. A failure is
  /// printed once.
  static Result<Machine*> get();

  const Config& config() const { return config_; }
  /// Adapter N is /dev/infiniband/uverbsN.
  const std::vector<sim::AdapterIdentity>& adapters() const { return adapters_; }
  sim::SharedFabric& fabric() { return *fabric_; }

  /// When the process exits, `stop` is called in place of leaving the fabric, and must do that.
  void at_exit(void (*stop)()) { at_exit_ = stop; }

 private:
  friend class MachineSlot;

  Config config_;
  std::vector<sim::AdapterIdentity> adapters_;
  std::unique_ptr<sim::SharedFabric> fabric_;
  std::atomic<void (*)()> at_exit_{nullptr};
  /// The parent process's, kept within a leak checker's sight.
  Machine* inherited_ = nullptr;
};

inline constexpr unsigned kUverbsMajor = 231;

/// The device number of /dev/infiniband/uverbs`index`.
dev_t uverbs_device_number(size_t index);

}  // namespace hcasim::abi
