#include "bench/measures.hpp"

#include <numeric>
#include <optional>

#include <fmt/core.h>

#include "bench/bystanders.hpp"
#include "bench/writers.hpp"

namespace hcasim::bench {
namespace {

/// A benchmark that moved nothing has no result.
void require(bool delivered) {
  if (!delivered) throw std::runtime_error("the data did not arrive");
}

std::string name_of(const Crowd& crowd) {
  if (crowd.idle_qps > 0) return fmt::format("idle_qps_{}", crowd.idle_qps);
  if (crowd.waiting_qps > 0) return fmt::format("waiting_qps_{}", crowd.waiting_qps);
  return fmt::format("contexts_{}", crowd.contexts);
}

template <class AnyWriter>
Measure writes_by(const char* kind, size_t bytes, int batch) {
  return {fmt::format("{}/write_{}B/batch_{}", kind, bytes, batch), [=](benchmark::State& state) {
            AnyWriter writer(bytes);
            warm_up(writer, batch);
            while (state.KeepRunningBatch(batch)) write_batch(writer, batch);
            require(writer.delivered());
          }};
}

/// Nothing if the time without the crowd has changed meanwhile, as it does when a hypervisor moves
/// the cores apart.
template <class AnyWriter>
std::optional<double> try_beside(const Crowd& crowd) {
  constexpr double kMostDrift = 1.25;
  AnyWriter writer(8);
  const auto time = [&] { return time_steadily(writer, 1, std::chrono::milliseconds(200)); };
  const double before = time();
  std::optional<Bystanders> others(std::in_place, writer.pd(), crowd);
  const double beside = time();
  if (!others->are_unchanged()) throw std::runtime_error("a QP has given up");
  others.reset();
  const double after = time();
  require(writer.delivered());
  if (std::max(before, after) > kMostDrift * std::min(before, after)) return std::nullopt;
  return beside / std::midpoint(before, after);
}

template <class AnyWriter>
Measure slowing_of(const char* kind, const Crowd& crowd) {
  return figure_of(fmt::format("{}/beside/{}", kind, name_of(crowd)), 5, [=] {
    for (int tries = 0; tries < 20; ++tries) {
      if (const std::optional<double> ratio = try_beside<AnyWriter>(crowd)) return *ratio;
    }
    throw std::runtime_error("the machine's speed never holds still");
  });
}

}  // namespace

Measure figure_of(const std::string& name, int repetitions, const std::function<double()>& take) {
  const auto run = [take](benchmark::State& state) {
    while (state.KeepRunning()) state.SetIterationTime(take());
  };
  return {name, run, true, repetitions};
}

Measure writes(Writer writer, size_t bytes, int batch) {
  if (writer == Writer::Mlx5) return writes_by<Mlx5Writer>("mlx5", bytes, batch);
  if (writer == Writer::Mlx4) return writes_by<Mlx4Writer>("mlx4", bytes, batch);
  return writes_by<BareWriter>("bare", bytes, batch);
}

Measure slowing_by_crowd(Writer writer, const Crowd& crowd) {
  return writer == Writer::Mlx5 ? slowing_of<Mlx5Writer>("mlx5", crowd)
                                : slowing_of<Mlx4Writer>("mlx4", crowd);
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

}  // namespace hcasim::bench
