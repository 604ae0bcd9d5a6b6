#pragma once

#include <atomic>
#include <memory>

#include "abi/machine.hpp"
#include "abi/runtime/manual_world.hpp"
#include "abi/runtime/runtime.hpp"
#include "abi/runtime/strictness.hpp"
#include "abi/runtime/tracing.hpp"
#include "sim/fabric/files.hpp"
#include "sim/memory/ring_arena.hpp"
#include "sim/observe/status_board.hpp"

namespace hcasim::abi {

/// All that this process simulates, from its first use of a device to its exit.
class Simulator {
 public:
  /// Made on first use, and never destroyed. A forked child gets its own.
  static Result<Simulator*> get();
  /// Null before that.
  static Simulator* current() { return current_.load(std::memory_order_acquire); }
  static void install_fork_handlers();

  const Machine& machine() const { return machine_; }
  const Config& config() const { return machine_.config(); }
  sim::Reporter& reporter() { return reporter_; }
  /// Makes a new engine show in the trace, the capture and the counters, and to `hcasim inspect`.
  void observe(sim::Engine& engine, Runtime::Mode mode);

  Runtime& threaded() { return threaded_; }
  /// Null outside manual mode.
  std::shared_ptr<ManualWorld> manual() const;
  /// The one that a device opened now belongs to.
  std::shared_ptr<Runtime> active();
  Status begin_manual(uint64_t seed);
  Status end_manual();

  void* allocate_ring(size_t size) noexcept;
  void free_ring(void* memory) noexcept;
  Result<sim::QueueMemory> pin_ring(uint64_t address, size_t size);

 private:
  Simulator(Machine& machine, std::vector<sim::fabric::Mapping> counters);
  static void stop_at_exit();

  static std::atomic<Simulator*> current_;

  Machine& machine_;
  Strictness strictness_;
  sim::Reporter reporter_;
  sim::RingArena arena_;
  sim::HostTime time_;
  Tracing tracing_{config()};
  std::unique_ptr<sim::StatusBoard> board_{
      sim::StatusBoard::create(config().fabric, config().host, machine_.adapters())};
  /// A CounterShare for each adapter.
  std::vector<sim::fabric::Mapping> counters_;
  Runtime threaded_;
  std::shared_ptr<ManualWorld> manual_;
  /// The parent process's, kept within a leak checker's sight.
  Simulator* inherited_ = nullptr;
};

/// Each needs a Session.
void begin_chaos(sim::Engine& engine, uint64_t seed);
void skew_clocks(sim::Engine& engine, const sim::ClockSkew& skew);

}  // namespace hcasim::abi
