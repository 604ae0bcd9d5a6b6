// The swarm for HCASIM_TEST_SECONDS, with chaos and faults. What its survivors hold must not grow.

#include <sys/stat.h>
#include <unistd.h>

#include <algorithm>
#include <filesystem>
#include <fstream>

#include "tests/e2e/processes/swarm.hpp"

namespace hcasim::test {
namespace {

namespace fs = std::filesystem;
using Clock = std::chrono::steady_clock;

/// One of each family and path.
constexpr uint32_t kSurvivors = 4;

struct Holdings {
  uint64_t memory_kib = 0;
  uint64_t descriptors = 0;
  uint64_t shared_kib = 0;
};

uint64_t resident_kib(pid_t process) {
  uint64_t pages = 0;
  std::ifstream("/proc/" + std::to_string(process) + "/statm") >> pages >> pages;
  return pages * sysconf(_SC_PAGESIZE) >> 10;
}

/// Of our fabric alone. Its files come and go while we look.
uint64_t fabric_kib() {
  const std::string fabric = std::getenv("HCASIM_FABRIC");
  uint64_t blocks = 0;
  std::error_code error;
  for (fs::recursive_directory_iterator
           entry("/dev/shm/hcasim-" + std::to_string(geteuid()), error),
       end;
       entry != end; entry.increment(error)) {
    struct stat status {};
    if (entry->path().string().find(fabric) != std::string::npos &&
        lstat(entry->path().c_str(), &status) == 0) {
      blocks += status.st_blocks;
    }
  }
  return blocks / 2;
}

class Soak : public swarm::Swarm {
 protected:
  void prepare_worker(uint32_t index) const override {
    if (index % 3 == 0) setenv("HCASIM_CHAOS", std::to_string(seed_ + index).c_str(), 1);
    if (index % 5 == 0) setenv("HCASIM_FAULTS", "drop:rate=0.02%", 1);
    if (index % 5 == 1) setenv("HCASIM_FAULTS", "delay:time=1ms,rate=1%", 1);
    if (index % 5 == 2) setenv("HCASIM_FAULTS", "rnr:rate=1%", 1);
  }

  /// One retry is too few: among so many drops, some packet is lost twice.
  ConnectOptions connect_options() const override { return {.retry_count = 7}; }

  Holdings measure() const {
    Holdings sum{.shared_kib = fabric_kib()};
    for (uint32_t index = 0; index < kSurvivors; ++index) {
      sum.memory_kib += resident_kib(pid_of(index));
      sum.descriptors += std::ranges::distance(
          fs::directory_iterator("/proc/" + std::to_string(pid_of(index)) + "/fd"));
    }
    return sum;
  }
};

/// The first quarter is for growing into the work.
void expect_flat(const char* what, const std::vector<Holdings>& rounds, uint64_t Holdings::*part) {
  const auto median_of_quarter = [&](size_t quarter) {
    std::vector<uint64_t> values;
    for (size_t i = quarter * rounds.size() / 4; i < (quarter + 1) * rounds.size() / 4; ++i) {
      values.push_back(rounds[i].*part);
    }
    std::ranges::sort(values);
    return values[values.size() / 2];
  };
  const uint64_t early = median_of_quarter(1);
  const uint64_t late = median_of_quarter(3);
  std::cout << what << ": " << early << " in the second quarter, " << late << " in the last\n";
  EXPECT_GT(early, 0) << what;
  EXPECT_LE(late, early + early / 10) << what;
}

TEST_F(Soak, LosesAndLeaksNothing) {
  const Clock::time_point end =
      Clock::now() + std::chrono::seconds(setting("HCASIM_TEST_SECONDS", 600));
  std::cout << "HCASIM_TEST_SEED=" << seed_ << '\n' << std::flush;
  std::vector<Holdings> rounds;
  fill_vacancies();
  while (Clock::now() < end || rounds.size() < 4) {
    kill_some(kSurvivors);
    fill_vacancies();
    run_a_round();
    rounds.push_back(measure());
  }
  finish();
  expect_flat("KiB resident in the survivors", rounds, &Holdings::memory_kib);
  expect_flat("their descriptors", rounds, &Holdings::descriptors);
  expect_flat("KiB in /dev/shm", rounds, &Holdings::shared_kib);
}

}  // namespace
}  // namespace hcasim::test
