#include "sim/mlx5/compressor.hpp"

#include <algorithm>

#include "sim/engine.hpp"
#include "sim/mlx5/format.hpp"
#include "sim/mlx5/layout.hpp"

namespace hcasim::sim::mlx5 {
namespace {

using Block = Compressor::Block;

/// A run of bytes in a CQE.
struct Span {
  size_t offset;
  size_t size;
};

constexpr Span kHash{12, 4};
constexpr Span kChecksum{20, 2};
constexpr Span kByteCount{offsetof(Cqe, byte_count), 4};
constexpr Span kTimestamp{offsetof(Cqe, timestamp), 8};
constexpr Span kWqeIndex{offsetof(Cqe, wqe_index), 2};

constexpr size_t kMiniCqeSize = 8;
constexpr size_t kMiniCqesPerSlot = sizeof(Block) / kMiniCqeSize;
constexpr uint8_t kCompressedFormat = 3 << 2;

/// What a title can stand for.
Block shared_part(Block cqe) {
  for (const Span span : {kHash, kChecksum, kByteCount, kTimestamp, kWqeIndex}) {
    std::fill_n(&cqe[span.offset], span.size, 0);
  }
  cqe.back() &= ~MLX5_CQE_OWNER_MASK;
  return cqe;
}

uint16_t wqe_index_of(const Block& cqe) {
  return boost::endian::load_big_u16(&cqe[kWqeIndex.offset]);
}

void write_mini_cqe(const Block& cqe, MiniCqeFormat format, uint8_t* mini) {
  const auto copy = [&](Span span, size_t to) {
    std::copy_n(&cqe[span.offset], span.size, mini + to);
  };
  copy(format == MiniCqeFormat::Hash ? kHash : kChecksum, 0);
  if (format == MiniCqeFormat::ChecksumAndStride) copy(kWqeIndex, kChecksum.size);
  copy(kByteCount, kHash.size);
}

}  // namespace

bool Compressor::take(uint32_t index, const Completion& completion) {
  if (completion.kind == Completion::Kind::Request || completion.failed() ||
      !completion.scattered.empty()) {
    flush();
    return false;
  }
  alignas(Cqe) Block cqe{};
  const Ring scratch{{reinterpret_cast<std::byte*>(cqe.data()), true}, 1, sizeof cqe};
  Mlx5Format().write_cqe(scratch, ring_.is_odd_lap(index), completion);

  if (holds_any() && !continues(cqe)) flush();
  if (!holds_any()) {
    first_ = index;
    engine_.scheduler.start_timer(*this, engine_.time.now() + kTimeout);
  }
  held_.push_back(cqe);
  if (held_.size() == std::min(kMaxCompressedCqes, ring_.count)) flush();
  return true;
}

bool Compressor::continues(const Block& cqe) const {
  const bool is_next = wqe_index_of(cqe) == static_cast<uint16_t>(wqe_index_of(held_.back()) + 1);
  return (is_next || format_ == MiniCqeFormat::ChecksumAndStride) &&
         shared_part(cqe) == shared_part(held_.front());
}

QueueMemory Compressor::slot(uint32_t index) const {
  return ring_.entry(index).at(ring_.stride - sizeof(Block));
}

void Compressor::flush() {
  if (!holds_any()) return;
  Block title = held_.front();
  if (held_.size() > 1) {
    for (size_t start = 0; start < held_.size(); start += kMiniCqesPerSlot) {
      Block array{};
      for (size_t i = start; i < std::min(start + kMiniCqesPerSlot, held_.size()); ++i) {
        write_mini_cqe(held_[i], format_, &array[(i - start) * kMiniCqeSize]);
      }
      // The first array makes way for the title.
      slot(first_ + std::max<size_t>(start, 1)).store(array);
    }
    boost::endian::store_big_u32(&title[kByteCount.offset], held_.size());
    title.back() |= kCompressedFormat;
  }
  slot(first_).publish(title);
  held_.clear();
  cancel_timer();
}

void Compressor::on_timer() {
  flush();
  on_written_();
}

}  // namespace hcasim::sim::mlx5
