#pragma once

#include <pthread.h>

#include <atomic>
#include <optional>

#include "sim/base/result.hpp"
#include "sim/base/time.hpp"

namespace hcasim::abi {

class Runtime;

/// Drives the engine for programs that call nothing. It spins while that pays, and otherwise naps
/// for longer the longer the device has been idle. Once it need not poll for anything, it *dozes*.
class DeviceThread {
 public:
  explicit DeviceThread(Runtime& runtime) : runtime_(runtime) {}

  Status start();
  void stop() { stopping_ = true; }
  /// Ends and joins the thread, until the next `start`. False if it does not end soon.
  bool park();

  /// A thread of the program is polling through verbs, and so drives the engine itself.
  void note_poll() {
    if (!polled_.load(std::memory_order_relaxed)) polled_.store(true, std::memory_order_relaxed);
  }
  /// That thread may be about to block.
  void note_end_of_polling();
  /// There is work that no doorbell will announce.
  void note_leftover_work();
  /// With the engine's lock, by whoever may give it something to poll for.
  void rouse() {
    if (is_dozing_) end_doze();
  }
  /// Likewise. The program has the address of a core clock, which has to keep moving.
  void note_clock_reader() { has_clock_reader_ = true; }
  /// Has the thread serve all that has been rung, and waits for that, though not for long. It is
  /// async-signal-safe.
  void await_catching_up();

 private:
  enum class Duty : uint8_t { Serving, AskedToPark, Parked };

  void run();
  /// Returns how long the thread may sleep, or nothing if another has the engine or wants it.
  std::optional<Nanos> serve(bool may_spin);
  Nanos longest_doze() const;
  Nanos choose_nap(Nanos now, bool may_doze);
  void end_doze();

  Runtime& runtime_;
  pthread_t thread_{};
  std::atomic<Duty> duty_{Duty::Serving};
  std::atomic<bool> has_started_{false};
  std::atomic<bool> stopping_{false};
  std::atomic<bool> must_catch_up_{false};
  Nanos spin_limit_{};
  Nanos last_work_{};
  // These three are under the engine's lock.
  bool has_clock_reader_ = false;
  bool is_dozing_ = false;
  Nanos roused_at_{};
  /// How long it last meant to doze, or zero after a nap.
  Nanos doze_{};
  alignas(64) std::atomic<bool> polled_{false};
  std::atomic<bool> relies_on_polls_{false};
};

}  // namespace hcasim::abi
