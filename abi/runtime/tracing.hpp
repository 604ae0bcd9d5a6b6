#pragma once

#include <atomic>
#include <optional>

#include "abi/capture_file.hpp"
#include "abi/trace_file.hpp"
#include "sim/engine.hpp"
#include "sim/observe/tracer.hpp"

namespace hcasim::abi {

/// This process's part of the trace and of the capture, if they were asked for.
class Tracing {
 public:
  explicit Tracing(const Config& config);

  /// Has `engine` traced. In manual mode the process id is left out, so that a replay is the same.
  void attach(sim::Engine& engine, bool is_manual);

 private:
  void write(sim::TraceEvent& event, int pid);
  void write_records(std::string_view records);

  std::optional<TraceFile> file_;
  std::optional<CaptureFile> capture_;
  std::atomic<bool> capture_failed_{false};
  std::string host_;
  int pid_;
  std::atomic<bool> failed_{false};
  /// The threaded engine is introduced by its first event, since a test may never use it.
  bool introduced_ = false;
  sim::Tracer threaded_;
  sim::Tracer manual_;
};

}  // namespace hcasim::abi
