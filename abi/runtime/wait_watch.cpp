#include "abi/runtime/wait_watch.hpp"

#include <unistd.h>

#include <thread>

#include "abi/runtime/manual_world.hpp"
#include "abi/runtime/own_thread.hpp"
#include "abi/runtime/thread_probe.hpp"
#include "sim/host/standstill.hpp"
#include "sim/host/task_status.hpp"
#include "sim/queue/cq.hpp"

namespace hcasim::abi {
namespace {

constexpr Nanos kFirstWait = std::chrono::milliseconds(50);
constexpr Nanos kLaterWait = std::chrono::microseconds(100);
constexpr Nanos kEndlessWait = std::chrono::seconds(1);
constexpr uint32_t kEndlessCalls = 1'000'000;
constexpr int kLooksPerWait = 2;
constexpr int kSamplesOfASpin = 4;
constexpr Nanos kSpinPerSample = std::chrono::microseconds(25);

/// One that waits for a disk, or that a debugger has stopped, waits for nothing of ours.
bool is_sleeping(pid_t thread) { return sim::state_of_own_thread(thread) == 'S'; }

std::string describe_unconsumed(sim::Engine& engine) {
  std::string lines;
  for (const sim::Adapter& adapter : engine.adapters) {
    for (uint32_t cursor = 0; sim::Cq* const cq = adapter.queues.cqs.next(cursor);) {
      if (cq->config().ignore_overrun || cq->consumed() == cq->produced()) continue;
      lines += text("  CQ {:#x} has had {} entries, and its consumer index is {}\n", cq->number(),
                    cq->produced(), cq->consumed() & 0xffffff);
    }
  }
  return lines;
}

}  // namespace

WaitWatch::~WaitWatch() {
  stopping_ = true;
  if (thread_) pthread_join(*thread_, nullptr);
}

Status WaitWatch::start() {
  pthread_t thread{};
  if (const int failure = start_own_thread<&WaitWatch::run>(thread, *this)) {
    return Error{failure, "cannot start the thread that serves a waiting program"};
  }
  thread_ = thread;
  // Until then it blocks every signal, and so no store can be trapped.
  has_started_.wait(false);
  return {};
}

void WaitWatch::follow(bool is_in_input) {
  may_report_ = is_in_input;
  vain_calls_ = 0;
  followed_ = gettid();
}

void WaitWatch::pause() {
  may_report_ = false;
  followed_ = 0;
}

void WaitWatch::count_call() {
  const uint64_t progress = world_.runtime().engine().progress();
  if (std::exchange(progress_seen_, progress) != progress) vain_calls_ = 0;
  if (++vain_calls_ == kEndlessCalls) {
    report("has stepped or polled a million times in vain", sim::capture_stack());
  }
}

void WaitWatch::run() {
  const ReentrancyGuard reentrancy_guard;
  has_started_ = true;
  has_started_.notify_one();
  while (!stopping_) {
    const bool is_alert = (has_spun_ || has_slept_) && followed_ != 0;
    const Nanos nap = (is_alert ? kLaterWait : kFirstWait) / kLooksPerWait;
    std::this_thread::sleep_for(nap);
    try {
      look(nap);
    } catch (const std::bad_alloc&) {
      // The next look tries again.
    }
  }
}

void WaitWatch::look(Nanos nap) {
  const pid_t thread = followed_;
  const uint64_t visits = world_.runtime().visits();
  const Nanos cpu_time = thread != 0 ? host_threads().cpu_time(thread) : Nanos{};
  if (cpu_time == Nanos{} || thread != silence_.thread || visits != silence_.visits) {
    silence_ = {visits, thread, cpu_time};
    return;
  }
  const bool is_asleep = is_sleeping(thread);
  if (is_asleep) silence_.asleep += nap;
  // No channel of ours is a pipe, but a sanitizer waits on one for its symbolizer.
  if (silence_.asleep > kFirstWait && sim::is_reading_pipe(thread)) silence_.asleep = kFirstWait;
  const Nanos length = is_asleep ? silence_.asleep : cpu_time - silence_.cpu_time_before;
  if (length >= ((is_asleep ? has_slept_ : has_spun_) ? kLaterWait : kFirstWait)) {
    serve(length, is_asleep);
  }
}

// A page fault, or a stall of the whole machine, counts as the thread's time too. But each signal
// that it takes shows that it is in its own code, and has been for a while.
bool WaitWatch::goes_on_spinning() const {
  const sim::ThreadProbe& threads = host_threads();
  const EngineLock& lock = world_.runtime().lock();
  for (int sample = 0; sample < kSamplesOfASpin && !lock.is_wanted(); ++sample) {
    // The signal would cut its sleep short.
    if (is_sleeping(silence_.thread)) return false;
    { const sim::Standstill sampled(silence_.thread); }
    const Nanos enough = threads.cpu_time(silence_.thread) + kSpinPerSample;
    const Nanos start = read_host_clock();
    while (threads.cpu_time(silence_.thread) < enough && !lock.is_wanted()) {
      const Nanos waited = read_host_clock() - start;
      if (waited > kFirstWait) return false;
      sim::pause_briefly(waited);
    }
  }
  return !lock.is_wanted();
}

void WaitWatch::serve(Nanos length, bool is_asleep) {
  Runtime& runtime = world_.runtime();
  const std::lock_guard lock(runtime.lock());
  if (runtime.visits() != silence_.visits || followed_ == 0) return;
  sim::Engine& engine = runtime.engine();
  const bool is_endless = length >= kEndlessWait && may_report_;
  if (!is_endless && !engine.has_work()) return;

  // Or it would see a part of what happens at one instant, and another part in a replay.
  std::optional<sim::Standstill> standstill;
  if (!is_asleep && !goes_on_spinning()) return;
  if (!is_asleep) standstill.emplace(silence_.thread, /*wants_stack=*/is_endless);
  if (runtime.lock().is_wanted()) return;
  engine.notice_doorbells();
  if (world_.run_until_seen()) {
    (is_asleep ? has_slept_ : has_spun_) = true;
    standstill.reset();
    silence_ = {silence_.visits, silence_.thread, host_threads().cpu_time(silence_.thread)};
  } else if (is_endless) {
    const std::vector<uintptr_t> stack = sim::Standstill::stack();
    standstill.reset();
    report("has not called hcasim for a second",
           stack.empty() ? sim::StackId::None : sim::intern_stack(stack));
  }
}

void WaitWatch::report(const char* what_it_did, sim::StackId stack) {
  if (!std::exchange(may_report_, false)) return;
  sim::Engine& engine = world_.runtime().engine();
  // A missing doorbell says more.
  engine.conclude();
  sim::Subject subject{.adapter = engine.adapters.front().identity.name, .called_by = stack};
  for (const sim::Adapter& adapter : engine.adapters) {
    if (!adapter.queues.uars.empty()) subject.adapter = adapter.identity.name;
  }
  engine.reporter.report(
      subject,
      sim::broke(sim::Rule::WaitEndless, "the program {}, and seems to wait for what will not come",
                 what_it_did),
      [&] { return describe_unconsumed(engine); });
}

}  // namespace hcasim::abi
