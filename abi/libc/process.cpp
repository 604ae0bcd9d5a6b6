#include "abi/libc/process.hpp"

#include <pthread.h>
#include <unistd.h>

#include <cerrno>

namespace hcasim::abi {
namespace {

pid_t own_pid = 0;
uint32_t generation = 0;

// The default model may allocate on a thread's first access.
[[gnu::tls_model("initial-exec")]] thread_local int own_work_depth = 0;

// Child handlers run in the order of registration, and the others may ask who they are.
[[gnu::constructor(101)]] void follow_forks() {
  own_pid = getpid();
  pthread_atfork(nullptr, nullptr, [] {
    own_pid = getpid();
    ++generation;
  });
}

}  // namespace

uint32_t fork_generation() noexcept { return generation; }

bool in_borrowed_memory() noexcept { return own_pid != 0 && own_pid != getpid(); }

OwnWork::OwnWork() noexcept : errno_(errno) {
  pthread_setcancelstate(PTHREAD_CANCEL_DISABLE, &cancel_state_);
  ++own_work_depth;
}

OwnWork::~OwnWork() {
  --own_work_depth;
  pthread_setcancelstate(cancel_state_, nullptr);
  errno = errno_;
}

bool OwnWork::in_progress() noexcept { return own_work_depth != 0; }

}  // namespace hcasim::abi
