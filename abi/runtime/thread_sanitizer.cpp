#include "abi/runtime/thread_sanitizer.hpp"

#include <unistd.h>

#include <algorithm>
#include <csignal>
#include <cstdlib>
#include <cstring>

#include "abi/process/process.hpp"
#include "abi/runtime/device_thread.hpp"
#include "sim/base/text.hpp"
#include "sim/fabric/files.hpp"
#include "sim/host/signal_mask.hpp"
#include "sim/host/task_status.hpp"

extern "C" {
[[gnu::weak]] void __tsan_acquire(void*);
[[gnu::weak]] void __tsan_release(void*);
[[gnu::weak]] const char* __tsan_default_options();
/// Marks the runtimes of GCC 12 and Clang 14 on. Older ones hold their locks while fork's handlers
/// run, so that no thread can end or start there.
[[gnu::weak]] void __interceptor_clone();
}

namespace hcasim::abi {
namespace {

struct ForkInProgress {
  DeviceThread* parked = nullptr;
  bool leaves_threads_behind = false;
};
[[gnu::tls_model("initial-exec")]] constinit thread_local ForkInProgress fork_in_progress;

/// It stays so in all later children.
bool threads_were_left_behind = false;

/// The sanitizer's threads, ours and those that are ending block every signal. One of the program's
/// that does so too is missed, and then the sanitizer itself says why it ends the child.
bool program_has_other_threads() {
  const auto threads = sim::fabric::list_directory("/proc/self/task");
  const std::string own = std::to_string(gettid());
  return threads && std::ranges::any_of(*threads, [&](const std::string& thread) {
           const std::string status = text("/proc/self/task/{}/status", thread);
           const auto blocked = sim::read_task_status(status.c_str(), "SigBlk", 16);
           return thread != own && blocked && (*blocked & sim::bit_of_signal(SIGURG)) == 0;
         });
}

bool mentions_dying(const char* options) {
  return options != nullptr && std::strstr(options, "die_after_fork") != nullptr;
}

}  // namespace

void hide_thread_from_fork(DeviceThread* thread) noexcept try {
  fork_in_progress = {};
  if (__tsan_acquire == nullptr || threads_were_left_behind) return;
  const ReentrancyGuard reentrancy_guard;
  fork_in_progress.leaves_threads_behind = true;
  if (program_has_other_threads()) return;
  if (thread == nullptr || (__interceptor_clone != nullptr && thread->park())) {
    fork_in_progress = {.parked = thread};
  }
} catch (const std::bad_alloc&) {
  // The thread stays.
}

void restore_thread_in_parent() noexcept {
  if (fork_in_progress.parked == nullptr) return;
  const ReentrancyGuard reentrancy_guard;
  if (const Status started = fork_in_progress.parked->start(); !started) {
    print_error(started.error().why);
  }
}

void note_threads_in_child() noexcept {
  threads_were_left_behind |= fork_in_progress.leaves_threads_behind;
}

void note_release(void* address) noexcept {
  if (__tsan_release != nullptr) __tsan_release(address);
}

void note_acquire(void* address) noexcept {
  if (__tsan_acquire != nullptr) __tsan_acquire(address);
}

Status check_that_thread_may_start() {
  if (!threads_were_left_behind || mentions_dying(std::getenv("TSAN_OPTIONS")) ||
      (__tsan_default_options != nullptr && mentions_dying(__tsan_default_options()))) {
    return {};
  }
  return Error{EOPNOTSUPP,
               "a simulated device needs a thread, which ThreadSanitizer forbids in the child of a "
               "process with several; add die_after_fork=0 to TSAN_OPTIONS"};
}

}  // namespace hcasim::abi
