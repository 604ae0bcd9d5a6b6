#include "tests/e2e/soak/crowd.hpp"

#include <sys/prctl.h>
#include <sys/resource.h>
#include <sys/wait.h>
#include <unistd.h>

#include <algorithm>
#include <csignal>
#include <sstream>
#include <utility>

#include "tests/process/temp_dir.hpp"

namespace hcasim::test::soak {
namespace {

/// For a new gateway to start, and for the retries that were used up meanwhile to show.
constexpr auto kGatewayOutage = 12s;
constexpr int kNiceness = 10;

struct Status {
  char state = 0;
  pid_t parent = 0;
};

Status status_of(const std::string& process) {
  const std::string line = read_file("/proc/" + process + "/stat");
  Status status;
  std::istringstream(line.substr(line.rfind(')') + 1)) >> status.state >> status.parent;
  return status;
}

std::string ending(int status) {
  return WIFEXITED(status) ? "exited with " + std::to_string(WEXITSTATUS(status))
                           : "died of signal " + std::to_string(WTERMSIG(status));
}

[[noreturn]] void become(const Command& command, pid_t parent) {
  setpgid(0, 0);
  prctl(PR_SET_PDEATHSIG, SIGKILL);
  // So that the kills keep their pace, however busy the members are.
  setpriority(PRIO_PROCESS, 0, kNiceness);
  for (const auto& [name, value] : command.variables) setenv(name.c_str(), value.c_str(), 1);
  std::vector<char*> words(command.words.size() + 1);
  std::ranges::transform(command.words, words.begin(),
                         [](const std::string& word) { return const_cast<char*>(word.c_str()); });
  if (getppid() == parent) execv(words[0], words.data());
  _exit(127);
}

}  // namespace

std::vector<pid_t> children() {
  std::vector<pid_t> found;
  for (const auto& entry : std::filesystem::directory_iterator("/proc")) {
    const std::string name = entry.path().filename();
    if (std::isdigit(name[0]) && status_of(name).parent == getpid()) {
      found.push_back(std::stoi(name));
    }
  }
  return found;
}

std::string command_of(pid_t process) {
  std::string words = read_file("/proc/" + std::to_string(process) + "/cmdline");
  std::ranges::replace(words, '\0', ' ');
  return words;
}

Crowd::~Crowd() {
  // Each round may leave us orphans.
  do {
    for (const pid_t child : children()) ::kill(child, SIGKILL);
  } while (wait(nullptr) > 0);
}

void Crowd::tend() {
  reap();
  for (uint32_t seat = 0; seat < kSeats; ++seat) {
    const pid_t group = occupants_[seat].group;
    if (group != 0 && ::kill(-group, 0) != 0) bury(seat);
    if (occupants_[seat].group == 0 && board_.phase != Phase::Over) start(seat);
    tend_stop(seat);
  }
}

void Crowd::start(uint32_t seat) {
  const Command command =
      command_for(seat, is_in_site(seat) ? wipes_[site_of(seat)] : 0, board_.seed);
  const pid_t parent = getpid();
  const pid_t child = fork();
  require(child >= 0, "no process can be started");
  if (child == 0) become(command, parent);
  // Both sides do this, so that the group exists whichever runs first.
  setpgid(child, child);
  occupants_[seat] = {.group = child};
}

void Crowd::reap() {
  int status = 0;
  for (pid_t ended = 0; (ended = waitpid(-1, &status, WNOHANG)) > 0;) {
    require(!board_.has_failed, "a member has failed");
    const bool was_killed = WIFSIGNALED(status) && WTERMSIG(status) == SIGKILL;
    bool is_known = false;
    for (uint32_t seat = 0; seat < kSeats; ++seat) {
      if (ended != occupants_[seat].group && ended != board_.seats[seat].pid) continue;
      is_known = true;
      if (board_.seats[seat].is_doomed ? was_killed : status == 0 && board_.phase == Phase::Over) {
        continue;
      }
      throw std::runtime_error("the process in seat " + std::to_string(seat) + " " +
                               ending(status));
    }
    // A gateway, or a member that was killed before it could tell who it is.
    if (!is_known && status != 0 && !was_killed) {
      throw std::runtime_error("a process that a member had started " + ending(status));
    }
  }
}

void Crowd::bury(uint32_t seat) {
  Seat& place = board_.seats[seat];
  occupants_[seat] = {};
  place.pid = 0;
  place.is_up = place.is_stopped = false;
  place.ordered_signal = 0;
  if (!place.is_doomed) return;

  ++place.deaths;
  for (Link& link : board_.links()) {
    if (link.ends[0].seat == seat || link.ends[1].seat == seat) ++link.generation;
  }
  place.is_doomed = false;
  board_.count(Count::Kills);
  board_.count(is_dpdk(seat)      ? Count::KillsOfDpdk
               : is_in_site(seat) ? Count::KillsOverUdp
                                  : Count::KillsOnFabric);
}

void Crowd::kill(uint32_t seat, Way way) {
  Seat& place = board_.seats[seat];
  const pid_t leader = leader_of(seat);
  place.is_doomed = true;
  if (place.is_stopped) board_.count(Count::KillsOfTheStopped);
  if (!place.is_up) board_.count(Count::KillsAtStart);

  if (way == Way::AmidRequests && place.is_up && !place.is_stopped &&
      !occupants_[seat].stop_length) {
    place.ordered_signal = SIGKILL;
    board_.count(Count::KillsAmidRequests);
  } else if (has_launcher(seat) && (way == Way::ByLauncher || place.pid == 0)) {
    ::kill(leader, SIGKILL);
    board_.count(Count::KillsOfLaunchers);
  } else {
    ::kill(has_launcher(seat) ? place.pid.load() : leader, SIGKILL);
  }
}

void Crowd::stop(uint32_t seat, Way way, Clock::duration length) {
  Seat& place = board_.seats[seat];
  occupants_[seat].stop_length = length;
  if (way == Way::AmidRequests) {
    place.ordered_signal = SIGSTOP;
    board_.count(Count::StopsAmidRequests);
  } else {
    ::kill(place.pid, SIGSTOP);
  }
}

void Crowd::tend_stop(uint32_t seat) {
  Seat& place = board_.seats[seat];
  Occupant& occupant = occupants_[seat];
  if (occupant.stop_length && status_of(std::to_string(place.pid)).state == 'T') {
    place.resumes_at = Clock::now() + *std::exchange(occupant.stop_length, std::nullopt);
    place.is_stopped = true;
    board_.count(Count::Stops);
  } else if (place.is_stopped && !place.is_doomed && Clock::now() >= place.resumes_at.load()) {
    place.is_stopped = false;
    ::kill(place.pid, SIGCONT);
  }
}

Time Crowd::next_resumption(Time limit) const {
  for (const Seat& seat : board_.seats) {
    if (seat.is_stopped && !seat.is_doomed) limit = std::min(limit, seat.resumes_at.load());
  }
  return limit;
}

pid_t Crowd::gateway_of(uint32_t site) const {
  const std::string words = " gateway -- " + site_address(site, wipes_[site]) + " ";
  for (const pid_t child : children()) {
    if (command_of(child).find(words) != std::string::npos) return child;
  }
  return 0;
}

void Crowd::kill_gateway(uint32_t seat) {
  const uint32_t site = site_of(seat);
  const pid_t gateway = gateway_of(site);
  require(gateway != 0, "a site's members are up, and it has no gateway");
  for (Link& link : board_.links()) {
    const auto is_there = [&](const End& end) { return site_of(end.seat) == site; };
    if (link.is_over_udp && std::ranges::any_of(link.ends, is_there)) {
      link.excused_until = Clock::now() + kGatewayOutage;
    }
  }
  ::kill(gateway, SIGKILL);
  waitpid(gateway, nullptr, 0);
  board_.count(Count::KillsOfGateways);
  kill(seat, Way::AtOnce);
}

void Crowd::wipe(uint32_t site) {
  ++wipes_[site];
  for (uint32_t place = 0; place < kSeatsPerSite; ++place) {
    kill(seat_in(site, place), Way::ByLauncher);
  }
  board_.count(Count::KillsOfSites);
}

bool Crowd::is_alive(uint32_t seat) const {
  return occupants_[seat].group != 0 && !board_.seats[seat].is_doomed;
}

bool Crowd::is_at_work(uint32_t seat) const {
  const Seat& place = board_.seats[seat];
  return is_alive(seat) && place.is_up && !place.is_stopped && !occupants_[seat].stop_length;
}

bool Crowd::are_all_at_work() const {
  for (uint32_t seat = 0; seat < kSeats; ++seat) {
    if (!is_at_work(seat)) return false;
  }
  return true;
}

bool Crowd::is_empty() const {
  return std::ranges::all_of(occupants_, [](const Occupant& one) { return one.group == 0; });
}

}  // namespace hcasim::test::soak
