// Measures the simulator against references in one run. docs/performance.md gives the method.

#include <cstdlib>
#include <iostream>
#include <set>

#include "bench/table.hpp"

namespace hcasim::bench {
namespace {

constexpr size_t kMiB = 1 << 20;
constexpr Unit kMicroseconds{"us", 1e6, false};
constexpr Unit kMillionsPerSecond{"M/s", 1e-6, true};
constexpr Unit kGigabytesPerSecondOfMiB{"GB/s", kMiB * 1e-9, true};

std::vector<Row> all_rows() {
  struct Family {
    std::string name;
    Writer writer;
    std::string profile;
  };
  std::vector<Row> rows;
  for (const auto& [name, writer, profile] :
       {Family{"mlx5", Writer::Mlx5, "connectx6"}, Family{"mlx4", Writer::Mlx4, "connectx3"}}) {
    rows.push_back({name + " doorbell to CQE, 8 B", kMicroseconds, writes(writer, 8, 1),
                    "two-thread round trip", thread_round_trip(), 3});
    rows.push_back({name + " WQE rate, 8 B", kMillionsPerSecond, writes(writer, 8, 64),
                    "bare two-thread ring", writes(Writer::Bare, 8, 64), std::nullopt});
    rows.push_back({name + " WRITE, 1 MiB", kGigabytesPerSecondOfMiB, writes(writer, kMiB, 1),
                    "memcpy", memory_copy(kMiB), 0.7});
    rows.push_back({name + " ib_send_lat, 8 B", kMicroseconds, send_latency(profile, 8),
                    "UCX over loopback TCP", ucx_tcp_latency(8), 1});
  }
  return rows;
}

// NOLINTBEGIN(clang-analyzer-cplusplus.NewDeleteLeaks): the library owns what it registers.
/// Rows that share a reference share its samples too.
void register_measures(const std::vector<Row>& rows) {
  std::set<std::string> registered;
  for (const Row& row : rows) {
    for (const Measure& measure : {row.subject, row.reference}) {
      if (!registered.insert(measure.name).second) continue;
      auto* entry = benchmark::RegisterBenchmark(measure.name.c_str(), measure.run);
      if (measure.timed_by_tool) {
        entry->UseManualTime()->Iterations(1);
      } else {
        entry->UseRealTime()->MinTime(0.1);
      }
    }
  }
}
// NOLINTEND(clang-analyzer-cplusplus.NewDeleteLeaks)

/// Keeps each repetition's time for the table, and shows only medians as they come.
class Collector : public benchmark::ConsoleReporter {
 public:
  Collector() : ConsoleReporter(OO_None) {}

  void ReportRuns(const std::vector<Run>& runs) override {
    for (const Run& run : runs) {
      if (run.run_type == Run::RT_Iteration) {
        Series& series = samples_[run.run_name.function_name];
        series.seconds_per_operation.push_back(run.real_accumulated_time / double(run.iterations));
        if (run.cpu_accumulated_time < 0.9 * run.real_accumulated_time) ++series.preempted;
      } else if (run.aggregate_name == "median") {
        ConsoleReporter::ReportRuns({run});
      }
    }
  }

  const Samples& samples() const { return samples_; }

 private:
  Samples samples_;
};

int run(std::vector<char*> arguments) {
  // Defaults go first, so that the command line overrides them.
  std::string repetitions = "--benchmark_repetitions=15";
  std::string interleaving = "--benchmark_enable_random_interleaving=true";
  arguments.insert(arguments.begin() + 1, {repetitions.data(), interleaving.data()});
  int count = int(arguments.size());
  benchmark::Initialize(&count, arguments.data());
  if (benchmark::ReportUnrecognizedArguments(count, arguments.data())) return EXIT_FAILURE;

  const std::vector<Row> rows = all_rows();
  register_measures(rows);
  Collector collector;
  benchmark::RunSpecifiedBenchmarks(&collector);
  benchmark::Shutdown();
  return print_table(rows, collector.samples()) ? EXIT_SUCCESS : EXIT_FAILURE;
}

}  // namespace
}  // namespace hcasim::bench

int main(int argc, char** argv) try {
  return hcasim::bench::run({argv, argv + argc});
} catch (const std::exception& error) {
  std::cerr << "hcasim_bench: " << error.what() << '\n';
  return EXIT_FAILURE;
}
