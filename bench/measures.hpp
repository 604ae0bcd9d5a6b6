#pragma once

#include <cstddef>
#include <functional>
#include <string>

#include <benchmark/benchmark.h>

namespace hcasim::bench {

/// A benchmark whose result is the time of one operation. It throws if the operation fails.
struct Measure {
  std::string name;
  std::function<void(benchmark::State&)> run;
  /// Another program does the timing, in a single iteration.
  bool timed_by_tool = false;
};

enum class Writer { Mlx5, Mlx4, Bare };

/// Hand-built WRITEs, `batch` to a doorbell. The last is signaled and awaited before the next
/// batch.
Measure writes(Writer writer, size_t bytes, int batch);

/// A store that a spinning thread sees, and its answer seen, on separate cache lines.
Measure thread_round_trip();

Measure memory_copy(size_t bytes);

/// The median one-way latency of ib_send_lat between two `hcasim run` commands.
Measure send_latency(const std::string& profile, size_t bytes);

/// The median one-way latency of UCX's tagged messages over loopback TCP.
Measure ucx_tcp_latency(size_t bytes);

}  // namespace hcasim::bench
