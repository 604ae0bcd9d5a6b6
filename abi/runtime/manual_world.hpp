#pragma once

#include "abi/runtime/runtime.hpp"
#include "sim/fabric/local_fabric.hpp"

namespace hcasim::abi {

/// A runtime that the test drives: no thread, no other process, and time that it moves itself.
class ManualWorld {
 public:
  ManualWorld(Simulator& simulator, uint64_t seed);

  Runtime& runtime() { return runtime_; }

  // As include/hcasim/hcasim.h describes them.
  bool step();
  Status run_until_idle();
  Status advance(Nanos span);

 private:
  /// Does a bounded amount of what is due now.
  bool work();
  bool work_or_wait();

  sim::LocalFabric fabric_;
  sim::ManualTime time_;
  Runtime runtime_;
};

}  // namespace hcasim::abi
