#pragma once

#include <memory>
#include <mutex>
#include <vector>

#include "abi/process/process.hpp"
#include "abi/runtime/control_latency.hpp"
#include "abi/runtime/device_thread.hpp"
#include "abi/runtime/engine_lock.hpp"
#include "abi/runtime/program_traps.hpp"
#include "abi/runtime/usage.hpp"
#include "sim/device/engine.hpp"
#include "sim/host/fault_guard.hpp"

namespace hcasim::abi {

class Simulator;

/// An engine, its lock, and all who drive it: the device thread and threads of the program that
/// pass by, or in manual mode only the test.
class Runtime {
 public:
  enum class Mode : uint8_t { Threaded, Manual };

  /// An open device.
  class Client : public ListHook<Client> {
   public:
    virtual void mark(sim::Snapshot& snapshot) = 0;

   protected:
    ~Client() = default;
  };

  Runtime(Simulator& simulator, Mode mode, sim::Fabric& fabric, const sim::TimeSource& time);
  /// Starts the device thread, after which the runtime must never be destroyed.
  Status start();
  /// In manual mode. Stores can then be trapped, and a Session makes no system call.
  void start_fuzzing();
  /// Serves what is left for the last time, and calls `then` with the lock held. False if the
  /// engine could not be had.
  bool stop(void (*then)(Simulator&));
  /// Keeps everyone out of the engine, unless it cannot be had soon.
  std::unique_lock<EngineLock> pause();
  /// Before _exit or exec. An adapter would long have sent what is still held back here.
  void await_catching_up() {
    if (!ReentrancyGuard::is_held()) thread_.await_catching_up();
  }

  /// Holds the engine for a command. Whatever the program rang before has then been served, or in
  /// manual mode seen.
  class Session {
   public:
    explicit Session(Runtime& runtime) : Session(runtime, std::defer_lock) { begin(); }
    /// Holds the engine, but does not run it unless `begin` is called.
    Session(Runtime& runtime, std::defer_lock_t tag);
    ~Session();

    void begin();

    /// Lets go of the engine for as long as a control call blocks on a real system. In manual mode
    /// that is no time.
    void await_control_path(int waits = 1);

   private:
    Runtime& runtime_;
    ReentrancyGuard reentrancy_guard_;
    std::optional<sim::FaultSignalsUnblocked> signals_;
    std::unique_lock<EngineLock> lock_;
    bool has_begun_ = false;
  };

  Simulator& simulator() const { return simulator_; }
  Mode mode() const { return mode_; }
  DeviceThread& thread() { return thread_; }
  /// In manual mode it grows, with the lock held, whenever the program has been in the library.
  uint64_t visits() const { return visits_.load(std::memory_order_relaxed); }

  // These need a Session.
  sim::Engine& engine() { return engine_; }
  /// For a command that lets go of it for a while.
  EngineLock& lock() { return lock_; }
  ProgramTraps& traps() { return traps_; }
  Usage& usage(size_t adapter);
  List<Client> clients;
  /// For a queue whose descriptor is full.
  template <class Queue>
  void flush_later(const std::weak_ptr<Queue>& waiting) {
    backlogged_.push_back([waiting] {
      const auto queue = waiting.lock();
      return !queue || queue->flush();
    });
  }
  /// The engine's tick, and ours.
  bool tick(size_t turns = sim::Engine::kTurnsPerTick);

  /// Why a thread of the program is in the library.
  enum class Occasion : uint8_t { Posted, PolledInVain, Armed };
  /// Lends that thread to a threaded engine, which spares two spinning programs a core each for
  /// their device threads. Returns whether a CQ may have changed meanwhile.
  bool assist(Occasion occasion) noexcept;
  /// Manual mode: sees the doorbell of a post, and leaves its UAR's other queues for later.
  void notice_post();

 private:
  friend class DeviceThread;
  friend class ProgramTraps;

  bool step() {
    traps_.tell_of_lifts();
    return engine_.step();
  }
  /// Lets the engine trap stores, unless the user has ruled that out.
  void start_trapping();
  /// Before the process ends.
  void notice_all_doorbells();
  void settle();
  void await_reply();
  void note_visit() {
    visits_.store(visits() + 1, std::memory_order_relaxed);
    thread_.rouse();
  }
  /// Whether whatever gives the engine work will also wake the device thread.
  bool announces_all_work() const;
  /// Any process of the host may have changed them.
  void follow_interfaces();

  Simulator& simulator_;
  const Mode mode_;
  bool is_fuzzed_ = false;
  EngineLock lock_;
  ProgramTraps traps_{*this};
  sim::Engine engine_;
  /// Each is made on first use.
  std::vector<std::unique_ptr<Usage>> usage_;
  /// For each adapter, how often we have seen its interface go down.
  std::vector<uint32_t> downs_seen_;
  std::vector<std::function<bool()>> backlogged_;
  ControlLatency control_latency_;
  uint32_t assists_ = 0;
  std::atomic<uint64_t> visits_{0};
  DeviceThread thread_{*this};
};

}  // namespace hcasim::abi
