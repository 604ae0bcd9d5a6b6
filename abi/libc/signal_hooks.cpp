// Keeps our handler in front of the program's for SIGSEGV and SIGBUS, and keeps both out of the
// masks that the kernel sees.

#include <poll.h>
#include <sys/epoll.h>
#include <sys/select.h>
#include <ucontext.h>
#include <unistd.h>

#include <array>
#include <atomic>
#include <csignal>
#include <ctime>

#include "abi/libc/signal_doubt.hpp"
#include "abi/process/next.hpp"
#include "abi/process/process.hpp"
#include "sim/host/fault_guard.hpp"
#include "sim/host/program_pages.hpp"

// The old calls are hooked because programs still make them.
#pragma GCC diagnostic ignored "-Wdeprecated-declarations"

using namespace hcasim::sim;
using hcasim::abi::in_borrowed_memory;
using hcasim::abi::with_doubt;

namespace {

/// What was taken out of each handler's mask.
std::array<std::atomic<SignalBits>, NSIG> hidden_in_handlers;

bool is_handler(sighandler_t handler) { return handler != SIG_DFL && handler != SIG_IGN; }

sighandler_t set_handler(int number, sighandler_t handler, unsigned flags,
                         sighandler_t (*real)(int, sighandler_t)) {
  if (handler == SIG_ERR || in_borrowed_memory()) return real(number, handler);
  struct sigaction wanted {};
  struct sigaction previous {};
  wanted.sa_handler = handler;
  wanted.sa_flags = static_cast<int>(flags);
  if (redirect_sigaction(number, &wanted, &previous)) return previous.sa_handler;
  const sighandler_t before = real(number, handler);
  if (before == SIG_ERR) return before;
  hidden_in_handlers[number] = 0;
  note_signal_handler(number, is_handler(handler));
  return before;
}

int change_mask(int how, const sigset_t* wanted, sigset_t* previous, MaskFunction* real) {
  const bool hides = wanted != nullptr && how != SIG_UNBLOCK && (bits_of(*wanted) & kFaultSignals);
  if ((hides || (wanted != nullptr && thread_mask.hidden != 0)) && in_borrowed_memory()) {
    // A child of vfork has its parent's thread-local variables, and will ring no doorbell.
    change_real_mask(SIG_BLOCK, thread_mask.hidden_under(real_mask()));
    return real(how, wanted, previous);
  }
  if (hides) install_early_fault_handler();
  return change_program_mask(how, wanted, previous, real);
}

/// For a call that waits with another mask, under which handlers run.
class MaskOfWait {
 public:
  explicit MaskOfWait(const sigset_t* wanted) : is_given_(wanted != nullptr) {
    if (is_given_) set_bits(mask_, bits_of(*wanted) & ~kFaultSignals);
  }
  const sigset_t* get() const { return is_given_ ? &mask_ : nullptr; }

 private:
  bool is_given_;
  sigset_t mask_{};
};

/// libc gives the kernel a context's mask past our hooks. No look at the threads can tell when one
/// will switch to it again.
void expect_switch_to(const ucontext_t* context) {
  if (context == nullptr || (bits_of(context->uc_sigmask) & kFaultSignals) == 0) return;
  ProgramPages::distrust_signals();
  thread_mask.faults = ThreadMask::Faults::Unknown;
}

}  // namespace

HCASIM_HOOK int sigaction(int number, const struct sigaction* wanted,
                          struct sigaction* previous) noexcept {
  auto* const real = HCASIM_NEXT(sigaction);
  if (wanted != nullptr && in_borrowed_memory()) return real(number, wanted, previous);
  if (redirect_sigaction(number, wanted, previous)) return 0;
  if (number == SIGSEGV || number == SIGBUS) return real(number, wanted, previous);

  struct sigaction passed {};
  if (wanted != nullptr) passed = *wanted;
  const SignalBits mask = bits_of(passed.sa_mask);
  set_bits(passed.sa_mask, mask & ~kFaultSignals);
  if (real(number, wanted != nullptr ? &passed : nullptr, previous) != 0) return -1;
  if (previous != nullptr) {
    set_bits(previous->sa_mask, bits_of(previous->sa_mask) | hidden_in_handlers[number]);
  }
  if (wanted != nullptr) {
    hidden_in_handlers[number] = mask & kFaultSignals;
    note_signal_handler(number, is_handler(passed.sa_handler));
  }
  return 0;
}

HCASIM_HOOK sighandler_t signal(int number, sighandler_t handler) noexcept {
  return set_handler(number, handler, SA_RESTART, HCASIM_NEXT(signal));
}

HCASIM_HOOK sighandler_t bsd_signal(int number, sighandler_t handler) noexcept {
  return set_handler(number, handler, SA_RESTART, HCASIM_NEXT(signal));
}

// What signal becomes in a program compiled as strict ISO C.
HCASIM_HOOK sighandler_t __sysv_signal(int number, sighandler_t handler) noexcept {
  return set_handler(number, handler, SA_RESETHAND | SA_NODEFER, HCASIM_NEXT(__sysv_signal));
}

HCASIM_HOOK sighandler_t sysv_signal(int number, sighandler_t handler) noexcept {
  return set_handler(number, handler, SA_RESETHAND | SA_NODEFER, HCASIM_NEXT(__sysv_signal));
}

HCASIM_HOOK int pthread_sigmask(int how, const sigset_t* wanted, sigset_t* previous) noexcept {
  return change_mask(how, wanted, previous, HCASIM_NEXT(pthread_sigmask));
}

HCASIM_HOOK int sigprocmask(int how, const sigset_t* wanted, sigset_t* previous) noexcept {
  return change_mask(how, wanted, previous, HCASIM_NEXT(sigprocmask));
}

HCASIM_HOOK int sigsuspend(const sigset_t* mask) {
  return HCASIM_NEXT(sigsuspend)(MaskOfWait(mask).get());
}

HCASIM_HOOK int ppoll(pollfd* descriptors, nfds_t count, const timespec* limit,
                      const sigset_t* mask) {
  return HCASIM_NEXT(ppoll)(descriptors, count, limit, MaskOfWait(mask).get());
}

HCASIM_HOOK int __ppoll_chk(pollfd* descriptors, nfds_t count, const timespec* limit,
                            const sigset_t* mask, size_t room) {
  return HCASIM_NEXT(__ppoll_chk)(descriptors, count, limit, MaskOfWait(mask).get(), room);
}

HCASIM_HOOK int pselect(int count, fd_set* reading, fd_set* writing, fd_set* failing,
                        const timespec* limit, const sigset_t* mask) {
  return HCASIM_NEXT(pselect)(count, reading, writing, failing, limit, MaskOfWait(mask).get());
}

HCASIM_HOOK int epoll_pwait(int descriptor, epoll_event* events, int room, int limit,
                            const sigset_t* mask) {
  return HCASIM_NEXT(epoll_pwait)(descriptor, events, room, limit, MaskOfWait(mask).get());
}

#if __GLIBC_PREREQ(2, 35)
HCASIM_HOOK int epoll_pwait2(int descriptor, epoll_event* events, int room, const timespec* limit,
                             const sigset_t* mask) {
  return HCASIM_NEXT(epoll_pwait2)(descriptor, events, room, limit, MaskOfWait(mask).get());
}
#endif

// The rest really block, or really install. Stores are then trapped only if no thread turns out to
// block SIGSEGV, and the handler is still ours.

HCASIM_HOOK int sigblock(int mask) noexcept { return with_doubt(HCASIM_NEXT(sigblock)(mask)); }

HCASIM_HOOK int sigsetmask(int mask) noexcept { return with_doubt(HCASIM_NEXT(sigsetmask)(mask)); }

HCASIM_HOOK int sighold(int number) noexcept { return with_doubt(HCASIM_NEXT(sighold)(number)); }

HCASIM_HOOK int sigignore(int number) noexcept {
  return with_doubt(HCASIM_NEXT(sigignore)(number));
}

HCASIM_HOOK sighandler_t sigset(int number, sighandler_t handler) noexcept {
  return with_doubt(HCASIM_NEXT(sigset)(number, handler));
}

HCASIM_HOOK int setcontext(const ucontext_t* context) noexcept {
  expect_switch_to(context);
  return HCASIM_NEXT(setcontext)(context);
}

HCASIM_HOOK int swapcontext(ucontext_t* saved, const ucontext_t* context) noexcept {
  expect_switch_to(context);
  return HCASIM_NEXT(swapcontext)(saved, context);
}

// glibc calls the function of a SIGEV_THREAD timer with every signal blocked. The thread that
// starts those blocks them too, and never ends.
HCASIM_HOOK int timer_create(clockid_t clock, sigevent* event, timer_t* timer) noexcept {
  const int result = HCASIM_NEXT(timer_create)(clock, event, timer);
  return result == 0 && event != nullptr && event->sigev_notify == SIGEV_THREAD ? with_doubt(result)
                                                                                : result;
}
