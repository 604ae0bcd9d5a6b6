#pragma once

#include <ucontext.h>

#include <atomic>
#include <csignal>
#include <map>
#include <optional>

#include "sim/host/pin.hpp"
#include "sim/host/program_pages.hpp"
#include "sim/host/store_trap.hpp"

namespace hcasim::abi {

class Runtime;

/// Traps the program's stores for a runtime: a fault on a write-protected page becomes a
/// call of its listener, and the instruction is emulated. All but the static members need the
/// engine's lock.
class ProgramTraps final : public sim::StoreTraps {
 public:
  explicit ProgramTraps(Runtime& runtime) : runtime_(runtime) {}
  ~ProgramTraps();
  ProgramTraps(const ProgramTraps&) = delete;
  ProgramTraps& operator=(const ProgramTraps&) = delete;

  /// Call it before `start`, with no lock held: it takes the dynamic linker's.
  static void look_at_program();
  /// From now on faults on the pages of this runtime's contexts come here. The threaded one is
  /// the first, before its device thread starts.
  void start();
  /// Forgets the parent's traps, and sets one on each of its doorbell pages.
  static void after_fork_in_child();
  /// Lifts every trap for good.
  void stop();

  std::unique_ptr<sim::StoreTrap> make(std::byte* page, sim::StoreListener& listener) override;

  /// The device has mapped a page of a context's file at `address`.
  void add_register_page(const std::byte* address, sim::PageId page);
  void forget_file(uint64_t file) { forget_pages({file, 0}, {file, UINT64_MAX}); }
  /// The program's umems: the size and the pages of each, by its address.
  using Umems = std::multimap<uintptr_t, std::pair<size_t, const sim::Pin*>>;
  Umems& umems() { return umems_; }

  /// Tells the listeners of traps that were lifted without the lock. Call it before the engine
  /// runs.
  void tell_of_lifts() {
    if (sim::ProgramPages::has_lifts()) find_lifted();
  }
  /// Lifts the traps if a fault is no longer safe. Call it often.
  void review();
  /// Before a provider stores. A debugger that has just attached would stop there.
  static void beware_of_debugger() {
    if (armed_.load(std::memory_order_relaxed) != 0) look_for_debugger();
  }

  /// Counts the library that holds `function` as a provider, if it is libmlx5 or libmlx4.
  static void note_provider(const void* function);
  /// Set while this thread is in a provider's post, even one that is linked statically.
  [[gnu::tls_model("initial-exec")]] static inline constinit thread_local bool is_posting = false;

 private:
  class Trap;

  static bool claim_fault(const siginfo_t& fault, ucontext_t& context);
  static void look_for_debugger();
  static void lift_for_debugger(Nanos now);
  /// False if the program has to do the store by itself.
  bool serve(sim::PageId page, uintptr_t address, ucontext_t& context);
  /// Empty if the store cannot be emulated.
  std::optional<sim::StoreListener::Reply> deliver(Trap& trap, uintptr_t address,
                                                   ucontext_t& context);
  bool is_within_umem(const std::byte* page) const;
  bool may_arm();
  void survey_threads(Nanos now);
  void find_lifted();
  void forget_pages(sim::PageId first, sim::PageId last);

  static inline std::atomic<ProgramTraps*> started_{nullptr};
  static inline std::atomic<ProgramTraps*> manual_{nullptr};
  static inline std::atomic<size_t> armed_{0};

  Runtime& runtime_;
  pid_t process_ = 0;
  bool is_possible_ = false;
  std::map<sim::PageId, Trap*> traps_;
  std::map<const std::byte*, sim::PageId> register_pages_;
  std::map<sim::PageId, const std::byte*> register_addresses_;
  Umems umems_;
  bool has_named_debugger_ = false;
  Nanos last_handler_check_{};
  Nanos last_survey_{};
  /// When the surveys so far will have been paid for.
  Nanos surveys_paid_at_{};
};

}  // namespace hcasim::abi
