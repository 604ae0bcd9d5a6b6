// Keeps 64 members at work for HCASIM_TEST_SECONDS, stops and kills them at a steady rate, and then
// accounts for what they did and left. HCASIM_TEST_SEED fixes the requests, but not the timing.

#include <sys/mman.h>
#include <sys/prctl.h>

#include <algorithm>
#include <iomanip>
#include <iostream>
#include <random>
#include <thread>

#include "tests/e2e/netlink/namespace.hpp"
#include "tests/e2e/soak/holdings.hpp"

namespace hcasim::test::soak {
namespace {

using Way = Crowd::Way;

constexpr uint64_t kKillsPerHour = 5000;
constexpr auto kStopPeriod = 100ms;
constexpr uint32_t kMeasurements = 60;
/// A kill would hide that a link is stuck, so the ends of one that has been this quiet are spared.
constexpr auto kSuspiciousSilence = 6s;
constexpr auto kPatience = 40s;
/// A shorter run might not get round to everything.
constexpr auto kShortestRun = 20s;

struct Row {
  Count count;
  const char* title;
  /// Whether the run fails if it never happened.
  bool is_required = true;
};

constexpr std::array<Row, kCounts> kRows{{
    {Count::Sends, "SENDs"},
    {Count::Writes, "WRITEs"},
    {Count::Reads, "READs"},
    {Count::Atomics, "atomics"},
    {Count::Bytes, "bytes in those requests"},
    {Count::LongRequests, "requests of over 256 KiB"},
    {Count::RequestsOverUdp, "requests over UDP"},
    {Count::RequestsToRegions, "requests on links whose regions change"},
    {Count::RequestsToTheStopped, "requests that began and completed while their peer was stopped",
     false},
    {Count::ContendedAtomics, "atomics on words that six processes share"},
    {Count::Frames, "frames between DPDK applications"},
    {Count::DeadPeersFound, "connections that outlived their peer and were flushed"},
    {Count::MappedOver, "regions mapped over"},
    {Count::Unmapped, "regions unmapped"},
    {Count::Moved, "regions moved by mremap"},
    {Count::Discarded, "regions given MADV_DONTNEED"},
    {Count::Protected, "regions protected"},
    {Count::Deregistered, "regions deregistered"},
    {Count::RegisteredAgain, "regions deregistered and registered again"},
    {Count::Retranslated, "regions re-registered at another address"},
    {Count::RightsTaken, "regions re-registered without remote rights"},
    {Count::QpsFailed, "regions whose QP was moved to the error state"},
    {Count::ChangesUnderTheStopped, "of those changes while the region's user was stopped"},
    {Count::StaleRequestsFailed, "requests that failed for a revoked key or QP"},
    {Count::CanariesChecked, "canaries found intact"},
    {Count::Stops, "stops"},
    {Count::StopsAmidRequests, "stops timed to come amid requests"},
    {Count::Kills, "kills of members"},
    {Count::KillsOnFabric, "  with verbs on the fabric"},
    {Count::KillsOfDpdk, "  with DPDK"},
    {Count::KillsOverUdp, "  behind a gateway"},
    {Count::KillsAmidRequests, "  timed to come amid requests"},
    {Count::KillsOfTheStopped, "  while stopped"},
    {Count::KillsAtStart, "  while starting"},
    {Count::KillsOfLaunchers, "  by way of their launcher"},
    {Count::KillsOfGateways, "kills of gateways"},
    {Count::KillsOfSites, "kills of all the members behind a gateway"},
}};

uint32_t setting(const char* variable, uint32_t otherwise) {
  const char* const value = std::getenv(variable);
  return value != nullptr ? std::stoul(value) : otherwise;
}

/// Nothing that the members send can leave, and nothing of the machine's is taken for theirs.
void leave_the_machine_alone() {
  require(enter_network_namespace(), "this system lets us make no network namespace");
  require(run({"sh", "-c", "PATH=$PATH:/sbin ip link set lo up"}).succeeded(),
          "'ip link set lo up' has failed");
  mount_private_tmpfs("/dev/shm", size_t{2} << 30);
  require(prctl(PR_SET_CHILD_SUBREAPER, 1) == 0, "we cannot adopt orphans");
}

Board& make_board() {
  const int file = memfd_create("board", 0);
  Board& board = Board::map(file);
  setenv("HCASIM_TEST_BOARD", std::to_string(file).c_str(), 1);
  board.seed = setting("HCASIM_TEST_SEED", 1);
  add_links(board);
  return board;
}

/// Tells a request that is stuck from members that have had too little of the processor.
std::string describe_silence(const Link& link) {
  const bool is_connected = std::ranges::all_of(
      link.ends, [&](const End& end) { return end.connected == link.generation; });
  return "nothing arrives on " + link.name() +
         (is_connected ? ", though both ends are connected" : ", whose ends have yet to connect");
}

class Soak {
 public:
  Soak(Board& board, std::chrono::seconds length) : board_(board), length_(length) {}

  Complaints run() {
    await("not all members have started", [&] { return crowd_.are_all_at_work(); });
    torment();
    await("not all members are back at work", [&] { return crowd_.are_all_at_work(); });
    board_.phase = Phase::Draining;
    await("not all that was sent has arrived", [&] {
      return std::ranges::all_of(board_.seats, [](Seat& seat) { return seat.is_settled.load(); });
    });
    board_.phase = Phase::Over;
    await("not all members have exited", [&] { return crowd_.is_empty(); });
    // A gateway ends soon after its last user.
    becomes_true([] { return children().empty(); }, 5s);

    Complaints complaints = find_leftovers();
    judge_counts(complaints);
    holdings_.judge(complaints);
    return complaints;
  }

 private:
  bool becomes_true(const std::function<bool()>& condition, Clock::duration limit) {
    for (const Time end = Clock::now() + limit; Clock::now() < end;) {
      crowd_.tend();
      if (condition()) return true;
      std::this_thread::sleep_until(crowd_.next_resumption(Clock::now() + 10ms));
    }
    return false;
  }

  void await(const char* failure, const std::function<bool()>& condition) {
    require(becomes_true(condition, kPatience), failure);
  }

  static uint64_t kills_needed_in(Clock::duration time) {
    return (time / 1ms * kKillsPerHour + 1h / 1ms - 1) / (1h / 1ms);
  }

  void torment() {
    const Time start = Clock::now();
    for (Link& link : board_.links())
      link.ends[0].last_progress = link.ends[1].last_progress = start;
    uint32_t stops = 0;
    uint32_t measurements = 0;
    uint32_t minutes = 0;
    const auto step = [&] {
      const Clock::duration time = Clock::now() - start;
      find_quiet_links();
      // A little ahead, since a victim is not always at hand.
      if (kills_ < kills_needed_in(time + time / 50 + 1s)) kill_next();
      kill_newcomer();
      if (stops < time / kStopPeriod) stops += stop_one();
      if (measurements < time * kMeasurements / length_) {
        holdings_.measure(board_, crowd_);
        ++measurements;
      }
      if (minutes < time / 1min) print_progress(++minutes);
      return false;
    };
    becomes_true(step, length_);
  }

  void print_progress(uint32_t minutes) const {
    const uint64_t requests = board_[Count::Sends] + board_[Count::Writes] + board_[Count::Reads] +
                              board_[Count::Atomics];
    std::cout << minutes << " min: " << board_[Count::Kills] << " kills, " << requests
              << " requests, " << board_[Count::Frames] << " frames\n"
              << std::flush;
  }

  void find_quiet_links() {
    is_spared_ = {};
    const Time now = Clock::now();
    for (const Link& link : board_.links()) {
      const auto& [first, second] = link.ends;
      const Time last = std::min(first.last_progress.load(), second.last_progress.load());
      const Clock::duration silence = now - last - link.meeting_period;
      if (silence > kPatience) throw std::runtime_error(describe_silence(link));
      if (silence > kSuspiciousSilence) is_spared_[first.seat] = is_spared_[second.seat] = true;
    }
  }

  bool may_kill(uint32_t seat) const {
    return !is_survivor(seat) && !is_spared_[seat] && crowd_.is_alive(seat);
  }

  /// It may then be at work in that peer's memory.
  bool uses_stopped_peer(uint32_t seat) const {
    return std::ranges::any_of(board_.links(), [&](const Link& link) {
      return link.is_one_sided && !link.is_over_udp && link.ends[1].seat == seat &&
             board_.seats[link.ends[0].seat].is_stopped;
    });
  }

  std::optional<uint32_t> pick(const std::function<bool(uint32_t)>& fits) {
    std::vector<uint32_t> seats;
    for (uint32_t seat = 0; seat < kSeats; ++seat) {
      if (fits(seat)) seats.push_back(seat);
    }
    if (seats.empty()) return std::nullopt;
    return seats[random_() % seats.size()];
  }

  bool kill_one(Way way, const std::function<bool(uint32_t)>& fits) {
    const auto seat = pick([&](uint32_t each) { return may_kill(each) && fits(each); });
    if (!seat) return false;
    crowd_.kill(*seat, way);
    ++kills_;
    return true;
  }

  /// Of a site other than the first, all of whose members are up.
  std::optional<uint32_t> pick_in_whole_site() {
    return pick([&](uint32_t seat) {
      if (!is_in_site(seat) || site_of(seat) == 0) return false;
      for (uint32_t place = 0; place < kSeatsPerSite; ++place) {
        const uint32_t neighbour = seat_in(site_of(seat), place);
        if (!may_kill(neighbour) || !board_.seats[neighbour].is_up) return false;
      }
      return true;
    });
  }

  /// The rare kinds come early in each round, so that a short run has them all.
  void kill_next() {
    constexpr uint32_t kRound = 90;
    const uint32_t turn = turns_ % kRound;
    const auto is_up = [&](uint32_t seat) { return board_.seats[seat].is_up.load(); };
    bool is_done = false;
    if (turn == 2 || turn == 12) {
      if (const std::optional<uint32_t> seat = pick_in_whole_site()) {
        turn == 2 ? crowd_.wipe(site_of(*seat)) : crowd_.kill_gateway(*seat);
        kills_ += turn == 2 ? kSeatsPerSite : 1;
        is_done = true;
      }
    } else if (turn % 30 == 3) {
      is_done = kill_one(Way::AmidRequests, is_dpdk);
    } else if (turn % 10 == 4) {
      is_done = kill_one(Way::AtOnce,
                         [&](uint32_t seat) { return board_.seats[seat].is_stopped.load(); });
    } else if (turn % 5 == 0) {
      is_done =
          kill_one(Way::AmidRequests, [&](uint32_t seat) { return uses_stopped_peer(seat); }) ||
          kill_one(Way::AmidRequests, is_up);
    } else {
      is_done = kill_one(static_cast<Way>(random_() % 3), is_up);
    }
    if (!is_done) return;
    if (turn % 10 == 1) wants_newcomer_ = true;
    ++turns_;
  }

  /// A start is soon over, so this is tried at every step, and does not wait for its turn.
  void kill_newcomer() {
    const auto is_starting = [&](uint32_t seat) { return !board_.seats[seat].is_up; };
    if (wants_newcomer_ && random_() % 4 == 0)
      wants_newcomer_ = !kill_one(Way::AtOnce, is_starting);
  }

  bool stop_one() {
    const bool is_aimed = random_() % 3 == 0;
    const auto seat = pick([&](uint32_t each) {
      return crowd_.is_at_work(each) && (!is_aimed || uses_stopped_peer(each));
    });
    if (!seat) return false;
    // A few outlast all of a peer's retries, which only on a fabric does no harm.
    const bool is_long = !is_in_site(*seat) && random_() % 100 == 0;
    const auto length = is_long ? 4500ms : std::chrono::milliseconds(random_() % 400);
    crowd_.stop(*seat, random_() % 4 == 0 ? Way::AtOnce : Way::AmidRequests, length);
    return true;
  }

  void judge_counts(Complaints& complaints) const {
    std::cout << "\nIn " << length_.count() << " s, with " << kSeats << " members on "
              << board_.link_count << " links\n";
    for (const auto& [count, title, is_required] : kRows) {
      std::cout << std::setw(14) << board_[count] << "  " << title << '\n';
      if (is_required && board_[count] == 0) complaints.push_back(std::string("none of: ") + title);
    }
    if (board_[Count::Kills] < kills_needed_in(length_)) {
      complaints.push_back("it needed " + std::to_string(kills_needed_in(length_)) + " kills");
    }
  }

  Board& board_;
  const std::chrono::seconds length_;
  Crowd crowd_{board_};
  Holdings holdings_;
  std::mt19937 random_{board_.seed};
  std::array<bool, kSeats> is_spared_{};
  /// Including those that have yet to take effect.
  uint64_t kills_ = 0;
  uint32_t turns_ = 0;
  bool wants_newcomer_ = false;
};

Complaints soak() try {
  const std::chrono::seconds length(setting("HCASIM_TEST_SECONDS", 600));
  require(length >= kShortestRun, "it takes at least 20 seconds");
  leave_the_machine_alone();
  Board& board = make_board();
  std::cout << "HCASIM_TEST_SEED=" << board.seed << '\n' << std::flush;
  return Soak(board, length).run();
} catch (const std::exception& failure) {
  return {failure.what()};
}

}  // namespace
}  // namespace hcasim::test::soak

int main() {
  const auto complaints = hcasim::test::soak::soak();
  std::cout << '\n';
  for (const std::string& complaint : complaints) std::cout << "FAILED: " << complaint << '\n';
  if (complaints.empty()) std::cout << "Nothing was lost, doubled, misdelivered or left behind.\n";
  return complaints.empty() ? 0 : 1;
}
