#pragma once

#include <atomic>
#include <memory>
#include <mutex>
#include <vector>

#include "abi/machine.hpp"
#include "abi/runtime/device_thread.hpp"
#include "abi/runtime/engine_lock.hpp"
#include "sim/engine.hpp"
#include "sim/memory/ring_arena.hpp"

namespace hcasim::abi {

class EventQueue;

/// How many objects of each kind this process has on one adapter.
struct Usage {
  uint32_t pds = 0;
  uint32_t keys = 0;
  uint32_t cqs = 0;
  uint32_t qps = 0;
  uint32_t srqs = 0;
};

/// The engine of this process, and all who drive it.
class Runtime {
 public:
  /// Made when a device is first opened, and never destroyed. A forked child gets its own.
  static Result<Runtime*> get();
  /// Null before that.
  static Runtime* current() { return current_.load(std::memory_order_acquire); }

  /// Holds the engine for a command. Whatever the program rang before has then been served.
  class Session {
   public:
    explicit Session(Runtime& runtime);
    ~Session();

   private:
    Runtime& runtime_;
    ProgramThreadGuard thread_;
    sim::FaultSignalsUnblocked signals_;
    std::lock_guard<EngineLock> lock_;
  };

  // These need a Session.
  const Config& config() const { return machine_.config(); }
  sim::Engine& engine() { return engine_; }
  Usage& usage(size_t adapter) { return usage_[adapter]; }
  /// For a queue whose descriptor is full.
  void flush_later(std::weak_ptr<EventQueue> queue) { backlogged_.push_back(std::move(queue)); }

  // These do not.
  void* allocate_ring(size_t size) noexcept;
  void free_ring(void* memory) noexcept;
  Result<sim::QueueMemory> pin_ring(uint64_t address, size_t size);

  /// Why a thread of the program is in the library.
  enum class Visit : uint8_t { Posted, PolledInVain, Armed };
  /// Lends that thread to the engine, which spares two spinning programs a core each for their
  /// device threads. Returns whether there was work.
  bool assist(Visit visit) noexcept;

 private:
  friend class DeviceThread;

  explicit Runtime(Machine& machine);
  bool tick();
  void settle();
  static void stop_at_exit();
  static void install_fork_handlers();

  static std::atomic<Runtime*> current_;

  Machine& machine_;
  sim::HostTime time_;
  EngineLock lock_;
  sim::Reporter reporter_;
  sim::Engine engine_;
  std::vector<Usage> usage_;
  std::vector<std::weak_ptr<EventQueue>> backlogged_;
  uint32_t assists_ = 0;
  sim::RingArena arena_;
  DeviceThread thread_{*this};
  /// The parent process's, kept within a leak checker's sight.
  Runtime* inherited_ = nullptr;
};

}  // namespace hcasim::abi
