#include "bench/measures.hpp"

#include <fmt/core.h>

#include "bench/bystanders.hpp"
#include "bench/writers.hpp"

namespace hcasim::bench {
namespace {

/// A benchmark that moved nothing has no result.
void require(bool delivered) {
  if (!delivered) throw std::runtime_error("the data did not arrive");
}

constexpr const char* kAlone = "alone";

std::string name_of(const Crowd& crowd) {
  if (crowd.idle_qps > 0) return fmt::format("idle_qps_{}", crowd.idle_qps);
  if (crowd.waiting_qps > 0) return fmt::format("waiting_qps_{}", crowd.waiting_qps);
  return crowd.contexts > 0 ? fmt::format("contexts_{}", crowd.contexts) : kAlone;
}

template <class AnyWriter>
Measure writes_alone(const std::string& name, size_t bytes, int batch) {
  return {name, [=](benchmark::State& state) {
            AnyWriter writer(bytes);
            warm_up(writer, batch);
            while (state.KeepRunningBatch(batch)) write_batch(writer, batch);
            require(writer.delivered());
          }};
}

/// It keeps its own time, or the crowd would be made again for each guess at the iterations.
template <class AnyWriter>
Measure writes_beside(const std::string& name, size_t bytes, int batch, const Crowd& crowd) {
  return figure_of(name, 7, [=] {
    AnyWriter writer(bytes);
    const Bystanders others(writer.pd(), crowd);
    const double seconds = time_steadily(writer, batch, std::chrono::milliseconds(200));
    require(writer.delivered());
    if (!others.are_unchanged()) throw std::runtime_error("a QP has given up");
    return seconds;
  });
}

template <class AnyWriter>
Measure writes_by(const char* kind, size_t bytes, int batch, const Crowd& crowd) {
  const std::string name =
      fmt::format("{}/write_{}B/batch_{}/{}", kind, bytes, batch, name_of(crowd));
  if constexpr (requires(AnyWriter writer) { writer.pd(); }) {
    if (name_of(crowd) != kAlone) return writes_beside<AnyWriter>(name, bytes, batch, crowd);
  }
  return writes_alone<AnyWriter>(name, bytes, batch);
}

}  // namespace

Measure figure_of(const std::string& name, int repetitions, const std::function<double()>& take) {
  const auto run = [take](benchmark::State& state) {
    while (state.KeepRunning()) state.SetIterationTime(take());
  };
  return {name, run, true, repetitions};
}

Measure writes(Writer writer, size_t bytes, int batch, const Crowd& crowd) {
  if (writer == Writer::Mlx5) return writes_by<Mlx5Writer>("mlx5", bytes, batch, crowd);
  if (writer == Writer::Mlx4) return writes_by<Mlx4Writer>("mlx4", bytes, batch, crowd);
  return writes_by<BareWriter>("bare", bytes, batch, crowd);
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
