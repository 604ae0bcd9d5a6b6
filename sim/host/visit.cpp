#include "sim/host/visit.hpp"

#include <sys/uio.h>

#include <algorithm>

#include "sim/host/system_call.hpp"
#include "sim/host/task_status.hpp"

namespace hcasim::sim {
namespace {

static_assert(sizeof(VisitBoard::Target) == sizeof(iovec) &&
              offsetof(VisitBoard::Target, size) == offsetof(iovec, iov_len));

/// For another visitor's pass.
constexpr Nanos kLongestQueueing = std::chrono::milliseconds(1);
/// Of a bucket, since what we read may be anything.
constexpr int kMostEntries = 1 << 16;

iovec vector_of(Bytes bytes) { return {const_cast<std::byte*>(bytes.data()), bytes.size()}; }

}  // namespace

Visit::Obstacle Visit::look_at(const Exposure& own, uint32_t member) {
  const VisitBoard::Desk& desk = own.board().desk_of(member);
  if (desk.member != member) return Obstacle::IsRunning;
  if (desk.pid_namespace == 0 || desk.pid_namespace != own.desk().pid_namespace) {
    return Obstacle::Unseen;
  }
  const char state = state_of_task(desk.thread);
  if (state == 0) return Obstacle::Unseen;
  return state == 'T' || state == 't' ? Obstacle::None : Obstacle::IsRunning;
}

Visit::Visit(Exposure& own, uint32_t member, ExhibitName subject, bool is_atomic,
             const std::function<bool(uint32_t)>& is_alive)
    : own_(own), obstacle_(look_at(own, member)) {
  if (obstacle_ == Obstacle::None) obstacle_ = enter(member, subject, is_atomic);
  if (obstacle_ == Obstacle::None && is_atomic &&
      std::ranges::any_of(own.board().desks, [&](const VisitBoard::Desk& desk) {
        return desk.atomics != 0 && is_alive(desk.member);
      })) {
    obstacle_ = Obstacle::Busy;
  }
}

Visit::~Visit() {
  if (pass_.thread != 0) own_.board().pass.compare_exchange_strong(pass_, {});
}

Visit::Obstacle Visit::enter(uint32_t member, ExhibitName subject, bool is_atomic) {
  const VisitBoard::Desk& theirs = own_.board().desk_of(member);
  thread_ = theirs.thread;
  door_ = theirs.door;
  // Before the pass, so that whoever sees that can call the visit off for good.
  VisitBoard::Desk& ours = own_.desk();
  ours.visited = theirs.process.load();
  ours.visits_for_atomic = is_atomic;
  ours.targets[0].address = door_ + offsetof(Exposure::Door, was_visited);
  ours.targets[0].size = sizeof(Exposure::Door::was_visited);
  if (!take_pass()) return Obstacle::Busy;

  Exposure::Door::State state{};
  if (!read(state, reinterpret_cast<const void*>(door_))) {
    return error_ == -EPERM || error_ == -ENOSYS ? Obstacle::NoRight : Obstacle::IsRunning;
  }
  if (state.member != member) return Obstacle::IsRunning;
  const bool is_busy = state.closings != 0 || state.busy == std::bit_cast<uint64_t>(subject);
  return is_busy ? Obstacle::Busy : Obstacle::None;
}

bool Visit::take_pass() {
  static constinit uint32_t serial = 0;
  static constinit Exposure::CallOff call_off;
  const VisitBoard::Pass ours{.seat = own_.member() % VisitBoard::kSeats,
                              .serial = ++serial % (1U << 24),
                              .thread = static_cast<pid_t>(system_call(SYS_gettid))};
  const Nanos deadline = read_host_clock() + kLongestQueueing;
  for (VisitBoard::Pass held{}; !own_.board().pass.compare_exchange_strong(held, ours); held = {}) {
    const Nanos patience = deadline - read_host_clock();
    if (patience <= Nanos{} || !own_.outlast(held, patience, call_off)) return false;
  }
  pass_ = ours;
  return true;
}

bool Visit::read(std::span<std::byte> to, uintptr_t from) {
  const iovec local = vector_of(to);
  const iovec remote{reinterpret_cast<void*>(from), to.size()};
  error_ = system_call(SYS_process_vm_readv, thread_, &local, 1, &remote, 1, 0);
  return error_ == std::ssize(to);
}

uintptr_t Visit::find_entry(ExhibitName name) {
  const uintptr_t bucket = door_ + offsetof(Exposure::Door, buckets) +
                           name.number % Exposure::Door::kBuckets * sizeof(uintptr_t);
  uintptr_t address = 0;
  if (!read(address, reinterpret_cast<const void*>(bucket))) return 0;
  Exposure::Entry entry;
  for (int count = 0; address != 0 && count < kMostEntries; ++count) {
    if (!read(entry, reinterpret_cast<const void*>(address))) break;
    if (entry.name == name) return address;
    address = reinterpret_cast<uintptr_t>(entry.next);
  }
  return 0;
}

bool Visit::commit(uintptr_t data_at, Bytes data, uintptr_t state_at, Bytes state) {
  static constexpr uint8_t kWasVisited = 1;
  const size_t body = data.size() - std::min(data.size(), sizeof(uint64_t));
  auto& targets = own_.desk().targets;
  const auto aim = [](VisitBoard::Target& target, uintptr_t address, size_t size) {
    target.address = address;
    target.size = size;
  };
  aim(targets[1], data_at, body);
  aim(targets[2], data_at + body, data.size() - body);
  aim(targets[3], state_at, state.size());
  const std::array sources{vector_of(bytes_in(kWasVisited)), vector_of(data), vector_of(state)};
  return system_call(SYS_process_vm_writev, thread_, sources.data(), sources.size(), targets.data(),
                     targets.size(), 0) == long(sizeof kWasVisited + data.size() + state.size());
}

}  // namespace hcasim::sim
