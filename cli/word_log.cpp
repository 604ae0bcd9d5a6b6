#include "cli/word_log.hpp"

#include <fcntl.h>

#include <cstdlib>
#include <cstring>

#include "sim/base/descriptor.hpp"
#include "sim/base/text.hpp"

namespace hcasim::cli {

Result<WordLog> WordLog::begin(const std::string& prefix, const char* variable) {
  WordLog made;
  made.outer_log_ = abi::word_log_path(variable);
  made.log_ = prefix + "words-XXXXXX";
  const Descriptor log(mkostemp(made.log_.data(), O_CLOEXEC));
  // With its first page in hand, a full /dev/shm cannot lose the first word.
  if (!log || write(log.get(), "\n", 1) != 1) {
    return Error{errno, text("cannot create {}: {}", made.log_, strerror(errno))};
  }
  setenv(variable, made.log_.c_str(), 1);
  return made;
}

std::set<std::string> WordLog::finish() const {
  std::set<std::string> words = abi::read_word_log(log_);
  unlink(log_.c_str());
  for (const std::string& word : words) abi::append_to_word_log(outer_log_, word);
  return words;
}

}  // namespace hcasim::cli
