#include "cli/run.hpp"

#include <sys/wait.h>

#include <cstdlib>

#include "abi/config/adapters.hpp"
#include "abi/config/user_text.hpp"
#include "abi/logs/capture_file.hpp"
#include "abi/logs/trace_file.hpp"
#include "abi/runtime/gateway_lease.hpp"
#include "cli/child.hpp"
#include "cli/exit_status.hpp"
#include "cli/launcher_logs.hpp"
#include "cli/neighbour/tap.hpp"
#include "cli/preload.hpp"
#include "cli/program.hpp"
#include "cli/report/reported_run.hpp"
#include "cli/word_log.hpp"
#include "sim/check/situations.hpp"

namespace hcasim::cli {
namespace {

/// Moves the options into the environment, where they replace the variables and reach the command.
Status export_options(const RunRequest& request) {
  abi::Config given;
  for (const auto& [setting, value] : request.options) {
    if (const Status valid = setting->apply(given, value); !valid) {
      return Error{EINVAL, text("{}: {}", setting->option, valid.error().why)};
    }
    setenv(setting->variable, value.c_str(), 1);
  }
  if (given.fabric.empty()) return {};
  if (given.private_fabric) return Error{EINVAL, "give --fabric or --private, not both"};
  unsetenv(abi::kPrivateVariable);
  return {};
}

/// The launcher is a member for as long as the command runs. So mistakes show before it starts,
/// addresses and the gateway stay the same between its children, and what they leave behind is
/// removed.
struct Membership {
  std::unique_ptr<sim::SharedFabric> fabric;
  std::vector<sim::AdapterIdentity> adapters;
};

Result<Membership> prepare(const RunRequest& request) {
  HCASIM_CHECK(export_options(request));
  HCASIM_TRY(config, abi::Config::from_environment());
  if (config.private_fabric) config.fabric = abi::new_private_fabric_name();
  if (config.fabric.empty()) config.fabric = abi::kDefaultFabric;
  setenv(abi::kFabricVariable, config.fabric.c_str(), 1);
  unsetenv(abi::kPrivateVariable);
  // The command may change its folder.
  if (!config.suppressions_path.empty()) {
    setenv(abi::kSuppressionsVariable, config.suppressions_path.c_str(), 1);
  }

  HCASIM_TRY(fabric, sim::SharedFabric::join(config.fabric));
  HCASIM_TRY(adapters, abi::attach_adapters(config, *fabric));
  HCASIM_CHECK(export_preload(fabric->directory()));
  HCASIM_CHECK(abi::take_gateway(*fabric, config.fabric, adapters, "/proc/self/exe"));
  return Membership{std::move(fabric), std::move(adapters)};
}

Result<std::optional<abi::TraceFile>> begin_trace(const RunRequest& request) {
  HCASIM_TRY(config, abi::Config::from_environment());
  if (!config.trace.empty()) {
    HCASIM_TRY(file, abi::TraceFile::begin_for_command(config));
    return std::move(file);
  }
  if (!request.options.contains(&abi::setting_of(abi::kTraceFormatVariable))) {
    return std::optional<abi::TraceFile>();
  }
  return Error{EINVAL, "--trace-format needs --trace or --trace=FILE"};
}

Status begin_capture() {
  HCASIM_TRY(config, abi::Config::from_environment());
  return config.capture.empty() ? Status{} : abi::CaptureFile::begin_for_command(config.capture);
}

using Neighbours = std::vector<std::unique_ptr<Neighbour>>;

Result<Neighbours> make_neighbours(const RunRequest& request) {
  const bool replays = !request.replay.file.empty();
  if (!replays && request.replay.has_any()) {
    return Error{EINVAL, "the options that begin with --replay- need --replay FILE"};
  }
  Neighbours neighbours;
  if (!replays && request.tap.empty()) return neighbours;

  HCASIM_TRY(config, abi::Config::from_environment());
  if (abi::ethernet_adapters(config).empty()) {
    return Error{EINVAL, text("{} needs an Ethernet port, such as that of --device connectx6:eth",
                              replays ? "--replay" : "--tap")};
  }
  if (replays) {
    HCASIM_TRY(replay, make_replay(request.replay, config, ReplayFor::OurCommand));
    neighbours.push_back(std::move(replay));
  }
  if (!request.tap.empty()) {
    HCASIM_TRY(tap, make_tap(request.tap, config.fabric));
    neighbours.push_back(std::move(tap));
  }
  return neighbours;
}

void dismiss(Neighbours& neighbours) {
  for (const auto& neighbour : neighbours) {
    neighbour->stop();
    if (const Status outcome = neighbour->outcome(); !outcome) print_error(outcome.error().why);
  }
  neighbours.clear();
}

struct WordLogs {
  std::optional<WordLog> strict;
  std::optional<WordLog> coverage;
};

Result<WordLogs> begin_word_logs(const std::string& prefix) {
  HCASIM_TRY(config, abi::Config::from_environment());
  WordLogs logs;
  if (config.strict) {
    HCASIM_TRY(log, WordLog::begin(prefix, abi::kStrictLogVariable));
    logs.strict = log;
  }
  if (config.coverage) {
    HCASIM_TRY(log, WordLog::begin(prefix, abi::kCoverageLogVariable));
    logs.coverage = log;
  }
  return logs;
}

/// Returns whether a strict command broke any rule.
bool finish(const WordLogs& logs) {
  if (logs.coverage) print_error(sim::word_coverage(logs.coverage->finish()));
  const std::set<std::string> rules = logs.strict ? logs.strict->finish() : std::set<std::string>();
  if (rules.empty()) return false;
  print_error(
      text("--strict: the command broke {}", abi::join({rules.begin(), rules.end()}, ", ")));
  return true;
}

}  // namespace

int run(const RunRequest& request) {
  Result<Membership> membership = prepare(request);
  if (!membership) return fail(kLauncherFailed, membership.error().why);
  auto& [fabric, adapters] = *membership;
  if (const Status served = check_can_be_served(request.command.front()); !served) {
    return fail(kCannotRun, served.error().why);
  }

  // Before any file is written, since one of those may be the capture to replay.
  Result<Neighbours> neighbours = make_neighbours(request);
  if (!neighbours) return fail(kLauncherFailed, neighbours.error().why);
  remove_logs_of_killed_launchers(*fabric);
  const Result<WordLogs> logs = begin_word_logs(log_prefix(*fabric));
  if (!logs) return fail(kLauncherFailed, logs.error().why);
  const auto trace = begin_trace(request);
  if (!trace) return fail(kLauncherFailed, trace.error().why);
  if (const Status begun = begin_capture(); !begun) return fail(kLauncherFailed, begun.error().why);
  const Result<ReportedRun> reported = ReportedRun::begin(log_prefix(*fabric));
  if (!reported) return fail(kLauncherFailed, reported.error().why);

  const Result<int> status = run_child(request.command, [&] {
    for (const auto& neighbour : *neighbours) neighbour->start();
  });
  dismiss(*neighbours);
  if (const std::optional<abi::TraceFile>& file = *trace) file->mend();
  const bool broke_rules = finish(*logs);
  const Status written = reported->finish();
  if (!written) print_error(written.error().why);
  abi::give_up_gateway(*fabric, adapters);
  fabric.reset();
  if (!status) return fail(kLauncherFailed, status.error().why);
  if (WIFSIGNALED(*status)) die_by(WTERMSIG(*status));
  if (WEXITSTATUS(*status) != 0) return WEXITSTATUS(*status);
  if (broke_rules) return abi::kRuleBroken;
  return written ? 0 : kLauncherFailed;
}

}  // namespace hcasim::cli
