#pragma once

#include "sim/base/result.hpp"

// ThreadSanitizer checks nothing in the child of a process that had several threads, and by default
// ends it if it starts one. The device thread must not be what brings that about.

namespace hcasim::abi {

class DeviceThread;

/// Under the sanitizer, ends `thread`, which may be null, until the fork is over.
void hide_thread_from_fork(DeviceThread* thread) noexcept;
void restore_thread_in_parent() noexcept;
void note_threads_in_child() noexcept;

/// The sanitizer sees our allocations and our calls of libc, but not the atomic at `address` by
/// which one thread hands memory to another. These go before its store, and after its load.
void note_release(void* address) noexcept;
void note_acquire(void* address) noexcept;

/// Fails if the sanitizer would end this process for starting a thread.
Status check_that_thread_may_start();

}  // namespace hcasim::abi
