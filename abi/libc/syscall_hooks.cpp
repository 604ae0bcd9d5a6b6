// Programs reach the kernel past our other hooks through `syscall`. Memory monitors such as UCX's
// even patch those hooks, and then make the calls this way.

#include <sys/syscall.h>
#include <unistd.h>

#include <array>
#include <cstdarg>

#include "abi/libc/closing.hpp"
#include "abi/libc/mappings.hpp"
#include "abi/libc/signal_doubt.hpp"
#include "abi/process/next.hpp"

namespace {

using Words = std::array<long, 6>;

[[gnu::noinline]] long follow_system_call(long number, const Words& words) {
  using namespace hcasim::abi;
  using namespace hcasim::sim;
  const auto call = [&] {
    return HCASIM_NEXT(syscall)(number, words[0], words[1], words[2], words[3], words[4], words[5]);
  };
  const auto for_status = [&](auto... /*same*/) { return static_cast<int>(call()); };
  const auto for_address = [&](auto... /*same*/) { return reinterpret_cast<void*>(call()); };
  const auto pointer = [&](int i) { return reinterpret_cast<void*>(words[i]); };
  const auto integer = [&](int i) { return static_cast<int>(words[i]); };
  switch (number) {
    case SYS_mmap:
      return reinterpret_cast<long>(follow_mmap(for_address, pointer(0), words[1], integer(2),
                                                integer(3), integer(4), words[5]));
    case SYS_mremap:
      return reinterpret_cast<long>(
          follow_mremap(mremap_in_kernel, pointer(0), words[1], words[2], integer(3), pointer(4)));
    case SYS_munmap: return follow_munmap(for_status, pointer(0), words[1]);
    case SYS_brk: return static_cast<long>(brk_in_kernel(words[0]));
    case SYS_shmat:
      return reinterpret_cast<long>(follow_shmat(for_address, integer(0), pointer(1), integer(2)));
    case SYS_userfaultfd: beware_of_userfaultfd(); return call();
    case SYS_shmdt: return follow_shmdt(for_status, pointer(0));
    case SYS_mprotect: return follow_mprotect(for_status, pointer(0), words[1], integer(2));
    case SYS_madvise: {
      // A monitor may have patched the one that malloc calls.
      const Scoped lock(is_heap_locked, true);
      return follow_madvise(for_status, pointer(0), words[1], integer(2));
    }
    case SYS_close_range:
      return close_all_but_ours(
          [](unsigned first, unsigned last, int flags) {
            return static_cast<int>(HCASIM_NEXT(syscall)(SYS_close_range, first, last, flags));
          },
          integer(0), integer(1), integer(2));
    case SYS_rt_sigaction:
      return integer(0) == SIGSEGV && words[1] != 0 ? with_doubt(call()) : call();
    case SYS_rt_sigprocmask: {
      const long result = call();
      return words[1] != 0 && (real_mask() & kFaultSignals) != 0 ? with_doubt(result) : result;
    }
    default: return call();
  }
}

}  // namespace

// Like libc, this fetches six words whether or not the caller passed them.
HCASIM_HOOK __attribute__((no_sanitize("address"))) long syscall(long number, ...) noexcept {
  va_list list;
  va_start(list, number);
  Words words;
  for (long& word : words) word = va_arg(list, long);
  va_end(list);
  return follow_system_call(number, words);
}
