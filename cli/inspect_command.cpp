#include "cli/inspect_command.hpp"

#include <map>

#include "abi/config.hpp"
#include "abi/user_text.hpp"
#include "cli/exit_status.hpp"
#include "cli/inspect/queues.hpp"

namespace hcasim::cli {
namespace {

/// Grows only if a field changes its meaning or goes.
constexpr int kJsonVersion = 1;

struct Member {
  int pid;
  std::string program;
};

struct Survey {
  std::vector<inspect::Account> processes;
  std::map<std::string, std::vector<Member>> other_fabrics;
};

Result<std::string> fabric_of(const InspectRequest& request) {
  if (!request.operands.empty()) {
    return Error{EINVAL, text("unexpected {}; name a fabric with --fabric",
                              abi::in_quotes(request.operands.front()))};
  }
  abi::Config config;
  const abi::Setting& setting = abi::setting_of(abi::kFabricVariable);
  HCASIM_CHECK(request.fabric.empty() ? setting.apply_variable(config)
                                      : setting.apply(config, request.fabric));
  return config.fabric.empty() ? abi::kDefaultFabric : config.fabric;
}

Survey survey(const std::string& fabric) {
  Survey found;
  for (const int pid : inspect::Process::candidates()) {
    const auto process = inspect::Process::open(pid);
    if (!process) continue;
    if (const std::string its(inspect::name_in(process->header().fabric)); its == fabric) {
      found.processes.push_back(inspect::account_of(*process));
    } else {
      found.other_fabrics[its].push_back({pid, process->name()});
    }
  }
  return found;
}

std::string as_text(const std::string& fabric, const Survey& found) {
  std::string lines = text("fabric {}{}\n", fabric,
                           found.processes.empty() ? ": no live process has opened a device" : "");
  for (const inspect::Account& process : found.processes) lines += "\n" + process.text;
  if (!found.other_fabrics.empty()) lines += "\nother fabrics, for --fabric:\n";
  for (const auto& [name, members] : found.other_fabrics) {
    std::vector<std::string> names;
    for (const auto& [pid, program] : members)
      names.push_back(text("{} ({})", pid, inspect::printable(program)));
    lines += text("  {}  {}\n", inspect::printable(name), abi::join(names, ", "));
  }
  return lines;
}

std::string as_json(const std::string& fabric, const Survey& found) {
  std::vector<Json> processes;
  processes.reserve(found.processes.size());
  for (const inspect::Account& process : found.processes) processes.push_back(process.json);
  std::vector<Json> others;
  for (const auto& [name, members] : found.other_fabrics) {
    std::vector<Json> list;
    for (const auto& [pid, program] : members)
      list.push_back(Json().add("pid", pid).add("program", program));
    others.push_back(Json().add("fabric", name).add("processes", list));
  }
  Json whole;
  whole.add("version", kJsonVersion).add("fabric", fabric);
  return whole.add("processes", processes).add("other_fabrics", others).str() + '\n';
}

}  // namespace

int inspect_fabric(const InspectRequest& request) {
  const Result<std::string> fabric = fabric_of(request);
  if (!fabric) return fail(kLauncherFailed, fabric.error().why);
  if (access("/proc/self/fd", R_OK) != 0) return fail(kLauncherFailed, "inspect needs /proc");
  return print((request.json ? as_json : as_text)(*fabric, survey(*fabric)));
}

}  // namespace hcasim::cli
