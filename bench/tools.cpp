#include <fcntl.h>
#include <spawn.h>
#include <sys/wait.h>

#include <cmath>
#include <sstream>

#include <fmt/core.h>

#include "bench/measures.hpp"
#include "tests/e2e/tools/server_client.hpp"
#include "tests/process/temp_dir.hpp"

namespace hcasim::bench {
namespace {

constexpr int kToolRepetitions = 7;
/// It takes many to tell 3% from noise.
constexpr int kCommandRepetitions = 61;
constexpr size_t kExchanges = 30000;
// Columns of perftest's tables.
constexpr size_t kTypicalMicroseconds = 4;
constexpr size_t kMeanMibPerSecond = 3;

/// Enough that a start with every doorbell checked does not count for much.
size_t messages_for(size_t bytes) { return bytes < 4096 ? 1'000'000 : 10'000; }

/// One column of the single row of figures that the client prints.
double column_of(size_t column, const test::Exchange& exchange) {
  const auto rows = test::numeric_rows(exchange.client.out);
  if (!exchange.succeeded() || rows.size() != 1 || rows[0].size() <= column ||
      !std::isnormal(rows[0][column])) {
    std::ostringstream message;
    message << "a tool gave no figure" << exchange;
    throw std::runtime_error(message.str());
  }
  return rows[0][column];
}

/// Each side has its own options for the launcher.
double from_perftest(size_t column, const std::string& tool, const test::Arguments& server,
                     const test::Arguments& client, size_t bytes, size_t count) {
  const auto launched = [&](const test::Arguments& options) {
    return test::joined(test::joined({HCASIM_LAUNCHER, "run"}, options),
                        {"--", tool, "-F", "--source_ip", "127.0.0.1", "-s", std::to_string(bytes),
                         "-n", std::to_string(count)});
  };
  return column_of(column, test::run_server_and_client(launched(server), launched(client)));
}

double from_perftest(size_t column, const std::string& tool, const std::string& profile,
                     size_t bytes, size_t count) {
  const test::TempDir fabric;
  const test::Arguments options{"--fabric", fabric.name(), "--device", profile};
  return from_perftest(column, tool, options, options, bytes, count);
}

double from_perftest_over_udp(size_t column, const std::string& tool, size_t bytes, size_t count) {
  const auto at = [](const char* address) {
    return test::Arguments{"--private", "--device", "connectx6:eth", "--udp", address};
  };
  return from_perftest(column, tool, at("127.0.0.2"), at("127.0.0.3"), bytes, count);
}

double from_ucx(size_t column, const char* test, const std::string& transport, size_t bytes,
                size_t count) {
  const test::Arguments command{
      "ucx_perftest",        "-t", test, "-f", "-s", std::to_string(bytes), "-n",
      std::to_string(count), "-w", "500"};
  const test::Environment environment{{"UCX_TLS", transport},
                                      {"UCX_NET_DEVICES", transport == "tcp" ? "lo" : "all"}};
  return column_of(column, test::run_server_and_client(command, command, environment));
}

Measure timed_by_tool(const std::string& name, const std::function<double()>& seconds) {
  return figure_of(name, kToolRepetitions, seconds);
}

double figure_from(const test::Arguments& command, const test::Environment& environment = {}) {
  const test::Outcome outcome = test::run(command, environment);
  if (!outcome.succeeded()) throw std::runtime_error(outcome.err);
  return std::stod(outcome.out);
}

double from_timed_writes(const std::string& family, const char* what, int count,
                         const std::string& checks) {
  return figure_from({HCASIM_TIMED_WRITES, family, what, std::to_string(count)},
                     {{"HCASIM_CHECKS", checks}});
}

/// Returns the status as waitpid gives it.
int run_quietly(test::Arguments command) {
  std::vector<char*> words;
  for (std::string& word : command) words.push_back(word.data());
  words.push_back(nullptr);
  posix_spawn_file_actions_t actions;
  posix_spawn_file_actions_init(&actions);
  for (const int stream : {STDOUT_FILENO, STDERR_FILENO}) {
    posix_spawn_file_actions_addopen(&actions, stream, "/dev/null", O_WRONLY, 0);
  }
  pid_t child = 0;
  int status = -1;
  if (posix_spawnp(&child, words[0], &actions, nullptr, words.data(), environ) == 0)
    waitpid(child, &status, 0);
  posix_spawn_file_actions_destroy(&actions);
  return status;
}

/// Its name in the results, and what goes before the command.
std::pair<std::string, test::Arguments> words_of(Starter starter) {
  if (starter == Starter::Env) return {"env", {"env"}};
  if (starter == Starter::Preload) return {"preload", {"env", "LD_PRELOAD=" HCASIM_LIBRARY}};
  // The device is the default one, in place of the six that this process has.
  return {"hcasim_run", {HCASIM_LAUNCHER, "run", "--private", "--device", "connectx6", "--"}};
}

}  // namespace

Measure perftest_latency(const std::string& tool, const std::string& profile, size_t bytes) {
  return timed_by_tool(fmt::format("{}/{}_{}B", profile, tool, bytes), [=] {
    return 1e-6 * from_perftest(kTypicalMicroseconds, tool, profile, bytes, kExchanges);
  });
}

Measure perftest_stream(const std::string& profile, size_t bytes) {
  return timed_by_tool(fmt::format("{}/ib_write_bw_{}B", profile, bytes), [=] {
    return double(bytes) / (1 << 20) /
           from_perftest(kMeanMibPerSecond, "ib_write_bw", profile, bytes, messages_for(bytes));
  });
}

Measure udp_latency(const std::string& tool, size_t bytes) {
  return timed_by_tool(fmt::format("udp/{}_{}B", tool, bytes), [=] {
    return 1e-6 * from_perftest_over_udp(kTypicalMicroseconds, tool, bytes, kExchanges);
  });
}

Measure udp_stream(size_t bytes) {
  constexpr size_t kMessages = 2000;
  return timed_by_tool(fmt::format("udp/ib_write_bw_{}B", bytes), [=] {
    return double(bytes) / (1 << 20) /
           from_perftest_over_udp(kMeanMibPerSecond, "ib_write_bw", bytes, kMessages);
  });
}

Measure ucx_latency(const std::string& transport, size_t bytes) {
  constexpr size_t kMedianMicroseconds = 1;
  return timed_by_tool(fmt::format("ucx_{}/tag_lat_{}B", transport, bytes), [=] {
    return 1e-6 * from_ucx(kMedianMicroseconds, "tag_lat", transport, bytes, kExchanges);
  });
}

Measure ucx_stream(const std::string& transport, size_t bytes) {
  constexpr size_t kMessagesPerSecond = 7;
  return timed_by_tool(fmt::format("ucx_{}/tag_bw_{}B", transport, bytes), [=] {
    return 1 / from_ucx(kMessagesPerSecond, "tag_bw", transport, bytes, messages_for(bytes));
  });
}

Measure slowing_by_checks(const std::string& family, int batch) {
  return figure_of(fmt::format("{}/checks_steadily/batch_{}", family, batch), 15, [=] {
    return from_timed_writes(family, "steady", batch, "sample") /
           from_timed_writes(family, "steady", batch, "free");
  });
}

Measure cost_of_first_checks(const std::string& family, int qps) {
  return timed_by_tool(fmt::format("{}/checks_at_first/qps_{}", family, qps), [=] {
    return from_timed_writes(family, "start", qps, "sample") -
           from_timed_writes(family, "start", qps, "free");
  });
}

Measure slowing_by_blocked_signals(const std::string& device, const std::string& way) {
  const auto timed = [=](const std::string& how) {
    const test::Arguments launcher{HCASIM_LAUNCHER, "run", "--private", "--"};
    const test::Arguments command =
        how == "exec"
            ? test::Arguments{"env", "--block-signal", HCASIM_TIMED_PING_PONG, device, "none"}
            : test::Arguments{HCASIM_TIMED_PING_PONG, device, how};
    return figure_from(test::joined(launcher, command));
  };
  return figure_of(fmt::format("{}/blocked_signals/{}", device, way), 5,
                   [=] { return timed(way) / timed("none"); });
}

Measure slowing_of_memory_calls(size_t bytes, bool has_second_thread) {
  test::Arguments command{HCASIM_TIMED_MEMORY, std::to_string(bytes)};
  if (has_second_thread) command.push_back("threaded");
  return figure_of(
      fmt::format("memory_calls/{}/threads_{}", bytes, 1 + has_second_thread), 15, [=] {
        return figure_from(test::joined({HCASIM_LAUNCHER, "run", "--private"}, command)) /
               figure_from(command);
      });
}

Measure command_time(const std::vector<std::string>& command, Starter starter) {
  const auto [name, prefix] = words_of(starter);
  const test::Arguments words = test::joined(prefix, command);
  // With no adapter, ibv_devinfo ends with an error.
  const bool may_fail = starter == Starter::Env;
  return figure_of(fmt::format("{}/{}", name, command[0]), kCommandRepetitions, [=] {
    const auto start = std::chrono::steady_clock::now();
    const int status = run_quietly(words);
    if (!WIFEXITED(status) || WEXITSTATUS(status) == 127 || (status != 0 && !may_fail)) {
      throw std::runtime_error(command[0] + " failed");
    }
    return std::chrono::duration<double>(std::chrono::steady_clock::now() - start).count();
  });
}

}  // namespace hcasim::bench
