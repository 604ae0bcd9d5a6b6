#pragma once

#include <csignal>
#include <cstdint>
#include <cstring>

// A fault kills the process if its thread blocks SIGSEGV or SIGBUS. So the kernel is never told to
// block them. They are *hidden* instead: the program reads back the mask that it set.

namespace hcasim::sim {

/// A mask as the kernel holds it.
using SignalBits = uint64_t;

constexpr SignalBits bit_of_signal(int signal) { return SignalBits{1} << (signal - 1); }
inline constexpr SignalBits kFaultSignals = bit_of_signal(SIGSEGV) | bit_of_signal(SIGBUS);

inline SignalBits bits_of(const sigset_t& set) {
  SignalBits bits = 0;
  std::memcpy(&bits, &set, sizeof bits);
  return bits;
}
inline void set_bits(sigset_t& set, SignalBits bits) { std::memcpy(&set, &bits, sizeof bits); }

/// Changes what the kernel really blocks in this thread, and returns what it blocked before.
SignalBits change_real_mask(int how, SignalBits bits);
inline SignalBits real_mask() { return change_real_mask(SIG_BLOCK, 0); }

/// What we know of one thread's mask.
struct ThreadMask {
  /// The real mask, as the program last set it.
  SignalBits chosen = 0;
  SignalBits hidden = 0;
  /// The real mask that went with `hidden`. The return from a handler and siglongjmp restore masks
  /// unseen, so `hidden` holds only while all of these are blocked.
  SignalBits witness = 0;

  enum class Faults : uint8_t { Unknown, Blocked, Allowed };
  Faults faults = Faults::Unknown;

  /// Of a thread that is to read back `mask`.
  static ThreadMask showing(SignalBits mask);
  SignalBits hidden_under(SignalBits real) const { return (witness & ~real) == 0 ? hidden : 0; }
};

// The other TLS models may allocate on first use, which a signal handler must not.
[[gnu::tls_model("initial-exec")]] inline constinit thread_local ThreadMask thread_mask;

using MaskFunction = int(int, const sigset_t*, sigset_t*);

/// Does what sigprocmask or pthread_sigmask, which is `real`, would seem to do.
int change_program_mask(int how, const sigset_t* wanted, sigset_t* previous, MaskFunction* real);
/// Hides what this thread really blocks, as it may when it starts.
void adopt_real_mask();

void note_signal_handler(int signal, bool has_handler);
/// Whether this thread, whose real mask is `real`, is in a signal handler of the program.
bool is_in_signal_handler(SignalBits real);

/// Whether this thread really blocks a fault's signal. Asks the kernel only after a change.
bool fault_signals_blocked();

/// Whether some thread of the process really blocks SIGSEGV. It reads a file for each. Under TSan
/// the second thread is the sanitizer's, which blocks all but runs none of the program.
bool any_thread_blocks_faults(bool has_tsan);

}  // namespace hcasim::sim
