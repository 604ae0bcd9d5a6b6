#include "cli/strict.hpp"

#include <fcntl.h>

#include <cstdlib>
#include <cstring>

#include "abi/config.hpp"
#include "abi/user_text.hpp"
#include "sim/base/descriptor.hpp"

namespace hcasim::cli {

Result<StrictRun> StrictRun::begin(const std::filesystem::path& directory) {
  HCASIM_TRY(config, abi::Config::from_environment());
  StrictRun run;
  if (!config.strict) return run;

  run.outer_log_ = abi::strict_log_path();
  run.log_ = directory / "strict-XXXXXX";
  const Descriptor log(mkostemp(run.log_.data(), O_CLOEXEC));
  // With its first page in hand, a full /dev/shm cannot lose the first note.
  if (!log || write(log.get(), "\n", 1) != 1) {
    return Error{errno,
                 text("cannot create a file in {}: {}", directory.string(), strerror(errno))};
  }
  setenv(abi::kStrictLogVariable, run.log_.c_str(), 1);
  return run;
}

bool StrictRun::finish() const {
  if (log_.empty()) return false;
  const std::vector<std::string> rules = abi::read_strict_log(log_);
  unlink(log_.c_str());
  if (rules.empty()) return false;
  print_error(text("--strict: the command broke {}", abi::join(rules, ", ")));
  for (const std::string& rule : rules) abi::append_to_strict_log(outer_log_, rule);
  return true;
}

}  // namespace hcasim::cli
