#pragma once

#include <array>
#include <functional>
#include <vector>

#include "sim/format/completion.hpp"
#include "sim/memory/queue_memory.hpp"
#include "sim/scheduler.hpp"

namespace hcasim::sim {
class Engine;
}

namespace hcasim::sim::mlx5 {

/// What a mini CQE holds beside the byte count, numbered as in a CQ's context.
enum class MiniCqeFormat : uint8_t { Hash = 0, Checksum = 1, ChecksumAndStride = 3 };

/// Gathers receive CQEs that come close together and differ in little, and writes them as a title
/// and arrays of mini CQEs. The session still takes one slot for each.
class Compressor final : public Job {
 public:
  static constexpr std::chrono::microseconds kTimeout{1};
  using Block = std::array<uint8_t, 64>;

  /// `on_written` follows each write to the ring that is due to the timeout.
  Compressor(Engine& engine, const Ring& ring, MiniCqeFormat format,
             std::function<void()> on_written)
      : engine_(engine), ring_(ring), format_(format), on_written_(std::move(on_written)) {}

  /// False if the caller must write this entry itself; all before it have then been written.
  bool take(uint32_t index, const Completion& completion);
  bool holds_any() const { return !held_.empty(); }
  void flush();

  bool run() override { return false; }
  void on_timer() override;

 private:
  bool continues(const Block& cqe) const;
  QueueMemory slot(uint32_t index) const;

  Engine& engine_;
  const Ring& ring_;
  MiniCqeFormat format_;
  std::function<void()> on_written_;
  uint32_t first_ = 0;
  std::vector<Block> held_;
};

}  // namespace hcasim::sim::mlx5
