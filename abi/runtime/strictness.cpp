#include "abi/runtime/strictness.hpp"

#include <unistd.h>

#include <cstdio>
#include <cstdlib>

#include "abi/strict_log.hpp"

namespace hcasim::abi {
namespace {

int exit_status = 0;

}  // namespace

Strictness::Strictness(const Config& config) : is_strict_(config.strict), log_(strict_log_path()) {
  if (is_strict_) on_exit([](int status, void*) { exit_status = status; }, nullptr);
}

void Strictness::note(sim::Rule rule) {
  const sim::RuleInfo& broken = sim::info(rule);
  if (broken.severity != sim::Severity::Error && broken.severity != sim::Severity::Warning) return;
  if (log_.empty() || !append_to_strict_log(log_, broken.id)) broken_ = true;
}

void Strictness::enforce_at_exit() const {
  if (!is_strict_ || !broken_ || (exit_status & 0xff) != 0) return;
  print_error("a rule was broken, and HCASIM_STRICT is set");
  std::fflush(nullptr);
  _exit(kRuleBroken);
}

}  // namespace hcasim::abi
