#include "abi/runtime/tracing.hpp"

#include <unistd.h>

#include <cerrno>

#include "abi/libc/process.hpp"
#include "abi/user_text.hpp"

namespace hcasim::abi {
namespace {

sim::TraceEvent introduction(const std::string& host, Nanos time) {
  const std::string_view program = program_invocation_short_name;
  sim::TraceEvent event{.name = "process",
                        .summary = text("{} on {}", in_quotes(program), host),
                        .role = sim::TraceEvent::Role::NamesProcess,
                        .label = text("{} on {}", program, host),
                        .time = time};
  event.fields.add("program", program).add("host", host);
  return event;
}

/// Before the program can change its directory or start a child, and while setenv is safe. A bad
/// value stays, to be reported if a device is used.
[[gnu::constructor]] void begin_trace_at_load() {
  const OwnWork own_work;
  Config config;
  if (!setting_of(kTraceVariable).apply_variable(config) || config.trace.empty()) return;
  if (!setting_of(kTraceFormatVariable).apply_variable(config)) return;
  if (const auto file = TraceFile::begin_for_command(config); !file) {
    print_error(file.error().why);
    unsetenv(kTraceVariable);
  }
}

[[gnu::constructor]] void begin_capture_at_load() {
  const OwnWork own_work;
  Config config;
  if (!setting_of(kCaptureVariable).apply_variable(config) || config.capture.empty()) return;
  if (const Status begun = CaptureFile::begin_for_command(config.capture); !begun) {
    print_error(begun.error().why);
    unsetenv(kCaptureVariable);
  }
}

std::optional<CaptureFile> begin_capture(const Config& config) {
  if (config.capture.empty()) return std::nullopt;
  const OwnWork own_work;
  const Result<CaptureFile> file = CaptureFile::begin(config.capture);
  if (file) return *file;
  print_error(file.error().why);
  return std::nullopt;
}

}  // namespace

Tracing::Tracing(const Config& config)
    : capture_(begin_capture(config)),
      host_(config.host),
      pid_(getpid()),
      threaded_([this](sim::TraceEvent& event) {
        if (!std::exchange(introduced_, true)) {
          sim::TraceEvent first = introduction(host_, event.time);
          write(first, pid_);
        }
        write(event, pid_);
      }),
      manual_([this](sim::TraceEvent& event) { write(event, 0); }) {
  if (config.trace.empty()) return;
  const OwnWork own_work;
  if (auto file = TraceFile::begin(config)) {
    file_ = std::move(*file);
  } else {
    print_error(file.error().why);
  }
}

void Tracing::attach(sim::Engine& engine, bool is_manual) {
  if (capture_) {
    const Nanos epoch = is_manual ? Nanos{} : engine.time.epoch();
    engine.capture = std::make_unique<sim::Capture>(
        engine, capture_->id(), epoch,
        [this](std::string_view records) { write_records(records); });
  }
  if (!file_) return;
  engine.observer = is_manual ? &manual_ : &threaded_;
  if (!is_manual) return;
  sim::TraceEvent first = introduction(host_, engine.time.now());
  write(first, 0);
}

void Tracing::write_records(std::string_view records) {
  if (!capture_ || capture_failed_) return;
  const OwnWork own_work;
  const Status written = capture_->append(records);
  if (!written && !capture_failed_.exchange(true)) {
    print_error(text("{}; this process's packets are no longer captured", written.error().why));
  }
}

void Tracing::write(sim::TraceEvent& event, int pid) {
  if (!file_ || failed_) return;
  const OwnWork own_work;
  event.pid = pid;
  const Status written = file_->append(sim::format_event(event, file_->format()));
  if (!written && !failed_.exchange(true)) {
    print_error(text("{}; this process is no longer traced", written.error().why));
  }
}

}  // namespace hcasim::abi
