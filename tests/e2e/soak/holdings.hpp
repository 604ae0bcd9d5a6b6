#pragma once

// What the soak's processes hold while it runs, and what they leave. It has /dev/shm and its
// network namespace to itself, so all that is there is theirs.

#include "tests/e2e/soak/crowd.hpp"

namespace hcasim::test::soak {

using Complaints = std::vector<std::string>;

class Holdings {
 public:
  /// To be called at even intervals.
  void measure(const Board& board, const Crowd& crowd);
  /// Prints the sums, and complains of each holder that has more in the last quarter of the run
  /// than in the second. The first is for growing into the work.
  void judge(Complaints& complaints) const;

 private:
  struct Series {
    /// What it may grow by, beside a tenth.
    uint64_t slack = 0;
    std::vector<uint64_t> values;

    uint64_t median_of_quarter(size_t quarter) const;
  };

  void note(const std::string& what, const std::string& holder, uint64_t value, uint64_t slack);
  void measure_process(const std::string& holder, pid_t process, uint64_t spare_descriptors = 0);

  /// By what is held, and by whom.
  std::map<std::string, std::map<std::string, Series>> series_;
};

/// After the last member has exited.
Complaints find_leftovers();

}  // namespace hcasim::test::soak
