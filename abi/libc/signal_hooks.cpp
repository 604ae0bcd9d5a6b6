// Keeps the fault guard in front of the program's own handlers for SIGSEGV and SIGBUS.

#include <csignal>

#include "abi/libc/next.hpp"
#include "sim/memory/fault_guard.hpp"

namespace {

sighandler_t set_handler(int number, sighandler_t handler, unsigned flags,
                         sighandler_t (*real)(int, sighandler_t)) {
  struct sigaction wanted {};
  struct sigaction previous {};
  wanted.sa_handler = handler;
  wanted.sa_flags = static_cast<int>(flags);
  if (hcasim::sim::redirect_sigaction(number, &wanted, &previous, HCASIM_NEXT(sigaction))) {
    return previous.sa_handler;
  }
  return real(number, handler);
}

}  // namespace

HCASIM_HOOK int sigaction(int number, const struct sigaction* wanted,
                          struct sigaction* previous) noexcept {
  auto* const real = HCASIM_NEXT(sigaction);
  if (hcasim::sim::redirect_sigaction(number, wanted, previous, real)) return 0;
  return real(number, wanted, previous);
}

HCASIM_HOOK sighandler_t signal(int number, sighandler_t handler) noexcept {
  return set_handler(number, handler, SA_RESTART, HCASIM_NEXT(signal));
}

// What signal becomes in a program compiled as strict ISO C.
HCASIM_HOOK sighandler_t __sysv_signal(int number, sighandler_t handler) noexcept {
  return set_handler(number, handler, SA_RESETHAND | SA_NODEFER, HCASIM_NEXT(__sysv_signal));
}

HCASIM_HOOK int pthread_sigmask(int how, const sigset_t* wanted, sigset_t* previous) noexcept {
  if (wanted != nullptr) hcasim::sim::note_signal_mask_change();
  return HCASIM_NEXT(pthread_sigmask)(how, wanted, previous);
}

HCASIM_HOOK int sigprocmask(int how, const sigset_t* wanted, sigset_t* previous) noexcept {
  if (wanted != nullptr) hcasim::sim::note_signal_mask_change();
  return HCASIM_NEXT(sigprocmask)(how, wanted, previous);
}
