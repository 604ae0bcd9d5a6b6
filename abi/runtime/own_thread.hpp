#pragma once

#include <pthread.h>

#include <csignal>

#include "sim/host/fault_guard.hpp"

namespace hcasim::abi {

/// As pthread_create, for the member `kRun` of `owner`. The program's signals are not for such a
/// thread, but its own faults are.
template <auto kRun, class Owner>
int start_own_thread(pthread_t& thread, Owner& owner) {
  const auto body = [](void* argument) -> void* {
    sim::note_own_thread();
    (static_cast<Owner*>(argument)->*kRun)();
    return nullptr;
  };
  sigset_t blocked;
  sigset_t previous;
  sigfillset(&blocked);
  sigdelset(&blocked, SIGSEGV);
  sigdelset(&blocked, SIGBUS);
  pthread_sigmask(SIG_SETMASK, &blocked, &previous);
  const int failure = pthread_create(&thread, nullptr, body, &owner);
  pthread_sigmask(SIG_SETMASK, &previous, nullptr);
  return failure;
}

}  // namespace hcasim::abi
