#pragma once

#include <cstddef>
#include <functional>
#include <string>
#include <string_view>
#include <vector>

#include <benchmark/benchmark.h>

namespace hcasim::bench {

/// A benchmark whose result is the time of one operation, unless it says otherwise. It throws if
/// the operation fails.
struct Measure {
  std::string name;
  std::function<void(benchmark::State&)> run;
  /// It sets its own result, in a single iteration.
  bool sets_result = false;
  /// Fewer than usual, for one that takes seconds.
  int repetitions = 0;
};

/// A measure that sets its own result.
Measure figure_of(const std::string& name, int repetitions, const std::function<double()>& take);

// In measures.cpp: within this process.

enum class Writer { Mlx5, Mlx4, Bare };

/// What else the device holds meanwhile: one of these kinds.
struct Crowd {
  /// Connected, and in the writer's context.
  size_t idle_qps = 0;
  /// Likewise, each with a SEND that finds no receive.
  size_t waiting_qps = 0;
  /// Each with a connected QP and a CQ.
  size_t contexts = 0;
};

/// Hand-built WRITEs, `batch` to a doorbell. The last is signaled and awaited before the next
/// batch.
Measure writes(Writer writer, size_t bytes, int batch);
/// The time for one such WRITE of 8 bytes beside the crowd, over that without. Each repetition
/// takes both.
Measure slowing_by_crowd(Writer writer, const Crowd& crowd);

/// A store that a spinning thread sees, and its answer seen, on separate cache lines.
Measure thread_round_trip();

Measure memory_copy(size_t bytes);

/// In udp.cpp. The time in which `bytes` arrive, at a thread that does nothing but read datagrams
/// as long as RoCE's from one that does nothing but send them. Both take batches.
Measure plain_udp_stream(size_t bytes);

// In scale.cpp: many objects.

/// The time to create and connect `count` QPs, or to register that many regions.
Measure connecting_qps(std::string_view device, size_t count);
Measure registering_regions(std::string_view device, size_t count);
/// The time to create and arm one more CQ, in a context that has `count` armed ones.
Measure arming_cqs(std::string_view device, size_t count);
/// Bytes of the simulator's own memory for each of `count` connected QPs.
Measure memory_per_qp(std::string_view device, size_t count);
/// This process's share of a core, while it sleeps with connected QPs or spins with none.
Measure idle_load(std::string_view device, size_t qps);
Measure spinning_load();
Measure allowance(const std::string& name, double amount);

// In tools.cpp and dpdk.cpp: other programs.

/// The median one-way latency of a perftest tool between two `hcasim run` commands.
Measure perftest_latency(const std::string& tool, const std::string& profile, size_t bytes);
/// The time for each message of ib_write_bw.
Measure perftest_stream(const std::string& profile, size_t bytes);
/// The same two between two fabrics, over UDP on loopback.
Measure udp_latency(const std::string& tool, size_t bytes);
Measure udp_stream(size_t bytes);
/// The same two for UCX's tagged messages. The transport is "sm" or "tcp".
Measure ucx_latency(const std::string& transport, size_t bytes);
Measure ucx_stream(const std::string& transport, size_t bytes);

/// The time for a hand-built WRITE by default, at a steady pace, over that with the free checks. A
/// shared machine changes its speed by more than that, so each repetition takes both.
Measure slowing_by_checks(const std::string& family, int batch);
/// How much longer the first doorbells of a process take by default than with only the free checks.
Measure cost_of_first_checks(const std::string& family, int qps);

/// The time for an exchange of SENDs between two processes whose threads block all signals, over
/// that when they block none. `way` is one of timed_ping_pong's, or "exec". Each repetition takes
/// both.
Measure slowing_by_blocked_signals(const std::string& device, const std::string& way);

/// The time to get and release `bytes` by malloc, or with 0 a page by mmap, beside 1,000 regions,
/// over that without hcasim. Each repetition takes both.
Measure slowing_of_memory_calls(size_t bytes, bool has_second_thread);

/// The time for each 64-byte frame that testpmd forwards between two ports that are joined to each
/// other: simulated ones, or those of DPDK's shared-memory driver.
Measure forwarding_on(const std::string& profile);
Measure forwarding_on_memif();

/// `env`, `env LD_PRELOAD=libhcasim.so` or `hcasim run`.
enum class Starter { Env, Preload, Launcher };

/// From the command's start to its end.
Measure command_time(const std::vector<std::string>& command, Starter starter);

}  // namespace hcasim::bench
