#pragma once

#include <ucontext.h>

#include <csignal>

#include "sim/host/signal_mask.hpp"

// Our one handler for SIGSEGV and SIGBUS. A fault is a trapped store, or else an access of our own
// to memory that hardware would have pinned, or else it goes to whatever the program asked for.

namespace hcasim::sim {

/// Takes over both signals for the device. Later calls do nothing.
void install_fault_guard();
/// For a process that hides them, with or without a device: one that is sent must stay pending.
/// Async-signal-safe.
void install_early_fault_handler();
/// False if a handler has been installed past our hooks.
bool holds_fault_signals();

/// Returns whether the fault was its own, after which the thread goes on with `context`.
using FaultClaimant = bool(const siginfo_t& fault, ucontext_t& context);
/// It is offered each fault first, with all signals but those of faults blocked.
void set_fault_claimant(FaultClaimant* claimant);

/// From now on, the calling thread leaves a SIGSEGV or SIGBUS that is sent to those of the program.
void note_own_thread();

/// Does what sigaction would, behind the guard. False if the guard does not hold `signal`.
bool redirect_sigaction(int signal, const struct sigaction* wanted, struct sigaction* previous);

bool run_guarded(void (*body)(void*), void* argument);

/// False if `body` faulted. It is left by a jump, so it must own nothing. Ask `may_touch` first, so
/// that a debugger sees no fault.
template <class Body>
bool guarded(Body body) {
  return run_guarded([](void* argument) { (*static_cast<Body*>(argument))(); }, &body);
}

/// Lets the guard work for a while in a thread that has blocked its signals past our hooks.
class FaultSignalsUnblocked {
 public:
  FaultSignalsUnblocked();
  ~FaultSignalsUnblocked();
  FaultSignalsUnblocked(const FaultSignalsUnblocked&) = delete;
  FaultSignalsUnblocked& operator=(const FaultSignalsUnblocked&) = delete;

 private:
  SignalBits were_blocked_;
};

/// The same for just the time of each guarded access, which costs nothing where there is none. No
/// survey of the threads may run meanwhile, or it could take this one for unblocked.
class FaultSignalsOnDemand {
 public:
  FaultSignalsOnDemand();
  ~FaultSignalsOnDemand();
  FaultSignalsOnDemand(const FaultSignalsOnDemand&) = delete;
  FaultSignalsOnDemand& operator=(const FaultSignalsOnDemand&) = delete;
};

}  // namespace hcasim::sim
