#include "abi/strict_log.hpp"

#include <fcntl.h>

#include <cstdlib>
#include <fstream>
#include <set>

#include "sim/base/descriptor.hpp"

namespace hcasim::abi {

std::string strict_log_path() {
  const char* const path = std::getenv(kStrictLogVariable);
  return path != nullptr ? path : "";
}

bool append_to_strict_log(const std::string& path, std::string_view rule) {
  const Descriptor log(open(path.c_str(), O_WRONLY | O_APPEND | O_CLOEXEC));
  const std::string line = std::string(rule) + '\n';
  return log && write(log.get(), line.data(), line.size()) == static_cast<ssize_t>(line.size());
}

std::vector<std::string> read_strict_log(const std::string& path) {
  std::set<std::string> rules;
  std::ifstream log(path);
  for (std::string rule; log >> rule;) rules.insert(rule);
  return {rules.begin(), rules.end()};
}

}  // namespace hcasim::abi
