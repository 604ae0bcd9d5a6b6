#pragma once

#include <memory>
#include <mutex>
#include <vector>

#include "abi/libc/process.hpp"
#include "abi/runtime/backlog.hpp"
#include "abi/runtime/device_thread.hpp"
#include "abi/runtime/engine_lock.hpp"
#include "sim/engine.hpp"

namespace hcasim::abi {

class Simulator;

/// How many objects of each kind a runtime has on one adapter.
struct Usage {
  uint32_t pds = 0;
  uint32_t keys = 0;
  uint32_t cqs = 0;
  uint32_t qps = 0;
  uint32_t srqs = 0;
  /// In bytes.
  uint32_t device_memory = 0;
};

/// An engine, its lock, and all who drive it: the device thread and threads of the program that
/// pass by, or in manual mode only the test.
class Runtime {
 public:
  enum class Mode : uint8_t { Threaded, Manual };

  Runtime(Simulator& simulator, Mode mode, sim::Fabric& fabric, const sim::TimeSource& time);
  /// Starts the device thread, after which the runtime must never be destroyed.
  Status start() { return thread_.start(); }
  /// Serves what is left for the last time, and calls `then` with the lock held. False if the
  /// engine could not be had.
  bool stop(void (*then)(Simulator&));
  /// Keeps everyone out of the engine, unless it cannot be had soon.
  std::unique_lock<EngineLock> pause();

  /// Holds the engine for a command. Whatever the program rang before has then been served, or in
  /// manual mode seen.
  class Session {
   public:
    explicit Session(Runtime& runtime);
    ~Session();

   private:
    Runtime& runtime_;
    OwnWork own_work_;
    sim::FaultSignalsUnblocked signals_;
    std::lock_guard<EngineLock> lock_;
  };

  Simulator& simulator() const { return simulator_; }
  Mode mode() const { return mode_; }

  // These need a Session.
  sim::Engine& engine() { return engine_; }
  Usage& usage(size_t adapter) { return usage_[adapter]; }
  /// For a queue whose descriptor is full.
  void flush_later(std::weak_ptr<Backlog> queue) { backlogged_.push_back(std::move(queue)); }
  /// The engine's tick, and ours.
  bool tick(size_t queues = sim::Engine::kQueuesPerTick);

  /// Why a thread of the program is in the library.
  enum class Visit : uint8_t { Posted, PolledInVain, Armed };
  /// Lends that thread to a threaded engine, which spares two spinning programs a core each for
  /// their device threads. Returns whether there was work.
  bool assist(Visit visit) noexcept;
  /// Manual mode: sees the doorbell of a post, and leaves its UAR's other queues for later.
  void notice_post();

 private:
  friend class DeviceThread;

  void settle();

  Simulator& simulator_;
  const Mode mode_;
  EngineLock lock_;
  sim::Engine engine_;
  std::vector<Usage> usage_;
  std::vector<std::weak_ptr<Backlog>> backlogged_;
  uint32_t assists_ = 0;
  DeviceThread thread_{*this};
};

}  // namespace hcasim::abi
