#include "bench/measures.hpp"

#include <cmath>
#include <sstream>

#include <fmt/core.h>

#include "bench/writers.hpp"
#include "tests/e2e/tools/server_client.hpp"
#include "tests/process/temp_dir.hpp"

namespace hcasim::bench {
namespace {

constexpr const char* kToolIterations = "5000";

/// A benchmark that moved nothing has no result.
void require(bool delivered) {
  if (!delivered) throw std::runtime_error("the data did not arrive");
}

template <class AnyWriter>
Measure writes_by(const char* name, size_t bytes, int batch) {
  return {fmt::format("{}/write_{}B/batch_{}", name, bytes, batch), [=](benchmark::State& state) {
            AnyWriter writer(bytes);
            const auto write_batch = [&] {
              for (int count = 1; count <= batch; ++count) writer.post(count == batch);
              writer.ring();
              writer.await();
            };
            write_batch();  // Wakes the other thread.
            while (state.KeepRunningBatch(batch)) write_batch();
            require(writer.delivered());
          }};
}

/// Takes the time from one column of the single row of figures that the client prints.
void time_by_tool(benchmark::State& state, size_t microseconds_column,
                  const test::Arguments& command, const test::Environment& environment = {}) {
  while (state.KeepRunning()) {
    const test::Exchange exchange = test::run_server_and_client(command, command, environment);
    const auto rows = test::numeric_rows(exchange.client.out);
    if (!exchange.succeeded() || rows.size() != 1 || rows[0].size() <= microseconds_column ||
        !std::isnormal(rows[0][microseconds_column])) {
      std::ostringstream message;
      message << "a tool gave no figure" << exchange;
      throw std::runtime_error(message.str());
    }
    state.SetIterationTime(rows[0][microseconds_column] * 1e-6);
  }
}

}  // namespace

Measure writes(Writer writer, size_t bytes, int batch) {
  if (writer == Writer::Mlx5) return writes_by<Mlx5Writer>("mlx5", bytes, batch);
  if (writer == Writer::Mlx4) return writes_by<Mlx4Writer>("mlx4", bytes, batch);
  return writes_by<BareWriter>("bare", bytes, batch);
}

Measure thread_round_trip() {
  return {"thread_round_trip", [](benchmark::State& state) {
            SharedCount question;
            SharedCount answer;
            const std::jthread echo([&](const std::stop_token& stop) {
              for (uint64_t last = 0; !stop.stop_requested();) {
                if (observe(question.value) != last) publish(answer.value, ++last);
              }
            });
            uint64_t count = 0;
            const auto ask = [&] {
              publish(question.value, ++count);
              spin_until([&] { return observe(answer.value) == count; });
            };
            ask();  // Waits for the thread to start.
            while (state.KeepRunning()) ask();
          }};
}

Measure memory_copy(size_t bytes) {
  return {fmt::format("memcpy_{}B", bytes), [=](benchmark::State& state) {
            PlainMemory memory(bytes);
            while (state.KeepRunning()) {
              std::memcpy(memory.target(), memory.source(), bytes);
              benchmark::ClobberMemory();
            }
            require(memory.delivered());
          }};
}

Measure send_latency(const std::string& profile, size_t bytes) {
  const auto run = [=](benchmark::State& state) {
    constexpr size_t kTypicalColumn = 4;
    const test::TempDir fabric;
    time_by_tool(state, kTypicalColumn,
                 {HCASIM_LAUNCHER, "run", "--fabric", fabric.name(), "--device", profile, "--",
                  "ib_send_lat", "-F", "--source_ip", "127.0.0.1", "-s", std::to_string(bytes),
                  "-n", kToolIterations});
  };
  return {fmt::format("{}/ib_send_lat_{}B", profile, bytes), run, true};
}

Measure ucx_tcp_latency(size_t bytes) {
  const auto run = [=](benchmark::State& state) {
    constexpr size_t kMedianColumn = 1;
    time_by_tool(state, kMedianColumn,
                 {"ucx_perftest", "-t", "tag_lat", "-f", "-s", std::to_string(bytes), "-n",
                  kToolIterations, "-w", "500"},
                 {{"UCX_TLS", "tcp"}, {"UCX_NET_DEVICES", "lo"}});
  };
  return {fmt::format("ucx_tcp/tag_lat_{}B", bytes), run, true};
}

}  // namespace hcasim::bench
