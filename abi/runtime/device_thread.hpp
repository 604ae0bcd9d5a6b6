#pragma once

#include <atomic>
#include <optional>

#include "sim/base/result.hpp"
#include "sim/base/time.hpp"

namespace hcasim::abi {

class Runtime;

/// Drives the engine for programs that call nothing. It spins while that pays, and otherwise naps
/// for longer the longer the device has been idle.
class DeviceThread {
 public:
  explicit DeviceThread(Runtime& runtime) : runtime_(runtime) {}

  Status start();
  void stop() { stopping_ = true; }

  /// A thread of the program is polling through verbs, and so drives the engine itself.
  void note_poll() {
    if (!polled_.load(std::memory_order_relaxed)) polled_.store(true, std::memory_order_relaxed);
  }
  /// That thread may be about to block.
  void note_end_of_polling();
  /// There is work that no doorbell will announce.
  void note_leftover_work();

 private:
  void run();
  /// Returns how long the thread may sleep, or nothing if another has the engine or wants it.
  std::optional<Nanos> serve(bool may_spin);

  Runtime& runtime_;
  std::atomic<bool> has_started_{false};
  std::atomic<bool> stopping_{false};
  Nanos spin_limit_{};
  Nanos last_work_{};
  alignas(64) std::atomic<bool> polled_{false};
  std::atomic<bool> relies_on_polls_{false};
};

}  // namespace hcasim::abi
