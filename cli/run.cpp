#include "cli/run.hpp"

#include <sys/wait.h>

#include <cstdlib>

#include "abi/adapters.hpp"
#include "abi/capture_file.hpp"
#include "abi/trace_file.hpp"
#include "cli/child.hpp"
#include "cli/exit_status.hpp"
#include "cli/preload.hpp"
#include "cli/program.hpp"
#include "cli/strict.hpp"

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
/// addresses stay the same between its children, and what they leave behind is removed.
Result<std::unique_ptr<sim::SharedFabric>> prepare(const RunRequest& request) {
  HCASIM_CHECK(export_options(request));
  HCASIM_TRY(config, abi::Config::from_environment());
  if (config.private_fabric) config.fabric = abi::new_private_fabric_name();
  if (config.fabric.empty()) config.fabric = abi::kDefaultFabric;
  setenv(abi::kFabricVariable, config.fabric.c_str(), 1);
  unsetenv(abi::kPrivateVariable);

  HCASIM_TRY(fabric, sim::SharedFabric::join(config.fabric));
  HCASIM_CHECK(abi::attach_adapters(config, *fabric));
  HCASIM_CHECK(export_preload(fabric->directory()));
  return std::move(fabric);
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

}  // namespace

int run(const RunRequest& request) {
  auto fabric = prepare(request);
  if (!fabric) return fail(kLauncherFailed, fabric.error().why);
  if (const Status served = check_can_be_served(request.command.front()); !served) {
    return fail(kCannotRun, served.error().why);
  }

  const Result<StrictRun> strict = StrictRun::begin((*fabric)->directory());
  if (!strict) return fail(kLauncherFailed, strict.error().why);
  const auto trace = begin_trace(request);
  if (!trace) return fail(kLauncherFailed, trace.error().why);
  if (const Status begun = begin_capture(); !begun) return fail(kLauncherFailed, begun.error().why);

  const Result<int> status = run_child(request.command);
  if (const std::optional<abi::TraceFile>& file = *trace) file->mend();
  const bool broke_rules = strict->finish();
  fabric->reset();
  if (!status) return fail(kLauncherFailed, status.error().why);
  if (WIFSIGNALED(*status)) die_by(WTERMSIG(*status));
  return WEXITSTATUS(*status) == 0 && broke_rules ? abi::kRuleBroken : WEXITSTATUS(*status);
}

}  // namespace hcasim::cli
