#include "cli/launcher_logs.hpp"

#include <unistd.h>

#include <charconv>

#include "sim/base/text.hpp"
#include "sim/fabric/files.hpp"

namespace hcasim::cli {
namespace {

constexpr std::string_view kLogStem = "launcher.";

}  // namespace

std::string log_prefix(const sim::SharedFabric& fabric) {
  return text("{}/{}{}.", fabric.directory().native(), kLogStem,
              static_cast<uint32_t>(fabric.self()));
}

void remove_logs_of_killed_launchers(sim::SharedFabric& fabric) {
  const auto names = sim::fabric::list_directory(fabric.directory());
  if (!names) return;
  for (const std::string& name : *names) {
    if (!name.starts_with(kLogStem)) continue;
    uint32_t owner = 0;
    std::from_chars(name.data() + kLogStem.size(), name.data() + name.size(), owner);
    if (!fabric.is_alive(sim::MemberId{owner})) unlink((fabric.directory() / name).c_str());
  }
}

}  // namespace hcasim::cli
