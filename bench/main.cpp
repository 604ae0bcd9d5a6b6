// Measures the simulator against references in one run. CONTRIBUTING.md gives the method.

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
constexpr Unit kMilliseconds{"ms", 1e3, false};
constexpr Unit kPercent{"%", 100, false};
constexpr Unit kKibibytes{"KiB", 1.0 / 1024, false};

std::vector<Row> rows_of(const std::string& family, Writer writer, const std::string& profile) {
  const std::string device = family + "_0";
  std::vector<Row> rows{
      {"doorbell to CQE, 8 B", kMicroseconds, writes(writer, 8, 1), "two-thread round trip",
       thread_round_trip(), 2},
      {"doorbell to CQE, 8 B", kMicroseconds, writes(writer, 8, 1), "bare two-thread ring",
       writes(Writer::Bare, 8, 1), std::nullopt},
      {"WQE rate, 8 B", kMillionsPerSecond, writes(writer, 8, 64), "UCX over shared memory",
       ucx_stream("sm", 8), 1.5},
      {"WQE rate, 8 B", kMillionsPerSecond, writes(writer, 8, 64), "bare two-thread ring",
       writes(Writer::Bare, 8, 64), std::nullopt},
      {"WRITE, 1 MiB", kGigabytesPerSecondOfMiB, writes(writer, kMiB, 1), "memcpy",
       memory_copy(kMiB), 0.85},
      {"ib_send_lat, 8 B", kMicroseconds, perftest_latency("ib_send_lat", profile, 8),
       "UCX over shared memory", ucx_latency("sm", 8), 2.5},
      {"ib_send_lat, 8 B", kMicroseconds, perftest_latency("ib_send_lat", profile, 8),
       "UCX over loopback TCP", ucx_latency("tcp", 8), 1},
      {"ib_write_lat, 8 B", kMicroseconds, perftest_latency("ib_write_lat", profile, 8),
       "UCX over loopback TCP", ucx_latency("tcp", 8), 1},
      {"ib_write_bw, 1 MiB", kGigabytesPerSecondOfMiB, perftest_stream(profile, kMiB),
       "UCX over shared memory", ucx_stream("sm", kMiB), 1.2},
      {"doorbell to CQE beside 10,000 QPs", kPercent,
       slowing_by_crowd(writer, {.idle_qps = 10'000}), "alone", allowance("alone", 1), 1.2},
      {"doorbell to CQE beside 1,000 idle contexts", kPercent,
       slowing_by_crowd(writer, {.contexts = 1000}), "alone", allowance("alone", 1), 1.5},
      {"doorbell to CQE beside 10,000 QPs that wait for a receive", kPercent,
       slowing_by_crowd(writer, {.waiting_qps = 10'000}), "alone", allowance("alone", 1), 3},
      {"creating and arming a CQ, at 60,000", kMicroseconds, arming_cqs(device, 60'000), "at 1,000",
       arming_cqs(device, 1000), 1.5},
      {"connecting 100,000 QPs", kMilliseconds, connecting_qps(device, 100'000), "10,000",
       connecting_qps(device, 10'000), 12},
      {"registering 100,000 regions", kMilliseconds, registering_regions(device, 100'000), "10,000",
       registering_regions(device, 10'000), 12},
      {"our memory for a QP", kKibibytes, memory_per_qp(device, 10'000), "allowance",
       allowance("qp_memory", 2048), 1},
      {"idle with 1,000 QPs", kPercent, idle_load(device, 1000), "a spinning thread",
       spinning_load(), 0.003}};
  for (const int batch : {1, 64}) {
    rows.push_back(
        {"time for a WQE with the default checks, " + std::to_string(batch) + " to a doorbell",
         kPercent, slowing_by_checks(family, batch), "the free ones", allowance("free_checks", 1),
         1.1});
  }
  for (const int qps : {1, 1000}) {
    rows.push_back({"time lost to the first checks, " + std::to_string(qps) + " QP(s)",
                    kMilliseconds, cost_of_first_checks(family, qps), "allowance",
                    allowance("first_checks", 0.2), 1});
  }
  for (Row& row : rows) row.title = family + " " + row.title;
  return rows;
}

Row row_of_command(const std::string& title, const std::vector<std::string>& command,
                   Starter starter, double target) {
  return {title,
          kMilliseconds,
          command_time(command, starter),
          "env " + command[0],
          command_time(command, Starter::Env),
          target};
}

std::vector<Row> all_rows() {
  std::vector<Row> rows = rows_of("mlx5", Writer::Mlx5, "connectx6");
  for (const Row& row : rows_of("mlx4", Writer::Mlx4, "connectx3")) rows.push_back(row);
  for (const auto& [way, how] :
       std::vector<std::pair<std::string, std::string>>{{"own", "pthread_sigmask"},
                                                        {"inherited", "the creating thread"},
                                                        {"attribute", "the thread's attributes"},
                                                        {"exec", "the program before exec"},
                                                        {"syscall", "a raw system call"}}) {
    rows.push_back({"ping-pong with all signals blocked by " + how, kPercent,
                    slowing_by_blocked_signals("mlx5_0", way), "with none",
                    allowance("open_signals", 1), 1.5});
  }
  for (const auto& [title, bytes, has_second_thread] :
       std::vector<std::tuple<std::string, size_t, bool>>{
           {"malloc and free, 64 B", 64, true},
           {"malloc and free, 5,000 B", 5000, true},
           {"malloc and free, 5,000 B, in a program with one thread", 5000, false},
           {"malloc and free, 1 MiB", kMiB, true},
           {"mmap and munmap, a page", 0, true}}) {
    rows.push_back({title, kPercent, slowing_of_memory_calls(bytes, has_second_thread),
                    "without hcasim", allowance("memory_calls", 1), 1.05});
  }
  rows.push_back({"testpmd forwarding, 64 B", kMillionsPerSecond, forwarding_on("connectx6"),
                  "net_memif", forwarding_on_memif(), 0.2});
  rows.push_back({"ib_write_bw over UDP, 1 MiB", kGigabytesPerSecondOfMiB, udp_stream(kMiB),
                  "plain UDP", plain_udp_stream(kMiB), 0.5});
  rows.push_back({"ib_send_lat over UDP, 8 B", kMicroseconds, udp_latency("ib_send_lat", 8),
                  "UCX over loopback TCP", ucx_latency("tcp", 8), 2});
  const std::vector<std::string> search{"find", "/usr/include", "/usr/share", "-size", "+1G"};
  const std::vector<std::string> build{"cc", "-O2", "-c", HCASIM_EXAMPLE, "-o", "/dev/null"};
  rows.push_back(row_of_command("hcasim run ibv_devinfo", {"ibv_devinfo"}, Starter::Launcher, 3));
  rows.push_back(row_of_command("hcasim run find", search, Starter::Launcher, 1.03));
  rows.push_back(row_of_command("find under the preload", search, Starter::Preload, 1.03));
  rows.push_back(row_of_command("cc under the preload", build, Starter::Preload, 1.03));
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
      if (measure.repetitions > 0) entry->Repetitions(measure.repetitions);
      if (measure.sets_result) {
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
  // A ConnectX-3 with its usual BAR has room for only 896 contexts.
  setenv("HCASIM_UAR_PAGES", "8192", /*overwrite=*/0);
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
