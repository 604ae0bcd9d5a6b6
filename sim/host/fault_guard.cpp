#include "sim/host/fault_guard.hpp"

#include <array>
#include <atomic>
#include <csetjmp>
#include <mutex>
#include <utility>

#include "sim/base/last_words.hpp"
#include "sim/host/missing_pages.hpp"
#include "sim/host/program_pages.hpp"
#include "sim/host/standstill.hpp"
#include "sim/host/system_call.hpp"

// libc's own. TSan would wrap our handler, block SIGSEGV in it, and forbid it to allocate.
extern "C" int __sigaction(int, const struct sigaction*, struct sigaction*) noexcept;

namespace hcasim::sim {
namespace {

constexpr std::array kSignals{SIGSEGV, SIGBUS};
constexpr SignalBits kOtherFaults = bit_of_signal(SIGILL) | bit_of_signal(SIGFPE);
/// What an instruction raises, which cannot wait.
constexpr SignalBits kSynchronousSignals =
    kFaultSignals | kOtherFaults | bit_of_signal(SIGTRAP) | bit_of_signal(SIGSYS);

[[gnu::tls_model("initial-exec")]] thread_local sigjmp_buf* landing = nullptr;
[[gnu::tls_model("initial-exec")]] thread_local bool unblocks_on_demand = false;
[[gnu::tls_model("initial-exec")]] thread_local bool is_own_thread = false;

/// Between the early handler and the device's, a library such as UCX may install its own past our
/// hooks, and then call the one that it replaced. So each has its own idea of what comes next.
enum Layer : uint8_t { kNoLayer, kEarlyLayer, kDeviceLayer, kLayers };

std::array<std::atomic<Layer>, kSignals.size()> top_layers{};
std::array<std::array<struct sigaction, kSignals.size()>, kLayers> program_actions;
std::atomic<FaultClaimant*> fault_claimant{nullptr};

std::atomic<Layer>& top_layer(int signal) { return top_layers[signal == SIGSEGV ? 0 : 1]; }

struct sigaction& program_action(Layer layer, int signal) {
  return program_actions[layer][signal == SIGSEGV ? 0 : 1];
}

void send_again(int signal, siginfo_t* info) {
  const long process = system_call(SYS_getpid);
  if (info->si_code == SI_TKILL) {
    system_call(SYS_rt_tgsigqueueinfo, process, system_call(SYS_gettid), signal, info);
  } else if (system_call(SYS_rt_sigqueueinfo, process, signal, info) != 0) {
    // Only the main thread may name the sender.
    system_call(SYS_kill, process, signal);
  }
}

/// A fault is not sent. It comes again by itself, at the instruction that a core dump should show.
void take_default_action(int signal, siginfo_t* info) {
  ProgramPages::doubt_signals();
  top_layer(signal) = kNoLayer;
  struct sigaction action {};
  action.sa_handler = SIG_DFL;
  change_real_mask(SIG_BLOCK, bit_of_signal(signal));
  __sigaction(signal, &action, nullptr);
  if (info->si_code <= 0) send_again(signal, info);
}

/// For a signal that was sent to a thread which hides it, or to one of ours.
void keep_pending(int signal, siginfo_t* info, ucontext_t& context) {
  unblocks_on_demand |= is_own_thread;
  change_real_mask(SIG_BLOCK, bit_of_signal(signal));
  sigaddset(&context.uc_sigmask, signal);
  thread_mask.faults = ThreadMask::Faults::Unknown;
  ProgramPages::doubt_signals();
  send_again(signal, info);
}

/// Here the signal is really blocked if the kernel would block it, so that a fault in the handler
/// is fatal, and a jump out of it leaves the mask that the program expects.
void call_program(int signal, const struct sigaction& action, siginfo_t* info,
                  ucontext_t* context) {
  SignalBits mask = bits_of(context->uc_sigmask) | bits_of(action.sa_mask);
  if ((action.sa_flags & SA_NODEFER) == 0) mask |= bit_of_signal(signal);
  if ((mask & bit_of_signal(SIGSEGV)) != 0) {
    change_real_mask(SIG_BLOCK, mask);
    ProgramPages::doubt_signals();
  }
  thread_mask.faults = ThreadMask::Faults::Unknown;
  const ThreadMask before = thread_mask;
  change_real_mask(SIG_SETMASK, mask);
  if (action.sa_flags & SA_SIGINFO) {
    action.sa_sigaction(signal, info, context);
  } else {
    action.sa_handler(signal);
  }
  thread_mask = before;
}

void handle_signal(Layer layer, int signal, siginfo_t* info, ucontext_t* context) {
  if (Standstill::obey(*info, *context)) return;
  const bool is_fault = info->si_code > 0;
  const SignalBits interrupted_mask = bits_of(context->uc_sigmask);
  const bool is_hidden = (thread_mask.hidden_under(interrupted_mask) & bit_of_signal(signal)) != 0;
  if (is_fault) {
    FaultClaimant* const claimant = fault_claimant.load(std::memory_order_acquire);
    if (claimant != nullptr && claimant(*info, *context)) return;
    if (landing != nullptr) {
      change_real_mask(SIG_SETMASK, interrupted_mask);
      siglongjmp(*landing, 1);
    }
    explain_missing_page(*info);
  } else if (is_hidden || is_own_thread) {
    return keep_pending(signal, info, *context);
  }

  const struct sigaction action = program_action(layer, signal);
  if (action.sa_handler == SIG_IGN && !is_fault) return;
  say_last_words();
  // Linux calls no handler for a fault whose signal is blocked. `hidden` can be stale after a
  // siglongjmp, so it counts only while the other faults are really blocked, as by sigfillset.
  const bool is_blocked =
      is_hidden && !is_own_thread && (interrupted_mask & kOtherFaults) == kOtherFaults;
  if (is_blocked || action.sa_handler == SIG_IGN || action.sa_handler == SIG_DFL) {
    return take_default_action(signal, info);
  }
  if (action.sa_flags & SA_RESETHAND) program_action(layer, signal).sa_handler = SIG_DFL;
  call_program(signal, action, info, context);
}

template <Layer kLayer>
void on_signal(int signal, siginfo_t* info, void* context) {
  handle_signal(kLayer, signal, info, static_cast<ucontext_t*>(context));
}

Layer layer_of(const struct sigaction& action) {
  if (action.sa_sigaction == on_signal<kDeviceLayer>) return kDeviceLayer;
  return action.sa_sigaction == on_signal<kEarlyLayer> ? kEarlyLayer : kNoLayer;
}

/// Our handler runs on the stack that the program chose, which an overflow needs.
void stand_in_for(Layer layer, int signal, const struct sigaction& wanted) {
  const Layer ours_already = layer_of(wanted);
  const struct sigaction action =
      ours_already == kNoLayer ? wanted : program_action(ours_already, signal);
  program_action(layer, signal) = action;
  struct sigaction ours {};
  ours.sa_sigaction = layer == kDeviceLayer ? on_signal<kDeviceLayer> : on_signal<kEarlyLayer>;
  ours.sa_flags = (action.sa_flags & (SA_ONSTACK | SA_RESTART)) | SA_SIGINFO | SA_NODEFER;
  if (action.sa_handler == SIG_DFL || action.sa_handler == SIG_IGN) ours.sa_flags |= SA_RESTART;
  sigfillset(&ours.sa_mask);
  set_bits(ours.sa_mask, bits_of(ours.sa_mask) & ~kSynchronousSignals);
  __sigaction(signal, &ours, nullptr);
  top_layer(signal) = layer;
}

struct sigaction real_action(int signal) {
  struct sigaction action {};
  __sigaction(signal, nullptr, &action);
  return action;
}

}  // namespace

void install_fault_guard() {
  static std::once_flag once;
  std::call_once(once, [] {
    for (const int signal : kSignals) stand_in_for(kDeviceLayer, signal, real_action(signal));
  });
}

void install_early_fault_handler() {
  static std::atomic<bool> was_tried{false};
  if (was_tried.load(std::memory_order_relaxed) || was_tried.exchange(true)) return;
  for (const int signal : kSignals) {
    const struct sigaction current = real_action(signal);
    // An ignored signal stays so across exec, unless it has a handler.
    if (top_layer(signal) == kNoLayer && current.sa_handler != SIG_IGN) {
      stand_in_for(kEarlyLayer, signal, current);
    }
  }
}

bool holds_fault_signals() { return layer_of(real_action(SIGSEGV)) != kNoLayer; }

void note_own_thread() { is_own_thread = true; }

void set_fault_claimant(FaultClaimant* claimant) { fault_claimant = claimant; }

bool redirect_sigaction(int signal, const struct sigaction* wanted, struct sigaction* previous) {
  if (signal != SIGSEGV && signal != SIGBUS) return false;
  const Layer layer = top_layer(signal);
  if (layer == kNoLayer) return false;
  const struct sigaction real = real_action(signal);
  const struct sigaction before =
      layer_of(real) == kNoLayer ? real : program_action(layer_of(real), signal);
  if (wanted != nullptr) stand_in_for(layer, signal, *wanted);
  if (previous != nullptr) *previous = before;
  return true;
}

static bool run_with_landing(void (*body)(void*), void* argument) {
  sigjmp_buf here;
  // A trapped store in a signal handler may have interrupted another guarded access.
  sigjmp_buf* const outer = landing;
  if (sigsetjmp(here, 0) != 0) {
    landing = outer;
    return false;
  }
  landing = &here;
  std::atomic_signal_fence(std::memory_order_seq_cst);
  body(argument);
  std::atomic_signal_fence(std::memory_order_seq_cst);
  landing = outer;
  return true;
}

bool run_guarded(void (*body)(void*), void* argument) {
  if (!unblocks_on_demand) return run_with_landing(body, argument);
  const SignalBits blocked = change_real_mask(SIG_UNBLOCK, kFaultSignals) & kFaultSignals;
  const bool is_done = run_with_landing(body, argument);
  change_real_mask(SIG_BLOCK, blocked);
  return is_done;
}

FaultSignalsOnDemand::FaultSignalsOnDemand() { unblocks_on_demand = fault_signals_blocked(); }

FaultSignalsOnDemand::~FaultSignalsOnDemand() { unblocks_on_demand = false; }

FaultSignalsUnblocked::FaultSignalsUnblocked()
    : were_blocked_(change_real_mask(SIG_UNBLOCK, kFaultSignals) & kFaultSignals) {}

FaultSignalsUnblocked::~FaultSignalsUnblocked() {
  if (were_blocked_ == 0) return;
  change_real_mask(SIG_BLOCK, were_blocked_);
  thread_mask.faults = ThreadMask::Faults::Unknown;
  if ((were_blocked_ & bit_of_signal(SIGSEGV)) != 0) ProgramPages::doubt_signals();
}

}  // namespace hcasim::sim
