#include "sim/memory/fault_guard.hpp"

#include <pthread.h>
#include <ucontext.h>

#include <array>
#include <atomic>
#include <csetjmp>
#include <mutex>

namespace hcasim::sim {
namespace {

constexpr std::array kSignals{SIGSEGV, SIGBUS};

// The other TLS models may allocate on first use, which a signal handler must not.
__attribute__((tls_model("initial-exec"))) thread_local sigjmp_buf* landing = nullptr;

enum class Mask : uint8_t { Unknown, BlocksFaults, AllowsFaults };
__attribute__((tls_model("initial-exec"))) thread_local Mask known_mask = Mask::Unknown;

std::atomic<bool> installed{false};
std::array<struct sigaction, kSignals.size()> program_actions;

struct sigaction& program_action(int signal) {
  return program_actions[signal == SIGSEGV ? 0 : 1];
}

bool blocks_faults(const sigset_t& mask) {
  return sigismember(&mask, SIGSEGV) == 1 || sigismember(&mask, SIGBUS) == 1;
}

void take_default_action(int signal, bool is_fault) {
  installed = false;
  struct sigaction action {};
  action.sa_handler = SIG_DFL;
  sigaction(signal, &action, nullptr);
  // A fault comes again by itself, at the instruction that a core dump should show.
  if (!is_fault) raise(signal);
}

void on_signal(int signal, siginfo_t* info, void* context) {
  const bool is_fault = info->si_code > 0;
  if (is_fault && landing != nullptr) {
    pthread_sigmask(SIG_SETMASK, &static_cast<ucontext_t*>(context)->uc_sigmask, nullptr);
    siglongjmp(*landing, 1);
  }

  const struct sigaction action = program_action(signal);
  if (action.sa_handler == SIG_IGN && !is_fault) return;
  if (action.sa_handler == SIG_IGN || action.sa_handler == SIG_DFL) {
    return take_default_action(signal, is_fault);
  }
  if (action.sa_flags & SA_RESETHAND) program_action(signal).sa_handler = SIG_DFL;
  if (action.sa_flags & SA_SIGINFO) {
    action.sa_sigaction(signal, info, context);
  } else {
    action.sa_handler(signal);
  }
}

/// Our handler runs with the program's mask and stack, so its own needs no emulation.
void stand_in_for(int signal, const struct sigaction& wanted, SigactionFunction* real) {
  program_action(signal) = wanted;
  struct sigaction ours = wanted;
  ours.sa_sigaction = on_signal;
  ours.sa_flags = static_cast<int>((wanted.sa_flags | SA_SIGINFO) & ~SA_RESETHAND);
  real(signal, &ours, nullptr);
}

}  // namespace

void install_fault_guard() {
  static std::once_flag once;
  std::call_once(once, [] {
    for (const int signal : kSignals) {
      struct sigaction current {};
      sigaction(signal, nullptr, &current);
      stand_in_for(signal, current, sigaction);
    }
    installed = true;
  });
}

bool redirect_sigaction(int signal, const struct sigaction* wanted, struct sigaction* previous,
                        SigactionFunction* real) {
  if ((signal != SIGSEGV && signal != SIGBUS) || !installed) return false;
  const struct sigaction before = program_action(signal);
  if (wanted != nullptr) stand_in_for(signal, *wanted, real);
  if (previous != nullptr) *previous = before;
  return true;
}

bool run_guarded(void (*body)(void*), void* argument) {
  sigjmp_buf here;
  if (sigsetjmp(here, 0) != 0) {
    landing = nullptr;
    return false;
  }
  landing = &here;
  std::atomic_signal_fence(std::memory_order_seq_cst);
  body(argument);
  std::atomic_signal_fence(std::memory_order_seq_cst);
  landing = nullptr;
  return true;
}

bool fault_signals_blocked() {
  if (known_mask == Mask::Unknown) {
    sigset_t mask;
    pthread_sigmask(SIG_BLOCK, nullptr, &mask);
    known_mask = blocks_faults(mask) ? Mask::BlocksFaults : Mask::AllowsFaults;
  }
  return known_mask == Mask::BlocksFaults;
}

void note_signal_mask_change() { known_mask = Mask::Unknown; }

FaultSignalsUnblocked::FaultSignalsUnblocked() {
  sigset_t faults;
  sigemptyset(&faults);
  for (const int signal : kSignals) sigaddset(&faults, signal);
  pthread_sigmask(SIG_UNBLOCK, &faults, &previous_);
}

FaultSignalsUnblocked::~FaultSignalsUnblocked() {
  if (blocks_faults(previous_)) pthread_sigmask(SIG_SETMASK, &previous_, nullptr);
}

}  // namespace hcasim::sim
