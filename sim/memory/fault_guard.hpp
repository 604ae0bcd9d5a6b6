#pragma once

#include <csignal>

// Hardware pins what it is given, so a program survives unmapping it. We cannot pin, so the
// faults of our own accesses are caught. All other faults go to whatever the program asked for.

namespace hcasim::sim {

/// Takes over SIGSEGV and SIGBUS. Later calls do nothing.
void install_fault_guard();

using SigactionFunction = int(int, const struct sigaction*, struct sigaction*);

/// Does what sigaction would, behind the guard. False if the guard does not hold `signal`.
bool redirect_sigaction(int signal, const struct sigaction* wanted, struct sigaction* previous,
                        SigactionFunction* real);

bool run_guarded(void (*body)(void*), void* argument);

/// False if `body` faulted. It is left by a jump, so it must own nothing.
template <class Body>
bool guarded(Body body) {
  return run_guarded([](void* argument) { (*static_cast<Body*>(argument))(); }, &body);
}

/// Whether this thread blocks the guard's signals, in which case a fault would kill the process.
/// Asks the kernel only the first time, and after `note_signal_mask_change`.
bool fault_signals_blocked();
void note_signal_mask_change();

/// Lets the guard work in a thread of the program for a while.
class FaultSignalsUnblocked {
 public:
  FaultSignalsUnblocked();
  ~FaultSignalsUnblocked();
  FaultSignalsUnblocked(const FaultSignalsUnblocked&) = delete;
  FaultSignalsUnblocked& operator=(const FaultSignalsUnblocked&) = delete;

 private:
  sigset_t previous_{};
};

}  // namespace hcasim::sim
