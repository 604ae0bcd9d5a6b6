#include "sim/host/exposure.hpp"

#include <fcntl.h>
#include <sys/stat.h>

#include <charconv>
#include <new>
#include <utility>

#include "sim/host/far_memory.hpp"
#include "sim/host/standstill.hpp"
#include "sim/host/task_status.hpp"

namespace hcasim::sim {
namespace {

using namespace std::chrono_literals;

/// A visitor that has been running for this long is in a signal handler that does not return.
constexpr Nanos kLongestVisit = 10s;
/// For the system call of a visitor that we cannot see.
constexpr Nanos kLongestUnseenCall = 100ms;
/// Most visits are over by then, and need no look at their thread.
constexpr Nanos kUsualVisit = 100us;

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

Exposure::Exposure(VisitBoard& board, uint32_t member, Door& door)
    : board_(board),
      member_(member),
      process_(static_cast<pid_t>(system_call(SYS_getpid))),
      pid_namespace_(own_pid_namespace(process_)),
      door_(door) {}

Exposure* Exposure::open(VisitBoard& board, uint32_t member) {
  // Far, so that a visit that is meant for us finds nothing there in another program.
  auto* const door = static_cast<Door*>(map_far(sizeof(Door)));
  auto* const self = door != nullptr ? new (std::nothrow) Exposure(board, member, *door) : nullptr;
  if (self == nullptr) return nullptr;
  door->state.member = member;
  // One may have been meant for what this process was before an exec.
  self->see_visitor_out(/*is_for_atomic=*/false);
  VisitBoard::Desk& desk = self->desk();
  desk.is_in_atomic = false;
  desk.process = self->process_;
  desk.pid_namespace = self->pid_namespace_;
  desk.door = reinterpret_cast<uintptr_t>(door);
  desk.member = member;
  return current_ = self;
}

void Exposure::close() {
  const VisitorsKeptOut kept_out;
  if (Exposure* const self = current_.exchange(nullptr)) {
    ++std::atomic_ref(self->door_.state.closings);
  }
}

void Exposure::add(Entry& entry) {
  entry.link = &door_.buckets[entry.name.number % Door::kBuckets];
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
  if (concerns_us) outlast(pass, Nanos::max());
}

bool Exposure::outlast(VisitBoard::Pass pass, Nanos patience) const {
  VisitBoard::Desk& visitor = board_.desks[pass.seat];
  const bool is_seen = pid_namespace_ != 0 && visitor.pid_namespace == pid_namespace_;
  const Nanos start = read_host_clock();
  for (Nanos waited{}; board_.pass.load() == pass; waited = read_host_clock() - start) {
    if (waited > patience) return false;
    const auto is_outside_call = [&] {
      return is_seen ? !may_be_in_call(pass.thread) || waited > kLongestVisit
                     : waited > kLongestUnseenCall;
    };
    if (waited > kUsualVisit && (!is_seen || is_outside_call())) {
      // No call can begin after this, but one may just have.
      visitor.targets[0].address = 0;
      if (is_outside_call()) {
        board_.pass.compare_exchange_strong(pass, {});
        break;
      }
    }
    pause_briefly(waited);
  }
  return true;
}

VisitorsKeptOut::VisitorsKeptOut() {
  if (exposure_ == nullptr) return;
  ++std::atomic_ref(exposure_->door_.state.closings);
  exposure_->see_visitor_out(/*is_for_atomic=*/false);
}

VisitorsKeptOut::~VisitorsKeptOut() {
  if (exposure_ != nullptr) --std::atomic_ref(exposure_->door_.state.closings);
}

AtomicVisitorsKeptOut::AtomicVisitorsKeptOut() {
  if (exposure_ == nullptr) return;
  exposure_->desk().is_in_atomic = true;
  exposure_->see_visitor_out(/*is_for_atomic=*/true);
}

AtomicVisitorsKeptOut::~AtomicVisitorsKeptOut() {
  if (exposure_ != nullptr) exposure_->desk().is_in_atomic.store(false, std::memory_order_release);
}

}  // namespace hcasim::sim
