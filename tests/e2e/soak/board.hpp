#pragma once

// The memory that the soak shares with its members. Nobody waits for a lock on it, so a member may
// be stopped or killed anywhere, and what it has counted stays.

#include <array>
#include <atomic>
#include <chrono>
#include <span>
#include <string>

#include "tests/support/endpoint.hpp"

namespace hcasim::test::soak {

using namespace std::chrono_literals;
using Clock = std::chrono::steady_clock;
using Time = Clock::time_point;

inline constexpr uint32_t kSeats = 64;
inline constexpr uint32_t kMostLinks = 512;

/// A place that one member after another takes.
struct Seat {
  std::atomic<uint32_t> deaths;
  /// From before a kill until the seat's links have their next generation.
  std::atomic<bool> is_doomed;
  std::atomic<bool> is_stopped;
  /// Of the last stop.
  std::atomic<Time> resumes_at;
  /// A signal that the member is to give itself in the midst of its requests.
  std::atomic<int> ordered_signal;

  // The member's to write.
  std::atomic<pid_t> pid;
  std::atomic<bool> is_up;
  std::atomic<bool> is_settled;
  std::atomic<uint64_t> heap_kib;
};

struct Offer {
  Address address;
  Remote region;
  std::array<uint8_t, 6> mac{};
  /// The deaths in its seat before this member came.
  uint32_t life = 0;
};

/// What becomes of a region that is lent.
enum class Lease : uint8_t { Good, Ending, Revoked };

/// One member's side of a link, which only it writes.
struct End {
  uint32_t seat;
  /// The generations of the link in which it has come so far.
  std::atomic<uint32_t> offered;
  std::atomic<uint32_t> connected;
  Offer offer;
  /// When something that it had sent last arrived. An end that sends nothing keeps it fresh.
  std::atomic<Time> last_progress;

  // These start anew with each connection.
  std::atomic<uint32_t> delivered;
  std::atomic<uint32_t> received;
  /// It will send no more, and `delivered` is all.
  std::atomic<bool> is_drained;
  std::atomic<Lease> lease;
};

enum class Kind : uint8_t {
  /// Random requests both ways.
  Requests,
  /// The same from the second end only, to a region that the first keeps changing.
  Regions,
  /// The second end adds to its own byte of a word that the first offers to several.
  Atomics,
  Frames,
};

/// Two seats whose members connect, and do so anew whenever the generation rises.
struct Link {
  Kind kind;
  bool is_over_udp;
  uint32_t scratch_size;
  /// It has few messages, at which its requests would wait for a stopped peer.
  bool is_one_sided;
  /// Of Atomics.
  uint32_t byte;
  /// Members mostly sleep, so they would seldom race if they did not both wake at these times.
  Clock::duration meeting_period;
  Clock::duration meeting_phase;

  std::atomic<uint32_t> generation;
  /// Until then the link may fail, since a gateway has been killed.
  std::atomic<Time> excused_until;
  std::array<End, 2> ends;

  /// The first after `time`.
  Time next_meeting(Time time) const;
  std::string name() const;
};

enum class Count : uint8_t {
  Sends,
  Writes,
  Reads,
  Atomics,
  LongRequests,
  Bytes,
  RequestsOverUdp,
  RequestsToRegions,
  ContendedAtomics,
  Frames,
  RequestsToTheStopped,
  DeadPeersFound,

  MappedOver,
  Unmapped,
  Moved,
  Discarded,
  Protected,
  Deregistered,
  RegisteredAgain,
  Retranslated,
  RightsTaken,
  QpsFailed,
  ChangesUnderTheStopped,
  StaleRequestsFailed,
  CanariesChecked,

  Kills,
  KillsOnFabric,
  KillsOfDpdk,
  KillsOverUdp,
  KillsAmidRequests,
  KillsOfTheStopped,
  KillsAtStart,
  KillsOfLaunchers,
  KillsOfGateways,
  KillsOfSites,
  Stops,
  StopsAmidRequests,
};
inline constexpr size_t kCounts = static_cast<size_t>(Count::StopsAmidRequests) + 1;

enum class Phase : uint8_t {
  Running,
  /// Nobody is killed or stopped any more, and members finish what they have begun.
  Draining,
  Over,
};

struct Board {
  uint32_t seed;
  std::atomic<Phase> phase;
  std::atomic<bool> has_failed;
  std::array<Seat, kSeats> seats;
  uint32_t link_count;
  std::array<Link, kMostLinks> all_links;
  std::array<std::atomic<uint64_t>, kCounts> counts;

  /// In the file that this descriptor has open. An empty one is filled with zeros.
  static Board& map(int descriptor);

  std::span<Link> links() { return {all_links.data(), link_count}; }
  void count(Count what, uint64_t more = 1) { counts[static_cast<size_t>(what)] += more; }
  uint64_t operator[](Count what) const { return counts[static_cast<size_t>(what)]; }
};

/// Throws unless it holds.
void require(bool condition, const char* what);

}  // namespace hcasim::test::soak
