#pragma once

// Three ways to have another thread copy a source to a target. Each has the same three steps, and
// calls no library in them: post() describes a copy, ring() announces those posted, and await()
// waits for the next signaled one. delivered() says whether the data arrived.

#include <array>
#include <atomic>
#include <chrono>
#include <cstring>
#include <stdexcept>
#include <thread>
#include <vector>

#include <infiniband/mlx4dv.h>
#include <infiniband/mlx5dv.h>

#include "tests/support/endpoint.hpp"

namespace hcasim::bench {

// The simulated device is a thread, so release and acquire do the work of DMA barriers.
template <class Word>
void publish(Word& word, Word value) {
  std::atomic_ref(word).store(value, std::memory_order_release);
}

template <class Word>
Word observe(Word& word) {
  return std::atomic_ref(word).load(std::memory_order_acquire);
}

/// Gives up after some seconds, but reads no clock unless the wait is already long.
template <class Condition>
void spin_until(Condition done) {
  constexpr int kSpinsPerRound = 1 << 20;
  std::chrono::steady_clock::time_point deadline;
  for (bool first = true;; first = false) {
    for (int spin = 0; spin < kSpinsPerRound; ++spin) {
      if (done()) return;
    }
    const auto now = std::chrono::steady_clock::now();
    if (first) deadline = now + std::chrono::seconds(10);
    if (now > deadline) throw std::runtime_error("the other thread did not answer");
  }
}

template <class AnyWriter>
void write_batch(AnyWriter& writer, int batch) {
  for (int count = 1; count <= batch; ++count) writer.post(count == batch);
  writer.ring();
  writer.await();
}

/// Wakes the other thread, and uses up what the checks have saved of their budget.
template <class AnyWriter>
void warm_up(AnyWriter& writer, int batch) {
  const auto end = std::chrono::steady_clock::now() + std::chrono::milliseconds(200);
  while (std::chrono::steady_clock::now() < end) write_batch(writer, batch);
}

/// Warms up, and returns the seconds for each WRITE over about `span`.
template <class AnyWriter>
double time_steadily(AnyWriter& writer, int batch, std::chrono::duration<double> span) {
  warm_up(writer, batch);
  const auto start = std::chrono::steady_clock::now();
  std::chrono::duration<double> taken{};
  size_t writes = 0;
  for (; taken < span; taken = std::chrono::steady_clock::now() - start) {
    for (int i = 0; i < 100; ++i, writes += batch) write_batch(writer, batch);
  }
  return taken.count() / double(writes);
}

inline constexpr uint32_t kQueueDepth = 128;

/// Two connected RC QPs of one device. The requester's buffer is the source.
class Link {
 public:
  /// Without `context`, each has one of its own.
  Link(std::string_view device, size_t bytes, const std::shared_ptr<test::Context>& context)
      : requester_(make_end(device, bytes, context)), responder_(make_end(device, bytes, context)) {
    connect(requester_, responder_, {.mtu = IBV_MTU_4096});
    requester_.buffer.fill(kSeed);
  }

  ibv_qp* qp() const { return requester_.qp(); }
  ibv_cq* cq() const { return requester_.send_cq(); }
  const ibv_mr& source() const { return *requester_.buffer.mr(); }
  const ibv_mr& target() const { return *responder_.buffer.mr(); }
  bool delivered() const { return responder_.buffer.holds(kSeed); }

 private:
  static constexpr uint32_t kSeed = 1;

  static test::Endpoint make_end(std::string_view device, size_t bytes,
                                 const std::shared_ptr<test::Context>& context) {
    return test::Endpoint(
        context ? context : std::make_shared<test::Context>(device),
        {.buffer_size = bytes, .send_depth = kQueueDepth, .max_sge = 1, .max_inline = 0});
  }

  test::Endpoint requester_;
  test::Endpoint responder_;
};

class Mlx5Writer {
 public:
  static constexpr std::string_view kDevice = test::kConnectX6;

  explicit Mlx5Writer(size_t bytes, const std::shared_ptr<test::Context>& context = {})
      : link_(kDevice, bytes, context) {
    mlx5dv_obj objects{.qp = {link_.qp(), &qp_}, .cq = {link_.cq(), &cq_}};
    test::check(mlx5dv_init_obj(&objects, MLX5DV_OBJ_QP | MLX5DV_OBJ_CQ), "mlx5dv_init_obj");
  }

  void post(bool signaled) {
    const ibv_mr& source = link_.source();
    const ibv_mr& target = link_.target();
    last_ = static_cast<Wqe*>(qp_.sq.buf) + (posted_ & (qp_.sq.wqe_cnt - 1));
    last_->control = {};
    mlx5dv_set_ctrl_seg(&last_->control, posted_++, MLX5_OPCODE_RDMA_WRITE, 0, link_.qp()->qp_num,
                        signaled ? MLX5_WQE_CTRL_CQ_UPDATE : 0, kSegments, 0, 0);
    last_->remote = {htobe64(uintptr_t(target.addr)), htobe32(target.rkey)};
    mlx5dv_set_data_seg(&last_->local, source.length, source.lkey, uintptr_t(source.addr));
  }

  void ring() {
    publish<uint32_t>(qp_.dbrec[MLX5_SND_DBR], htobe32(posted_));
    uint64_t doorbell = 0;
    std::memcpy(&doorbell, last_, sizeof doorbell);
    publish(*reinterpret_cast<uint64_t*>(static_cast<char*>(qp_.bf.reg) + half_), doorbell);
    half_ ^= qp_.bf.size;
  }

  void await() {
    const size_t slot = polled_ & (cq_.cqe_cnt - 1);
    char* slot_end = static_cast<char*>(cq_.buf) + (slot + 1) * cq_.cqe_size;
    mlx5_cqe64* cqe = reinterpret_cast<mlx5_cqe64*>(slot_end) - 1;
    const int lap = (polled_++ & cq_.cqe_cnt) != 0;
    spin_until([&] {
      const uint8_t op_own = observe(cqe->op_own);
      return op_own >> 4 != MLX5_CQE_INVALID && (op_own & MLX5_CQE_OWNER_MASK) == lap;
    });
    if (mlx5dv_get_cqe_opcode(cqe) != MLX5_CQE_REQ) throw std::runtime_error("a WRITE failed");
    publish<uint32_t>(*cq_.dbrec, htobe32(polled_ & 0xffffff));
  }

  bool delivered() const { return link_.delivered(); }
  ibv_pd* pd() const { return link_.qp()->pd; }

 private:
  static constexpr uint8_t kSegments = 3;
  struct alignas(MLX5_SEND_WQE_BB) Wqe {
    mlx5_wqe_ctrl_seg control;
    mlx5_wqe_raddr_seg remote;
    mlx5_wqe_data_seg local;
  };

  Link link_;
  mlx5dv_qp qp_{};
  mlx5dv_cq cq_{};
  Wqe* last_ = nullptr;
  uint16_t posted_ = 0;
  uint32_t polled_ = 0;
  uint32_t half_ = 0;
};

class Mlx4Writer {
 public:
  static constexpr std::string_view kDevice = test::kConnectX3;

  explicit Mlx4Writer(size_t bytes, const std::shared_ptr<test::Context>& context = {})
      : link_(kDevice, bytes, context) {
    mlx4dv_obj objects{.qp = {link_.qp(), &qp_}, .cq = {link_.cq(), &cq_}};
    test::check(mlx4dv_init_obj(&objects, MLX4DV_OBJ_QP | MLX4DV_OBJ_CQ), "mlx4dv_init_obj");
  }

  void post(bool signaled) {
    const ibv_mr& source = link_.source();
    const ibv_mr& target = link_.target();
    const size_t slot = posted_ & (qp_.sq.wqe_cnt - 1);
    auto* wqe = reinterpret_cast<Wqe*>(static_cast<char*>(qp_.buf.buf) + qp_.sq.offset +
                                       (slot << qp_.sq.wqe_shift));
    wqe->control.fence_size = sizeof(Wqe) / 16;
    wqe->control.srcrb_flags = htobe32(signaled ? MLX4_WQE_CTRL_CQ_UPDATE : 0);
    wqe->control.imm = 0;
    wqe->remote = {htobe64(uintptr_t(target.addr)), htobe32(target.rkey)};
    mlx4dv_set_data_seg(&wqe->local, source.length, source.lkey, uintptr_t(source.addr));
    const uint32_t owner = (posted_++ & qp_.sq.wqe_cnt) != 0 ? 1U << 31 : 0;
    publish<uint32_t>(wqe->control.owner_opcode, htobe32(owner | MLX4_OPCODE_RDMA_WRITE));
  }

  void ring() { publish<uint32_t>(*qp_.sdb, qp_.doorbell_qpn); }

  void await() {
    const size_t slot = polled_ & (cq_.cqe_cnt - 1);
    char* slot_end = static_cast<char*>(cq_.buf.buf) + (slot + 1) * cq_.cqe_size;
    mlx4_cqe* cqe = reinterpret_cast<mlx4_cqe*>(slot_end) - 1;
    const int owner = (polled_++ & cq_.cqe_cnt) != 0 ? MLX4_CQE_OWNER_MASK : 0;
    spin_until([&] { return (observe(cqe->owner_sr_opcode) & MLX4_CQE_OWNER_MASK) == owner; });
    if (mlx4dv_get_cqe_opcode(cqe) != MLX4_OPCODE_RDMA_WRITE) {
      throw std::runtime_error("a WRITE failed");
    }
    publish<uint32_t>(*cq_.set_ci_db, htobe32(polled_ & 0xffffff));
  }

  bool delivered() const { return link_.delivered(); }
  ibv_pd* pd() const { return link_.qp()->pd; }

 private:
  struct Wqe {
    mlx4_wqe_ctrl_seg control;
    mlx4_wqe_raddr_seg remote;
    mlx4_wqe_data_seg local;
  };

  Link link_;
  mlx4dv_qp qp_{};
  mlx4dv_cq cq_{};
  uint32_t posted_ = 0;
  uint32_t polled_ = 0;
};

/// A source and a target that no device knows, page-aligned like a Link's.
class PlainMemory {
 public:
  explicit PlainMemory(size_t bytes)
      : bytes_(bytes), source_(bytes / sizeof(Page) + 1), target_(source_.size()) {
    std::memcpy(source_.data(), test::pattern(1, bytes).data(), bytes);
  }

  size_t size() const { return bytes_; }
  const void* source() const { return source_.data(); }
  void* target() { return target_.data(); }
  bool delivered() const { return std::memcmp(source_.data(), target_.data(), bytes_) == 0; }

 private:
  struct alignas(4096) Page {
    std::array<uint8_t, 4096> bytes;
  };

  size_t bytes_;
  std::vector<Page> source_;
  std::vector<Page> target_;
};

/// A count that two threads share. Processors prefetch cache lines in pairs, hence the 128.
struct alignas(128) SharedCount {
  uint64_t value = 0;
};

/// The floor for the two above: a ring of WQE-sized descriptors, and a thread that does what they
/// say with no decoding and no checks.
class BareWriter {
 public:
  explicit BareWriter(size_t bytes) : memory_(bytes) {}

  void post(bool signaled) {
    ring_[posted_++ % kQueueDepth] = {memory_.source(), memory_.target(), memory_.size(), signaled};
  }
  void ring() { publish(rung_.value, posted_); }
  void await() {
    spin_until([&] { return observe(completed_.value) > polled_; });
    ++polled_;
  }
  bool delivered() const { return memory_.delivered(); }

 private:
  struct alignas(64) Descriptor {
    const void* source;
    void* target;
    size_t size;
    bool signaled;
  };

  void serve(const std::stop_token& stop) {
    for (uint64_t next = 0, completions = 0; !stop.stop_requested();) {
      for (const uint64_t end = observe(rung_.value); next != end; ++next) {
        const Descriptor copy = ring_[next % kQueueDepth];
        std::memcpy(copy.target, copy.source, copy.size);
        if (copy.signaled) publish(completed_.value, ++completions);
      }
    }
  }

  SharedCount rung_;
  SharedCount completed_;
  std::array<Descriptor, kQueueDepth> ring_{};
  PlainMemory memory_;
  uint64_t posted_ = 0;
  uint64_t polled_ = 0;
  std::jthread thread_{[this](const std::stop_token& stop) { serve(stop); }};
};

}  // namespace hcasim::bench
