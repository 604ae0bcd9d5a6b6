#include "sim/host/exposure.hpp"

#include <fcntl.h>
#include <sys/stat.h>

#include <charconv>
#include <memory>

#include "sim/host/far_memory.hpp"
#include "sim/host/standstill.hpp"
#include "sim/host/task_status.hpp"

namespace hcasim::sim {
namespace {

using namespace std::chrono_literals;

/// Most visits are over by then, and need no look at their thread.
constexpr Nanos kUsualVisit = 100us;
constexpr Nanos kSlowVisit = 800us;
/// From a call-off. A visitor that still runs then is in a signal handler that does not return.
constexpr Nanos kLongestCall = 10s;
/// The same for one that we cannot see, and that may as well be stopped.
constexpr Nanos kLongestUnseenCall = 100ms;

uint64_t own_pid_namespace(pid_t process) {
  std::array<char, 16> link{};
  const long size = system_call(SYS_readlinkat, AT_FDCWD, "/proc/self", link.data(), link.size());
  pid_t seen = 0;
  std::from_chars(link.data(), link.data() + std::max(size, 0L), seen);
  struct stat space {};
  return seen == process && system_call(SYS_newfstatat, AT_FDCWD, "/proc/self/ns/pid", &space) == 0
             ? space.st_ino
             : 0;
}

/// A thread stops or ends only between its system calls, and does not sleep in this one.
bool may_be_in_call(pid_t thread) {
  const char state = state_of_task(thread);
  if (state != 0) return state == 'R' || state == 'D';
  return system_call(SYS_kill, thread, 0) != -ESRCH;
}

}  // namespace

Exposure::Exposure(VisitBoard& board, uint32_t member)
    : board_(board),
      member_(member),
      process_(static_cast<pid_t>(system_call(SYS_getpid))),
      pid_namespace_(own_pid_namespace(process_)) {}

Exposure* Exposure::open(VisitBoard& board, uint32_t member) {
  std::unique_ptr<Exposure> self(new Exposure(board, member));
  // One may have been meant for what this process was before an exec, with its door in this place.
  self->see_visitor_out(/*is_for_atomic=*/false);
  // Far, so that a visit that is meant for us finds nothing there in another program.
  Door* const door = self->door_ = static_cast<Door*>(map_far(sizeof(Door)));
  if (door == nullptr) return nullptr;
  door->state.member = member;
  VisitBoard::Desk& desk = self->desk();
  desk.atomics = 0;
  desk.process = desk.thread = self->process_;
  desk.pid_namespace = self->pid_namespace_;
  desk.door = reinterpret_cast<uintptr_t>(door);
  desk.member = member;
  return current_ = self.release();
}

void Exposure::note_device_thread() {
  if (const Exposure* const self = current_) {
    self->desk().thread = static_cast<pid_t>(system_call(SYS_gettid));
  }
}

void Exposure::close() {
  const VisitorsKeptOut kept_out;
  if (Exposure* const self = current_.exchange(nullptr)) {
    ++std::atomic_ref(self->door_->state.closings);
  }
}

void Exposure::add(Entry& entry) {
  entry.link = &door_->buckets[entry.name.number % Door::kBuckets];
  entry.next = std::exchange(*entry.link, &entry);
  if (entry.next != nullptr) entry.next->link = &entry.next;
}

void Exposure::remove(Entry& entry) {
  if (entry.link == nullptr) return;
  *entry.link = entry.next;
  if (entry.next != nullptr) entry.next->link = entry.link;
  entry.link = nullptr;
}

void Exposure::see_out(VisitBoard::Pass pass, bool is_for_atomic) const {
  const VisitBoard::Desk& visitor = board_.desks[pass.seat];
  const bool concerns_us =
      is_for_atomic ? visitor.visits_for_atomic.load()
                    : visitor.visited == process_ && visitor.pid_namespace == pid_namespace_;
  if (CallOff call_off; concerns_us) outlast(pass, Nanos::max(), call_off);
}

bool Exposure::outlast(VisitBoard::Pass pass, Nanos patience, CallOff& call_off) const {
  VisitBoard::Desk& visitor = board_.desks[pass.seat];
  const bool is_seen = pid_namespace_ != 0 && visitor.pid_namespace == pid_namespace_;
  const auto is_outside_call = [&] { return is_seen && !may_be_in_call(pass.thread); };
  const auto is_overdue = [&](Nanos time) {
    return time > kLongestCall ||
           (time > kLongestUnseenCall && (!is_seen || state_of_task(pass.thread) == 0));
  };
  const Nanos start = read_host_clock();
  for (Nanos waited{}; board_.pass.load() == pass; waited = read_host_clock() - start) {
    if (call_off.pass != pass &&
        (waited > kSlowVisit || (waited > kUsualVisit && is_outside_call()))) {
      // No call can begin after this, but one may just have.
      visitor.targets[0].address = 0;
      call_off = {pass, read_host_clock()};
    }
    if (call_off.pass == pass &&
        (is_outside_call() || is_overdue(read_host_clock() - call_off.at))) {
      board_.pass.compare_exchange_strong(pass, {});
      break;
    }
    if (waited > patience) return false;
    pause_briefly(waited);
  }
  return true;
}

VisitorsKeptOut::VisitorsKeptOut() {
  if (exposure_ == nullptr) return;
  ++std::atomic_ref(exposure_->door_->state.closings);
  exposure_->see_visitor_out(/*is_for_atomic=*/false);
}

VisitorsKeptOut::~VisitorsKeptOut() {
  if (exposure_ != nullptr) --std::atomic_ref(exposure_->door_->state.closings);
}

AtomicVisitorsKeptOut::AtomicVisitorsKeptOut() {
  if (exposure_ == nullptr) return;
  ++exposure_->desk().atomics;
  exposure_->see_visitor_out(/*is_for_atomic=*/true);
}

AtomicVisitorsKeptOut::~AtomicVisitorsKeptOut() {
  if (exposure_ != nullptr) --exposure_->desk().atomics;
}

}  // namespace hcasim::sim
