#include "abi/runtime/program_traps.hpp"

#include <dlfcn.h>
#include <link.h>
#include <pthread.h>
#include <sys/mman.h>
#include <unistd.h>

#include <algorithm>

#include "abi/runtime/other_processes.hpp"
#include "abi/runtime/simulator.hpp"
#include "abi/runtime/thread_probe.hpp"
#include "sim/check/stack.hpp"
#include "sim/host/debugger.hpp"
#include "sim/host/operation_pages.hpp"
#include "sim/host/signal_stack.hpp"
#include "sim/host/store_decoder.hpp"
#include "sim/host/system_call.hpp"

namespace hcasim::abi {
namespace {

using sim::ProgramPages;
using Action = sim::StoreListener::Reply::Action;

constexpr Nanos kSurveyPeriod = std::chrono::seconds(1);
/// Surveys get one part in this many of the time, and may save up for as long as one period.
constexpr int kSurveyShare = 100;
/// In the place of a file, for a page that is known by its address.
constexpr uint64_t kProgramsOwnMemory = UINT64_MAX;
constexpr Nanos kHandlerCheckPeriod = std::chrono::milliseconds(1);
constexpr Nanos kLongestWaitForEngine = std::chrono::seconds(1);

struct CodeRange {
  std::atomic<uintptr_t> start{UINTPTR_MAX};
  std::atomic<uintptr_t> end{0};

  bool holds(uintptr_t address) const { return address >= start && address < end; }
};

constexpr std::array kProviderNames{"/libmlx5", "/libmlx4"};
constinit std::array<CodeRange, kProviderNames.size()> provider_code;
/// TSan does a program's atomic stores itself, while it holds locks that its malloc also takes.
constinit CodeRange tsan_atomics;

void find_tsan_atomics() {
  // The first and the last come from the files that are linked before and after the atomics.
  for (const char* name : {"AnnotateHappensBefore", "__tsan_atomic8_load",
                           "__tsan_atomic_signal_fence", "__tsan_java_init"}) {
    const auto address = reinterpret_cast<uintptr_t>(dlsym(RTLD_DEFAULT, name));
    if (address == 0) continue;
    tsan_atomics.start = std::min(tsan_atomics.start.load(), address);
    tsan_atomics.end = std::max(tsan_atomics.end.load(), address);
  }
}

/// Go's runtime changes masks and handlers by system calls of its own.
std::atomic<bool> is_go_program{false};

/// Whether the thread may hold a lock that a listener needs, be it ours or the allocator's, or runs
/// on an alternate stack, which we could not set aside.
bool cannot_call_listener(const ucontext_t& context) {
  return ReentrancyGuard::is_held() ||
         sim::is_in_signal_handler(sim::bits_of(context.uc_sigmask)) ||
         sim::interrupted_alternate_stack(context) ||
         tsan_atomics.holds(sim::program_counter(context));
}

/// The page is not protected by us, but it may have been when the thread faulted. Unless we have
/// changed some protection since its last fault, this one is the program's own.
bool may_try_again() {
  [[gnu::tls_model("initial-exec")]] static constinit thread_local uint64_t last_epoch = 0;
  const uint64_t epoch = ProgramPages::epoch();
  return std::exchange(last_epoch, epoch) != epoch;
}

/// From then on the child's stores go to a page of its own, and not to its parent's device.
void catch_inherited_doorbell(sim::PageId page, const ucontext_t& context) {
  const int saved_errno = errno;
  ProgramPages::remove(reinterpret_cast<void*>(page.offset), sim::page_size());
  // A sanitizer would take its own mmap for a race with the other threads' stores.
  syscall(SYS_mmap, page.offset, sim::page_size(), long{PROT_READ | PROT_WRITE},
          long{MAP_PRIVATE | MAP_ANONYMOUS | MAP_FIXED}, -1L, 0L);
  errno = saved_errno;
  if (cannot_call_listener(context)) return;
  report_inherited_queue({}, "writes the doorbell or the doorbell record of a queue");
}

bool catch_memory_operation(const void* address, ucontext_t& context) {
  const sim::ThreadMask mask = sim::thread_mask;
  const sim::OperationOutcome outcome = sim::operate(address, context);
  if (outcome.unmodelled != nullptr && !cannot_call_listener(context)) {
    const int saved_errno = errno;
    report_memory_operation(address, outcome.unmodelled);
    errno = saved_errno;
  }
  sim::thread_mask = mask;
  return outcome.is_ours;
}

}  // namespace

class ProgramTraps::Trap final : public sim::StoreTrap {
 public:
  /// `records` is the program's address of a page that it has not mapped itself.
  Trap(ProgramTraps& owner, sim::PageId id, std::byte* its_page, const std::byte* records,
       sim::StoreListener& its_listener)
      : page(its_page), listener(its_listener), owner_(owner), id_(id), records_(records) {
    owner_.traps_.emplace(id_, this);
    if (records_ != nullptr) {
      ProgramPages::add(records_, sim::page_size(), id_, PROT_READ | PROT_WRITE);
    }
  }

  ~Trap() override {
    disarm();
    if (records_ != nullptr) ProgramPages::remove(records_, sim::page_size());
    owner_.traps_.erase(id_);
  }

  bool arm() override {
    if (is_armed_ && ProgramPages::is_protected(id_)) return true;
    lift();
    if (!owner_.may_arm() || !ProgramPages::protect(id_)) return false;
    if (!std::exchange(is_armed_, true)) ++armed_;
    return true;
  }

  void lift() override {
    if (disarm()) listener.on_lifted();
  }

  bool is_armed() const { return is_armed_; }
  bool holds_records() const { return records_ != nullptr; }

  void land(std::byte* target, Bytes bytes) {
    const bool has_one_mapping = records_ == page && is_armed_;
    if (has_one_mapping) ProgramPages::unprotect(id_);
    sim::raw_copy(target, bytes.data(), bytes.size());
    if (has_one_mapping && !ProgramPages::protect(id_)) lift();
  }

  std::byte* const page;
  sim::StoreListener& listener;

 private:
  bool disarm() {
    if (!std::exchange(is_armed_, false)) return false;
    ProgramPages::unprotect(id_);
    --armed_;
    return true;
  }

  ProgramTraps& owner_;
  const sim::PageId id_;
  const std::byte* const records_;
  bool is_armed_ = false;
};

void ProgramTraps::look_at_program() {
  if (sim::is_under_debugger()) sim::stop_caching_stacks();
  find_tsan_atomics();
  is_go_program = dlsym(RTLD_DEFAULT, "_cgo_topofstack") != nullptr;
  // The program must not take our failed look-ups for its own.
  dlerror();
}

ProgramTraps::~ProgramTraps() {
  if (manual_ == this) manual_ = nullptr;
}

void ProgramTraps::start() {
  is_possible_ = !is_go_program;
  process_ = getpid();
  if (runtime_.mode() == Runtime::Mode::Manual) {
    manual_ = this;
    return;
  }
  armed_ = 0;
  started_ = this;
  manual_ = nullptr;
  sim::set_fault_claimant(claim_fault);
}

void ProgramTraps::after_fork_in_child() {
  ProgramPages::forget_all(started_ != nullptr && !is_go_program && !sim::faults_are_unwelcome() &&
                           sim::holds_fault_signals() &&
                           (sim::real_mask() & sim::kFaultSignals) == 0);
}

void ProgramTraps::stop() {
  is_possible_ = false;
  ProgramPages::doubt_signals();
  tell_of_lifts();
}

std::unique_ptr<sim::StoreTrap> ProgramTraps::make(std::byte* page, sim::StoreListener& listener) {
  sim::PageId id;
  const std::byte* records = nullptr;
  if (const auto found = runtime_.simulator().find_record_page(page)) {
    id = found->id;
    records = found->program_address;
  } else if (const auto known = register_pages_.find(page); known != register_pages_.end()) {
    id = known->second;
  } else if (is_within_umem(page)) {
    id = {kProgramsOwnMemory, reinterpret_cast<uintptr_t>(page)};
    records = page;
  } else {
    return nullptr;
  }
  if (traps_.contains(id)) return nullptr;
  return std::make_unique<Trap>(*this, id, page, records, listener);
}

void ProgramTraps::add_register_page(const std::byte* address, sim::PageId page) {
  forget_pages(page, page);
  register_pages_[address] = page;
  register_addresses_[page] = address;
}

void ProgramTraps::forget_pages(sim::PageId first, sim::PageId last) {
  const auto end = register_addresses_.upper_bound(last);
  for (auto next = register_addresses_.lower_bound(first); next != end;) {
    // Another page may have been mapped there since.
    const auto known = register_pages_.find(next->second);
    if (known != register_pages_.end() && known->second == next->first)
      register_pages_.erase(known);
    next = register_addresses_.erase(next);
  }
}

// The rest of a page that is only partly a umem may be the heap, which system calls write to.
bool ProgramTraps::is_within_umem(const std::byte* page) const {
  const auto start = reinterpret_cast<uintptr_t>(page);
  auto umem = umems_.upper_bound(start);
  if (umem == umems_.begin()) return false;
  const auto [size, pin] = (--umem)->second;
  return fits(start - umem->first, sim::page_size(), size) && !pin->is_disturbed();
}

void ProgramTraps::find_lifted() {
  const auto check = [](sim::PageId page, Trap* trap) {
    if (trap->is_armed() && !ProgramPages::is_protected(page)) trap->lift();
  };
  const ProgramPages::Lifts lifts = ProgramPages::take_lifts();
  if (lifts.count <= lifts.pages.size()) {
    for (const sim::PageId page : std::span(lifts.pages).first(lifts.count)) {
      if (const auto found = traps_.find(page); found != traps_.end()) check(page, found->second);
    }
    return;
  }
  // A listener may destroy traps.
  for (auto next = traps_.begin(); next != traps_.end();) {
    const auto [page, trap] = *next;
    check(page, trap);
    next = traps_.upper_bound(page);
  }
}

// Every post and poll comes here. An attach takes longer than a tick of the cheap clock.
void ProgramTraps::look_for_debugger() {
  [[gnu::tls_model("initial-exec")]] static constinit thread_local Nanos last_look{};
  const Nanos coarse = read_host_clock(CLOCK_MONOTONIC_COARSE);
  if (coarse == last_look && !sim::faults_are_unwelcome()) return;
  lift_for_debugger(read_host_clock());
  last_look = coarse;
}

void ProgramTraps::lift_for_debugger(Nanos now) {
  sim::watch_for_debugger(now);
  if (sim::faults_are_unwelcome() && armed_ != 0) ProgramPages::doubt_signals();
}

void ProgramTraps::review() {
  const Nanos now = read_host_clock();
  lift_for_debugger(now);
  if (!is_possible_) return;
  if (armed_ != 0 && now - last_handler_check_ > kHandlerCheckPeriod) {
    last_handler_check_ = now;
    if (!sim::holds_fault_signals()) ProgramPages::doubt_signals();
  }
  if (armed_ != 0 && now - last_survey_ > kSurveyPeriod) survey_threads(now);
  tell_of_lifts();
}

void ProgramTraps::survey_threads(Nanos now) {
  // Whether an input is trapped must not depend on the time.
  if (now < surveys_paid_at_ && runtime_.mode() == Runtime::Mode::Threaded) return;
  const uint64_t doubts = ProgramPages::doubts();
  if (sim::holds_fault_signals() && !sim::any_thread_blocks_faults(tsan_atomics.end != 0)) {
    ProgramPages::trust_signals(doubts);
  } else {
    ProgramPages::doubt_signals();
  }
  last_survey_ = now;
  const Nanos cost = std::min(read_host_clock() - now, kSurveyPeriod / kSurveyShare);
  surveys_paid_at_ = std::max(surveys_paid_at_, now - kSurveyPeriod) + cost * kSurveyShare;
}

bool ProgramTraps::may_arm() {
  if (!is_possible_) return false;
  const Nanos now = read_host_clock();
  sim::watch_for_debugger(now);
  if (sim::faults_are_unwelcome()) {
    const Config& config = runtime_.simulator().config();
    if ((config.stop || config.checks == sim::CheckLevel::All) &&
        !std::exchange(has_named_debugger_, true)) {
      print_error(
          "under a debugger doorbells are not trapped, so some mistakes in ringing and timing go "
          "unseen; to stop at one, run with --stop alone and open the core dump");
    }
    return false;
  }
  if (!ProgramPages::are_signals_trusted() || now - last_survey_ > kSurveyPeriod)
    survey_threads(now);
  return ProgramPages::are_signals_trusted() && sim::holds_fault_signals();
}

void ProgramTraps::note_provider(const void* function) {
  const auto visit = [](dl_phdr_info* library, size_t /*size*/, void* wanted) {
    for (const auto& segment : std::span(library->dlpi_phdr, library->dlpi_phnum)) {
      const uintptr_t start = library->dlpi_addr + segment.p_vaddr;
      if (segment.p_type != PT_LOAD ||
          reinterpret_cast<uintptr_t>(wanted) - start >= segment.p_memsz) {
        continue;
      }
      for (size_t i = 0; i < kProviderNames.size(); ++i) {
        if (std::strstr(library->dlpi_name, kProviderNames[i]) == nullptr) continue;
        provider_code[i].start = start;
        provider_code[i].end = start + segment.p_memsz;
      }
    }
    return 0;
  };
  dl_iterate_phdr(visit, const_cast<void*>(function));
}

bool ProgramTraps::claim_fault(const siginfo_t& fault, ucontext_t& context) {
  if (fault.si_signo != SIGSEGV || fault.si_code != SEGV_ACCERR) return false;
  const auto page = ProgramPages::find(fault.si_addr);
  if (!page) return catch_memory_operation(fault.si_addr, context) || may_try_again();
  if (page->file == ProgramPages::kParentsFile) {
    const sim::ThreadMask mask = sim::thread_mask;
    catch_inherited_doorbell(*page, context);
    sim::thread_mask = mask;
    return true;
  }
  ProgramTraps& self = *started_;
  // A child that was made without fork's handlers has no engine either.
  if (cannot_call_listener(context) || sim::system_call(SYS_getpid) != self.process_) {
    ProgramPages::lift_all();
    return may_try_again();
  }

  const sim::ThreadMask mask = sim::thread_mask;
  // An asynchronous cancellation must not begin in a destructor.
  const int cancel_type = defer_cancellation();
  const auto address = reinterpret_cast<uintptr_t>(fault.si_addr);
  ProgramTraps* const manual = manual_;
  const bool is_served = (manual != nullptr && manual->serve(*page, address, context)) ||
                         self.serve(*page, address, context);
  sim::thread_mask = mask;
  pthread_setcanceltype(cancel_type, nullptr);
  return is_served || may_try_again();
}

bool ProgramTraps::serve(sim::PageId page, uintptr_t address, ucontext_t& context) {
  const ReentrancyGuard reentrancy_guard;
  const TrappedThread trapped;
  bool is_served = false;
  bool has_news = true;
  Nanos pause{};
  // A fork holds the engine while other libraries' handlers wait for locks that we may hold.
  if (!runtime_.lock_.try_lock_for(kLongestWaitForEngine)) {
    ProgramPages::lift_all();
    return false;
  }
  auto body = [&] {
    try {
      review();
      const auto found = traps_.find(page);
      if (found == traps_.end() || !found->second->is_armed()) return;
      const bool is_record = found->second->holds_records();
      if (const auto reply = deliver(*found->second, address, context)) {
        is_served = reply->action != Action::Lift;
        has_news = !is_record || reply->action != Action::Absorb;
        pause = reply->pause;
      }
      if (const auto still = traps_.find(page); !is_served && still != traps_.end()) {
        still->second->lift();
      }
    } catch (const std::bad_alloc&) {
      ProgramPages::lift_all();
    }
  };
  sim::call_on_spare_stack(
      context, [](void* call) { (*static_cast<decltype(body)*>(call))(); }, &body);
  runtime_.note_visit();
  runtime_.lock_.unlock();
  // A pause gives other threads a chance, and a manual world has none.
  if (runtime_.mode() == Runtime::Mode::Manual) return is_served;
  // A post that we wrap goes on to run the engine itself.
  if ((has_news && !is_posting) || pause > Nanos{}) runtime_.thread_.note_leftover_work();
  if (pause > Nanos{}) std::this_thread::sleep_for(pause);
  return is_served;
}

std::optional<sim::StoreListener::Reply> ProgramTraps::deliver(Trap& trap, uintptr_t address,
                                                               ucontext_t& context) {
  std::optional<sim::DecodedStore> store;
  if (!sim::guarded([&] { store = sim::decode_store(context); }) || !store) return std::nullopt;
  const uintptr_t offset = store->address - (address - address % sim::page_size());
  if (!fits(offset, store->size, sim::page_size())) return std::nullopt;

  const uintptr_t code = sim::program_counter(context);
  const bool is_by_provider =
      is_posting ||
      std::ranges::any_of(provider_code, [&](const CodeRange& range) { return range.holds(code); });
  std::byte* const target = trap.page + offset;
  const auto reply = trap.listener.on_store({.address = target,
                                             .bytes = {store->bytes.data(), store->size},
                                             .thread = pid_t(sim::system_call(SYS_gettid)),
                                             .is_by_provider = is_by_provider});
  if (reply.action == Action::Lift) return reply;
  if (reply.action == Action::Land) trap.land(target, {store->bytes.data(), store->size});
  sim::retire(*store, context);
  return reply;
}

}  // namespace hcasim::abi
