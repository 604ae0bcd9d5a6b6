#pragma once

#include "tests/e2e/soak/cast.hpp"

namespace hcasim::test::soak {

/// The members' processes. It starts, stops, kills and replaces them, and throws if one ends
/// unasked. The caller must be a subreaper, so that gateways and orphans are its children.
class Crowd {
 public:
  enum class Way : uint8_t { AtOnce, AmidRequests, ByLauncher };

  explicit Crowd(Board& board) : board_(board) {}
  Crowd(const Crowd&) = delete;
  Crowd& operator=(const Crowd&) = delete;
  ~Crowd();

  /// Sees to what has happened or is due, and fills the empty seats while the soak runs.
  void tend();

  void kill(uint32_t seat, Way way);
  void stop(uint32_t seat, Way way, Clock::duration length);
  /// Also kills the member of `seat`, whose successor has to start the next gateway of that site.
  void kill_gateway(uint32_t seat);
  void wipe(uint32_t site);

  /// When `tend` next has a member to resume, or else `limit`.
  Time next_resumption(Time limit) const;
  /// 0 if the site has none just now.
  pid_t gateway_of(uint32_t site) const;
  /// The member's launcher, or else the member.
  pid_t leader_of(uint32_t seat) const { return occupants_[seat].group; }
  bool is_alive(uint32_t seat) const;
  /// It is up, and neither stopped nor about to be.
  bool is_at_work(uint32_t seat) const;
  bool are_all_at_work() const;
  bool is_empty() const;

 private:
  struct Occupant {
    /// 0 while the seat is empty.
    pid_t group = 0;
    /// Of a stop that has been asked for, and has yet to begin.
    std::optional<Clock::duration> stop_length;
  };

  void start(uint32_t seat);
  void reap();
  void bury(uint32_t seat);
  void tend_stop(uint32_t seat);

  Board& board_;
  std::array<Occupant, kSeats> occupants_{};
  std::array<uint32_t, kSites> wipes_{};
};

/// Ours, running or not yet reaped.
std::vector<pid_t> children();
/// The words of its command, with spaces after them.
std::string command_of(pid_t process);

}  // namespace hcasim::test::soak
