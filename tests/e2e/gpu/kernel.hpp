#pragma once

// The device side of a GPU library, on host threads: WQEs, and a ring that many threads post to.

#include <atomic>
#include <mutex>
#include <thread>

#include "tests/e2e/gpu/rank.hpp"

namespace hcasim::test::gpu {

inline constexpr uint32_t kThreads = 4;
/// Of each thread. Together they are more than the default checks trap.
inline constexpr uint32_t kPuts = 200;
inline constexpr uint32_t kPutSize = 32;
inline constexpr uint32_t kAllPuts = kThreads * kPuts;

/// Throws at the deadline.
void spin_until(const std::function<bool()>& condition, const char* what);
/// Runs `kernel` on each of kThreads threads, and passes on what they throw.
void launch(const std::function<void(uint32_t thread)>& kernel);
/// A thread that does `round` again and again, and once more when it is told to stop.
std::jthread start_proxy(std::function<void()> round);

template <class Word = uint64_t>
Word load(const Buffer& buffer, size_t offset = 0) {
  return std::atomic_ref(*reinterpret_cast<Word*>(buffer.data() + offset)).load();
}

struct Wqe {
  uint8_t opcode;
  /// What follows the control segment.
  Bytes segments;
  uint8_t modifier = 0;
  uint8_t flags = MLX5_WQE_CTRL_CQ_UPDATE;

  uint32_t blocks() const { return (kSegmentSize + segments.size() + kBlockSize - 1) / kBlockSize; }
  Wqe with_flags(uint8_t others) const { return {opcode, segments, modifier, others}; }
};

// Each of these three moves the piece of that number between two ranks' heaps.
Wqe put(const Rank& from, const Rank& to, uint32_t piece);
Wqe put_inline(const Rank& from, const Rank& to, uint32_t piece);
Wqe get(const Rank& into, const Rank& from, uint32_t piece);
/// Whether the first so many pieces have arrived, and nothing else.
bool has_pieces(const Rank& rank, uint32_t count);
// These add 1 to a signal, of 8 bytes and of 4.
Wqe add(const Rank& from, const Rank& to, size_t offset = 0);
Wqe masked_add(const Rank& from, const Rank& to);

/// Blocks are counted in 64 bits, and `end` is the count after a WQE.
struct SendRing {
  uint64_t reserve(uint32_t count) { return reserved.fetch_add(count); }
  /// Reserves, and waits until the blocks are free.
  uint64_t reserve_room(uint32_t count);
  /// Returns the WQE's first 8 bytes.
  Bytes write(uint64_t index, const Wqe& wqe) const;
  /// Waits for the turn of these blocks.
  void mark_ready(uint64_t first, uint64_t end);
  /// Whether `end` is further than `announced`, which it then becomes.
  bool announce(uint64_t end);
  void write_record(uint64_t end) const { publish(record + MLX5_SND_DBR, end & 0xffff); }
  /// With a made-up value.
  void ring(uint64_t end) const;
  /// Throws at an error CQE. Unless the CQ is collapsed, each block must have had a CQE.
  void await(uint64_t end) const;

  DevxObject qp;
  uint8_t* wqes = nullptr;
  uint32_t blocks = 0;
  uint32_t* record = nullptr;
  uint8_t* doorbell = nullptr;
  uint32_t cq = 0;
  uint8_t* cqes = nullptr;
  bool is_collapsed = true;

  std::atomic<uint64_t> reserved = 0;
  std::atomic<uint64_t> ready = 0;
  std::atomic<uint64_t> announced = 0;
  std::mutex lock;
};

/// Mixture-of-experts traffic. In each round, the two ranks' threads send some pieces and a count
/// of 4 bytes, and wait for the peer's count. That alone keeps them from overrunning their rings.
inline constexpr uint32_t kPiecesPerRound = 4;
void exchange_in_rounds(const Rank& first, const Rank& second,
                        const std::function<void(uint32_t rank, const Wqe&, bool is_last)>& post);

}  // namespace hcasim::test::gpu
