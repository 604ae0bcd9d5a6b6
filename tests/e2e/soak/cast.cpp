#include "tests/e2e/soak/cast.hpp"

#include <sched.h>

#include <random>

namespace hcasim::test::soak {
namespace {

/// One of each family and path. Each has a link to every other seat with verbs on its fabric.
constexpr uint32_t kHubs = 4;
constexpr uint32_t kKiB = 1 << 10;

/// What the members do on purpose. Any other rule that they seem to break fails the run.
constexpr const char* kExpectedReports =
    "retry-exceeded,rkey-invalid,rkey-range,rkey-access,remote-refusal,region-unmapped,"
    "fault-injected,receive-awaited,cqe-awaited,peer-stopped";

class Linker {
 public:
  explicit Linker(Board& board) : board_(board), random_(board.seed) {}

  Link& add(Kind kind, uint32_t first, uint32_t second, Clock::duration period,
            uint32_t scratch_size = 40 * kKiB) {
    Link& link = board_.all_links.at(board_.link_count++);
    link.kind = kind;
    link.is_over_udp = is_in_site(first);
    link.scratch_size = scratch_size;
    link.is_one_sided = kind == Kind::Regions || kind == Kind::Atomics;
    link.meeting_period = period;
    link.meeting_phase = Clock::duration(random_() % period.count());
    link.generation = 1;
    link.ends[0].seat = first;
    link.ends[1].seat = second;
    return link;
  }

 private:
  Board& board_;
  std::mt19937_64 random_;
};

void link_fabric(Linker& linker) {
  for (uint32_t seat = 0; seat < kFirstDpdkSeat; ++seat) {
    for (uint32_t hub = 0; hub < std::min(seat, kHubs); ++hub) {
      linker.add(Kind::Requests, hub, seat, 16s);
    }
    constexpr std::array kRegionSizes{64 * kKiB, 192 * kKiB, 512 * kKiB};
    linker.add(Kind::Regions, seat, (seat + 5) % kFirstDpdkSeat, 600ms,
               kRegionSizes[seat % kRegionSizes.size()]);
    if (seat < kHubs) continue;
    const auto ahead = [&](uint32_t steps) {
      return kHubs + (seat - kHubs + steps) % (kFirstDpdkSeat - kHubs);
    };
    linker.add(Kind::Requests, seat, ahead(1), 4s, seat % 5 == 0 ? 2048 * kKiB : 40 * kKiB);
    linker.add(Kind::Requests, seat, ahead(18), 4s, seat % 9 == 0 ? 1024 * kKiB : 40 * kKiB)
        .is_one_sided = true;
  }
  for (const uint32_t owner : {0, 1, 10, 11}) {
    for (uint32_t byte = 0; byte < 6; ++byte) {
      Link& link = linker.add(Kind::Atomics, owner, 12 + owner % 4 * 9 + byte, 2s);
      link.byte = byte;
      link.meeting_phase = owner % 4 * 500ms;
    }
  }
}

/// One lcore, which may run wherever we may.
std::string unpinned_lcore() {
  cpu_set_t allowed;
  sched_getaffinity(0, sizeof allowed, &allowed);
  std::string cpus;
  for (int cpu = 0; cpu < CPU_SETSIZE; ++cpu) {
    if (CPU_ISSET(cpu, &allowed)) cpus += (cpus.empty() ? "" : ",") + std::to_string(cpu);
  }
  return "--lcores=0@(" + cpus + ")";
}

}  // namespace

bool is_survivor(uint32_t seat) {
  return seat < kHubs || seat == kFirstDpdkSeat || seat == kFirstSiteSeat;
}

bool has_launcher(uint32_t seat) { return is_dpdk(seat) || seat % (is_in_site(seat) ? 2 : 7) == 0; }

void add_links(Board& board) {
  Linker linker(board);
  link_fabric(linker);
  for (uint32_t seat = kFirstDpdkSeat; seat < kFirstSiteSeat; ++seat) {
    for (uint32_t other = kFirstDpdkSeat; other < seat; ++other) {
      linker.add(Kind::Frames, other, seat, 500ms);
    }
  }
  for (uint32_t seat = kFirstSiteSeat; seat < kSeats; ++seat) {
    linker.add(Kind::Requests, seat, seat_in(site_of(seat) + 1, seat), 2s);
    linker.add(Kind::Regions, seat, seat_in(site_of(seat) + 1, seat + 1), 2s, 64 * kKiB);
  }
}

std::string site_address(uint32_t site, uint32_t wipes) {
  return "127." + std::to_string(1 + site) + "." + std::to_string(wipes / 250 % 250) + "." +
         std::to_string(1 + wipes % 250);
}

Command command_for(uint32_t seat, uint32_t wipes, uint32_t seed) {
  Command command{.words = {built("tests/e2e/soak/soak_verbs")},
                  .variables = {{"HCASIM_TEST_SEAT", std::to_string(seat)},
                                {"HCASIM_FABRIC", "soak"},
                                {"HCASIM_STRICT", "1"},
                                {"HCASIM_STOP", "1"},
                                {"HCASIM_SILENCE", kExpectedReports}}};
  auto& variables = command.variables;
  if (is_dpdk(seat)) {
    constexpr std::array kProfiles{"connectx6:eth", "connectx5:eth", "connectx7:eth",
                                   "connectx3:eth"};
    command.words = {built("tests/e2e/soak/soak_dpdk"),
                     unpinned_lcore(),
                     "--no-huge",
                     "-m",
                     "64",
                     "--no-shconf",
                     "--no-telemetry",
                     "--log-level=*:error",
                     "-a",
                     "ca51:c0:00.0"};
    variables["HCASIM_DEVICES"] = kProfiles.at(seat - kFirstDpdkSeat);
    variables["HCASIM_HOST"] = "dpdk" + std::to_string(seat);
    variables["RUNTIME_DIRECTORY"] = built("tests/e2e/soak");
    // Those to a dead peer are lost. Every other loss shows in the frames' numbers.
    variables["HCASIM_SILENCE"] = "packet-dropped,frame-unmatched";
  } else if (is_in_site(seat)) {
    variables["HCASIM_DEVICES"] = site_of(seat) == 1 ? "connectx3:eth" : "connectx6:eth";
    variables["HCASIM_UDP"] = variables["HCASIM_FABRIC"] = site_address(site_of(seat), wipes);
  } else {
    variables["HCASIM_DEVICES"] = seat % 2 == 0 ? "connectx6" : "connectx3";
    variables["HCASIM_HOST"] = "node" + std::to_string(seat % 3);
  }

  // Most have neither, so that many links have the timing of a plain run at both ends.
  if (seat % 11 == 2) variables["HCASIM_CHAOS"] = std::to_string(seed + seat);
  if (seat % 11 == 3 && !is_dpdk(seat)) variables["HCASIM_FAULTS"] = "drop:rate=0.02%";
  if (seat % 11 == 8) variables["HCASIM_FAULTS"] = "delay:time=1ms,rate=1%";
  if (seat % 11 == 9) variables["HCASIM_FAULTS"] = "rnr:rate=1%";
  if (has_launcher(seat)) command.words = joined({built("bin/hcasim"), "run", "--"}, command.words);
  return command;
}

}  // namespace hcasim::test::soak
