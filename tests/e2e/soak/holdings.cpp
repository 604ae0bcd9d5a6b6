#include "tests/e2e/soak/holdings.hpp"

#include <unistd.h>

#include <algorithm>
#include <iomanip>
#include <iostream>
#include <sstream>

#include "tests/process/temp_dir.hpp"
#include "tests/sim/fabric/child.hpp"

namespace hcasim::test::soak {
namespace {

namespace fs = std::filesystem;

/// A gateway keeps a socket for each of so many flows.
constexpr uint64_t kGatewayFlows = 256;

uint64_t lines_in(const fs::path& path) { return std::ranges::count(read_file(path), '\n'); }

uint64_t field_of(const std::string& status, const std::string& name) {
  const size_t at = status.find(name);
  require(at != std::string::npos, "a process that is never killed has gone");
  return std::stoull(status.substr(at + name.size()));
}

/// Not the shares of counters, since a port keeps one for each place on the fabric that it has met.
uint64_t shared_files() {
  uint64_t count = 0;
  // Files come and go while we look.
  std::error_code error;
  for (fs::recursive_directory_iterator entry("/dev/shm", error), end; entry != end;
       entry.increment(error)) {
    if (entry->path().filename().native().starts_with("counters."))
      entry.disable_recursion_pending();
    ++count;
  }
  return count;
}

}  // namespace

uint64_t Holdings::Series::median_of_quarter(size_t quarter) const {
  const auto at = [&](size_t part) {
    return values.begin() + static_cast<ptrdiff_t>(values.size() * part / 4);
  };
  std::vector<uint64_t> sorted(at(quarter), at(quarter + 1));
  std::ranges::sort(sorted);
  return sorted.at(sorted.size() / 2);
}

void Holdings::note(const std::string& what, const std::string& holder, uint64_t value,
                    uint64_t slack) {
  Series& series = series_[what][holder];
  series.slack = slack;
  series.values.push_back(value);
}

void Holdings::measure_process(const std::string& holder, pid_t process,
                               uint64_t spare_descriptors) {
  const fs::path folder = "/proc/" + std::to_string(process);
  const std::string status = read_file(folder / "status");
  note("KiB resident", holder, field_of(status, "RssAnon:"), 4096);
  note("threads", holder, field_of(status, "Threads:"), 0);
  note("mappings", holder, lines_in(folder / "maps"), 16);
  note("descriptors", holder, std::ranges::distance(fs::directory_iterator(folder / "fd")),
       spare_descriptors);
}

void Holdings::measure(const Board& board, const Crowd& crowd) {
  for (uint32_t seat = 0; seat < kSeats; ++seat) {
    if (!is_survivor(seat)) continue;
    const std::string holder = "seat " + std::to_string(seat);
    measure_process(holder, board.seats[seat].pid);
    note("KiB of heap", holder, board.seats[seat].heap_kib, 512);
    if (has_launcher(seat)) measure_process("the launcher of " + holder, crowd.leader_of(seat));
  }
  measure_process("the gateway of site 0", crowd.gateway_of(0), kGatewayFlows);
  note("KiB in /dev/shm", "all", bytes_used("/dev/shm") >> 10, 2048);
  note("files in /dev/shm", "all", shared_files(), 8);
  note("processes, with gateways", "all", children().size(), 0);
}

void Holdings::judge(Complaints& complaints) const {
  std::cout << "\nWhat the survivors held, in the second quarter and in the last\n";
  for (const auto& [what, holders] : series_) {
    uint64_t early_sum = 0;
    uint64_t late_sum = 0;
    for (const auto& [holder, series] : holders) {
      const uint64_t early = series.median_of_quarter(1);
      const uint64_t late = series.median_of_quarter(3);
      early_sum += early;
      late_sum += late;
      if (late <= early + early / 10 + series.slack) continue;
      std::ostringstream complaint;
      complaint << "the " << what << " of " << holder << " grew from " << early << " to " << late;
      complaints.push_back(complaint.str());
    }
    std::cout << std::setw(14) << early_sum << std::setw(10) << late_sum << "  " << what << '\n';
  }
}

Complaints find_leftovers() {
  Complaints complaints;
  for (const pid_t child : children()) {
    complaints.push_back("a process is left: " + command_of(child));
  }
  for (const std::string kind : {"udp", "udp6", "tcp", "tcp6", "unix", "packet"}) {
    // The first line is a heading.
    if (lines_in("/proc/net/" + kind) > 1) complaints.push_back("a socket is left: " + kind);
  }
  const fs::path users_folder = "/dev/shm/hcasim-" + std::to_string(geteuid());
  for (fs::recursive_directory_iterator entry("/dev/shm"), end; entry != end; ++entry) {
    if (entry->path() == users_folder) continue;
    complaints.push_back("a file is left: " + entry->path().string());
    entry.disable_recursion_pending();
  }
  if (bytes_used("/dev/shm") != 0) complaints.emplace_back("/dev/shm is still in use");
  return complaints;
}

}  // namespace hcasim::test::soak
