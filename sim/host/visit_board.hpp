#pragma once

#include <sys/types.h>

#include <array>
#include <atomic>
#include <cstdint>

namespace hcasim::sim {

/// What the processes of a fabric share, so that one can work in the memory of another that is
/// stopped. docs/architecture.md has the protocol. All zeros is a valid start.
struct VisitBoard {
  static constexpr uint32_t kSeats = 256;

  /// An iovec.
  struct Target {
    std::atomic<uintptr_t> address;
    std::atomic<size_t> size;
  };

  struct alignas(64) Desk {
    /// The member to which the next four belong.
    std::atomic<uint32_t> member;
    std::atomic<pid_t> process;
    /// That of its device, since the main one may have ended.
    std::atomic<pid_t> thread;
    /// 0 if the process cannot see itself in /proc.
    std::atomic<uint64_t> pid_namespace;
    /// Its Exposure::Door.
    std::atomic<uintptr_t> door;
    /// How many atomics its own device is in the middle of.
    std::atomic<uint32_t> atomics;

    // Of its latest visit.
    std::atomic<bool> visits_for_atomic;
    std::atomic<pid_t> visited;
    /// Where the visit's one system call writes. The kernel reads this list when the call begins
    /// and gives up at a bad address, so whoever clears the first address has called the visit off.
    std::array<Target, 4> targets;
  };

  /// The right to visit, which one thread on the fabric has at a time.
  struct alignas(8) Pass {
    uint32_t seat : 8;
    uint32_t serial : 24;
    /// 0 while nobody has it.
    pid_t thread;

    bool operator==(const Pass&) const = default;
  };

  Desk& desk_of(uint32_t member) { return desks[member % kSeats]; }

  alignas(64) std::atomic<Pass> pass;
  std::array<Desk, kSeats> desks;
};
static_assert(std::atomic<VisitBoard::Pass>::is_always_lock_free);

}  // namespace hcasim::sim
