#include "tests/e2e/gpu/kernel.hpp"

#include <endian.h>

#include <cstring>
#include <future>

namespace hcasim::test::gpu {

void spin_until(const std::function<bool()>& condition, const char* what) {
  const auto deadline = std::chrono::steady_clock::now() + kDeadline;
  while (!condition()) {
    if (std::chrono::steady_clock::now() > deadline) {
      throw std::runtime_error(std::string("waited in vain for ") + what);
    }
    // A yield would cost a time slice on a busy machine.
    std::this_thread::sleep_for(std::chrono::microseconds(1));
  }
}

void launch(const std::function<void(uint32_t)>& kernel) {
  std::array<std::future<void>, kThreads> threads;
  for (uint32_t i = 0; i < kThreads; ++i) threads[i] = std::async(std::launch::async, kernel, i);
  for (std::future<void>& thread : threads) thread.get();
}

std::jthread start_proxy(std::function<void()> round) {
  return std::jthread([round = std::move(round)](const std::stop_token& stop) {
    for (; !stop.stop_requested(); std::this_thread::sleep_for(std::chrono::microseconds(1)))
      round();
    // Or the last doorbells would lack their record throughout a slow teardown.
    round();
  });
}

Wqe put(const Rank& from, const Rank& to, uint32_t piece) {
  const size_t offset = size_t{piece} * kPutSize;
  return {MLX5_OPCODE_RDMA_WRITE, remote_segment(to.target.remote(offset)) +
                                      pointer_segment(from.source.sge(offset, kPutSize))};
}

Wqe put_inline(const Rank& from, const Rank& to, uint32_t piece) {
  const size_t offset = size_t{piece} * kPutSize;
  Bytes segments = remote_segment(to.target.remote(offset)) +
                   big_endian_words({kInlineFlag | kPutSize}) + from.source.bytes(offset, kPutSize);
  pad(segments, kSegmentSize);
  return {MLX5_OPCODE_RDMA_WRITE, segments};
}

Wqe get(const Rank& into, const Rank& from, uint32_t piece) {
  const size_t offset = size_t{piece} * kPutSize;
  return {MLX5_OPCODE_RDMA_READ, remote_segment(from.source.remote(offset)) +
                                     pointer_segment(into.target.sge(offset, kPutSize))};
}

bool has_pieces(const Rank& rank, uint32_t count) {
  const size_t size = size_t{count} * kPutSize;
  return rank.target.bytes(0, size) == rank.source.bytes(0, size) && rank.target.is_zero(size);
}

Wqe add(const Rank& from, const Rank& to, size_t offset) {
  return {MLX5_OPCODE_ATOMIC_FA, remote_segment(to.signals.remote(offset)) +
                                     big_endian_words({0, 1, 0, 0}) +
                                     pointer_segment(from.scratch.sge(0, 8))};
}

Wqe masked_add(const Rank& from, const Rank& to) {
  constexpr uint8_t kFourBytes = 8;
  return {MLX5_OPCODE_ATOMIC_MASKED_FA,
          remote_segment(to.signals.remote()) + big_endian_words({1, 0, 0, 0}) +
              pointer_segment(from.scratch.sge(0, 4)),
          kFourBytes};
}

uint64_t SendRing::reserve_room(uint32_t count) {
  const uint64_t first = reserve(count);
  if (first + count > blocks) await(first + count - blocks);
  return first;
}

Bytes SendRing::write(uint64_t index, const Wqe& wqe) const {
  const uint32_t size = 1 + wqe.segments.size() / kSegmentSize;
  Bytes bytes =
      big_endian_words({uint32_t{wqe.modifier} << 24 | uint32_t{uint16_t(index)} << 8 | wqe.opcode,
                        qp.number << 8 | size, wqe.flags, 0}) +
      wqe.segments;
  for (size_t done = 0; done < bytes.size(); done += kBlockSize, ++index) {
    std::memcpy(wqes + index % blocks * kBlockSize, &bytes[done],
                std::min(kBlockSize, bytes.size() - done));
  }
  bytes.resize(sizeof(uint64_t));
  return bytes;
}

void SendRing::mark_ready(uint64_t first, uint64_t end) {
  spin_until([&] { return ready == first; }, "the WQEs before");
  ready = end;
}

bool SendRing::announce(uint64_t end) {
  uint64_t old = announced;
  while (old < end && !announced.compare_exchange_weak(old, end)) {
  }
  return old < end;
}

void SendRing::ring(uint64_t end) const {
  write_register(doorbell, big_endian_words({static_cast<uint32_t>(end << 8), qp.number << 8}));
}

void SendRing::await(uint64_t end) const {
  uint8_t* const cqe = cqes + (is_collapsed ? 0 : (end - 1) % blocks * sizeof(mlx5_cqe64));
  const std::atomic_ref tail(*reinterpret_cast<uint32_t*>(cqe + offsetof(mlx5_cqe64, wqe_counter)));
  spin_until(
      [&] {
        const uint32_t word = be32toh(tail.load(std::memory_order_acquire));
        const uint32_t opcode = word >> 4 & 0xf;
        if (opcode == MLX5_CQE_REQ_ERR) throw std::runtime_error("a WQE has failed");
        return opcode != MLX5_CQE_INVALID && static_cast<int16_t>((word >> 16) + 1 - end) >= 0;
      },
      "a CQE");
}

void exchange_in_rounds(const Rank& first, const Rank& second,
                        const std::function<void(uint32_t, const Wqe&, bool)>& post) {
  constexpr uint32_t kThreadsPerRank = kThreads / 2;
  constexpr uint32_t kRounds = kAllPuts / kThreadsPerRank / kPiecesPerRound;
  launch([&](uint32_t thread) {
    const uint32_t rank = thread % 2;
    const Rank& own = rank == 0 ? first : second;
    const Rank& peer = rank == 0 ? second : first;
    for (uint32_t round = 0; round < kRounds; ++round) {
      const uint32_t start = (round * kThreadsPerRank + thread / 2) * kPiecesPerRound;
      for (uint32_t i = 0; i < kPiecesPerRound; ++i) post(rank, put(own, peer, start + i), false);
      post(rank, masked_add(own, peer), true);
      spin_until([&] { return load<uint32_t>(own.signals) >= (round + 1) * kThreadsPerRank; },
                 "the peer's count");
    }
  });
  for (const Rank* const rank : {&first, &second}) {
    EXPECT_TRUE(has_pieces(*rank, kAllPuts));
    EXPECT_EQ(load<uint32_t>(rank->signals), kRounds * kThreadsPerRank);
  }
}

}  // namespace hcasim::test::gpu
