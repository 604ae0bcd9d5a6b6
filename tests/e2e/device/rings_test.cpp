// The rings themselves: their ends, their laps, their counters and the layout of their CQEs.

#include <algorithm>
#include <cstdlib>

#include <infiniband/mlx5dv.h>

#include "tests/support/fixture.hpp"

namespace hcasim::test {
namespace {

class Laps : public DeviceTest {};
HCASIM_TEST_BOTH_PATHS(Laps);

TEST_P(Laps, SmallRingsGoRoundManyTimesWithWqesOfEverySize) {
  Pair pair(device(), options({.send_depth = 2, .receive_depth = 2, .cq_depth = 3}));
  auto& [requester, responder] = pair;
  for (uint32_t round = 0; round < 600; ++round) {
    const uint32_t length = round * 7 % 128 + 1;
    requester.buffer.fill(round, 0, length);
    responder.post_receive(responder.buffer.sge(), round);
    const Completion sent =
        requester.run(Request::send(requester.buffer.sge(0, length)).inlined().with_id(round));
    ASSERT_TRUE(succeeded(sent));
    ASSERT_EQ(sent.wr_id, round);
    const Completion received = responder.next_receive();
    ASSERT_EQ(received.wr_id, round);
    ASSERT_EQ(received.byte_len, length);
    ASSERT_TRUE(responder.buffer.holds(round, 0, length));
  }
  EXPECT_TRUE(stays_quiet(requester));
  EXPECT_TRUE(stays_quiet(responder));
}

TEST_P(Laps, SendAndReceiveCountersPassSixteenBits) {
  constexpr uint32_t kBatch = 250;
  Pair pair(device(), options({.send_depth = kBatch, .receive_depth = kBatch}));
  auto& [requester, responder] = pair;
  Request send = Request::send({}).with_immediate(0);
  for (uint32_t start = 0; start < 0x1'0000 + 2 * kBatch; start += kBatch) {
    for (uint32_t id = start; id < start + kBatch; ++id) {
      responder.post_receive({}, id);
      send.id = send.immediate = id;
      requester.post(send);
    }
    for (uint32_t id = start; id < start + kBatch; ++id) {
      const Completion sent = requester.next_send();
      const Completion received = responder.next_receive();
      ASSERT_TRUE(sent.status == IBV_WC_SUCCESS && sent.wr_id == id) << id;
      ASSERT_TRUE(received.wr_id == id && received.immediate() == id) << id;
    }
  }
}

class LongRuns : public DeviceTest {};
HCASIM_TEST_THROUGH_VERBS(LongRuns);

// The consumer index has 24 bits, in the CQ's record and in its doorbell. Flushed receives are the
// cheapest way to so many CQEs.
TEST_P(LongRuns, ACqPassesTwentyFourBitsAndCanStillBeArmed) {
  constexpr int kBatch = 16'000;
  const std::shared_ptr<Context> context = open_context(device());
  const Owned<ibv_comp_channel> channel = own(ibv_create_comp_channel(context->get()));
  Endpoint endpoint(
      context,
      {.receive_depth = kBatch, .max_sge = 1, .cq_depth = kBatch, .channel = channel.get()});
  endpoint.move_to(IBV_QPS_INIT);
  endpoint.move_to(IBV_QPS_ERR);

  std::vector<ibv_recv_wr> batch(kBatch);
  for (int i = 0; i < kBatch; ++i) {
    batch[i] = {.wr_id = static_cast<uint64_t>(i),
                .next = i + 1 < kBatch ? &batch[i + 1] : nullptr};
  }
  std::vector<ibv_wc> completions(kBatch);
  for (int total = 0; total < (1 << 24) + kBatch; total += kBatch) {
    ibv_recv_wr* refused = nullptr;
    ASSERT_EQ(ibv_post_recv(endpoint.qp(), batch.data(), &refused), 0);
    for (int count = 0; count < kBatch;) {
      const Completion first = endpoint.next_receive();
      completions[count++] = first;
      const int more =
          ibv_poll_cq(endpoint.receive_cq(), kBatch - count, completions.data() + count);
      ASSERT_GE(more, 0);
      count += more;
    }
    ASSERT_EQ(completions.back().wr_id, kBatch - 1U);
  }

  ASSERT_EQ(ibv_req_notify_cq(endpoint.receive_cq(), 0), 0);
  EXPECT_TRUE(stays_quiet(endpoint));
  EXPECT_FALSE(is_readable(channel->fd));
  EXPECT_FALSE(is_readable(context->get()->async_fd));
  endpoint.post_receive({});
  EXPECT_EQ(wait_for_cq_event(channel.get()), endpoint.receive_cq());
}

class Cqes : public PairTest {};
HCASIM_TEST_BY_HAND(Cqes);

TEST_P(Cqes, HaveTheSizeThatWasChosen) {
  const char* mlx4_size = std::getenv("HCASIM_MLX4_CQE_SIZE");
  const int expected = !is_mlx5() && mlx4_size ? std::atoi(mlx4_size) : 64;
  EXPECT_EQ(requester_.direct().send_cq_ring().stride, expected);
}

TEST_P(Cqes, FlipTheirOwnershipBitOnEachLap) {
  const CompletionRing& cq = requester_.direct().send_cq_ring();
  const uint8_t owner_bit = is_mlx5() ? 0x01 : 0x80;
  for (uint32_t index = 0; index < 3 * cq.slots; ++index) {
    const Completion completion = requester_.run(Request::nop());
    ASSERT_EQ(completion.wqe_counter, index);
    ASSERT_EQ(completion.slot[cq.stride - 1] & owner_bit, index / cq.slots % 2 * owner_bit);
  }
}

TEST_P(Cqes, AreWrittenToTheirOwnSlotAlone) {
  const CompletionRing& cq = requester_.direct().send_cq_ring();
  const Bytes before(cq.bytes().begin(), cq.bytes().end());
  ASSERT_TRUE(succeeded(requester_.run(Request::write(local_.sge(), remote_.remote()))));
  EXPECT_TRUE(std::equal(before.begin() + cq.stride, before.end(), cq.at(1)));
}

TEST_P(Cqes, CountTheReceives) {
  for (uint16_t index = 0; index < 3; ++index) {
    responder_.post_receive(remote_.sge());
    requester_.post(Request::send(local_.sge(0, 100)));
    EXPECT_EQ(responder_.next_receive().wqe_counter, index);
  }
}

class Mlx4Rings : public DeviceTest {};
HCASIM_TEST_ON(Mlx4Rings, {kConnectX3, Path::ByHand});

// libmlx4 never builds such WQEs, but DPDK does.
TEST_P(Mlx4Rings, AWqeMayTakeSeveralSlotsAndStraddleTheEnd) {
  Pair pair(device(), options({.max_sge = 1, .max_inline = 0}));
  auto& [requester, responder] = pair;
  const Ring& ring = requester.direct().send_ring();
  ASSERT_EQ(ring.stride, 64U);
  constexpr uint32_t kLength = 140;  // A WQE of three slots, which starts in each slot in turn.
  const Request write = Request::write(requester.buffer.sge(0, kLength), responder.buffer.remote());
  for (uint32_t round = 0; round < ring.slots; ++round) {
    requester.buffer.fill(round, 0, kLength);
    const Completion completion = requester.run(write.inlined());
    ASSERT_TRUE(succeeded(completion));
    ASSERT_EQ(completion.wqe_counter, 3 * round);
    ASSERT_TRUE(responder.buffer.holds(round, 0, kLength));
  }
  EXPECT_TRUE(stays_quiet(requester));
}

class Mlx5Rings : public PairTest {
 protected:
  /// Runs NOPs until `blocks` are left before the end of the send ring.
  void approach_the_end(uint32_t blocks) {
    const DirectQueues& queues = requester_.direct();
    while ((queues.next_index() + blocks) % queues.send_ring().slots != 0) {
      ASSERT_TRUE(succeeded(requester_.run(Request::nop())));
    }
  }
};
HCASIM_TEST_ON(Mlx5Rings, {kConnectX6, Path::ByHand});

TEST_P(Mlx5Rings, InlineDataMayStraddleTheEnd) {
  DirectQueues& queues = requester_.direct();
  constexpr uint32_t kLength = 200;  // A WQE of four blocks.
  for (const Doorbell doorbell : {Doorbell::Plain, Doorbell::BlueFlame}) {
    for (const uint32_t blocks : {1, 2, 3}) {
      approach_the_end(blocks);
      local_.fill(blocks, 0, kLength);
      const uint32_t index = queues.next_index();
      queues.write(Request::write(local_.sge(0, kLength), remote_.remote()).inlined());
      queues.ring(doorbell);
      const Completion completion = requester_.next_send();
      EXPECT_TRUE(succeeded(completion));
      EXPECT_EQ(completion.wqe_counter, index);
      EXPECT_TRUE(remote_.holds(blocks, 0, kLength));
    }
  }
}

TEST_P(Mlx5Rings, AScatterListMayStraddleTheEnd) {
  SgeList list;
  for (size_t offset = 0; offset < 1000; offset += 100) list.push_back(local_.sge(offset, 100));
  for (const uint32_t blocks : {1, 2}) {
    approach_the_end(blocks);
    remote_.fill(blocks);
    EXPECT_TRUE(succeeded(requester_.run(Request::read(list, remote_.remote()))));
    EXPECT_TRUE(local_.holds(blocks, 0, 1000));
  }
}

TEST_P(Mlx5Rings, EveryBlockOfTheRingMayBeInUseAtOnce) {
  DirectQueues& queues = requester_.direct();
  const Request add = Request::fetch_add(local_.sge(0, 8), remote_.remote(), 1);
  for (const uint64_t lap : {1, 2}) {
    for (uint32_t i = 1; i < queues.send_ring().slots; ++i) queues.write(add.unsignaled());
    ASSERT_TRUE(succeeded(requester_.run(add)));
    EXPECT_EQ(remote_.word(0), lap * queues.send_ring().slots);
  }
}

/// Waits for the first CQE of a ring without taking it, so that nothing is copied out of it.
bool first_cqe_arrives(const CompletionRing& cq) {
  const volatile uint8_t* last_byte = cq.start + cq.stride - 1;
  return eventually([&] { return *last_byte >> 4 != MLX5_CQE_INVALID; }, kDeadline);
}

/// The scatter flags that a message of `length` gets in a CQE of `cqe_size`.
int scatter_flags(uint32_t length, uint32_t cqe_size) {
  if (length <= 32) return MLX5_INLINE_SCATTER_32;
  return length <= 64 && cqe_size == 128 ? MLX5_INLINE_SCATTER_64 : 0;
}

int scatter_flags(const Completion& completion, uint32_t cqe_size) {
  return completion.slot[cqe_size - 1] & (MLX5_INLINE_SCATTER_32 | MLX5_INLINE_SCATTER_64);
}

class ScatterToCqe : public testing::TestWithParam<uint16_t> {
 protected:
  static constexpr std::array<uint32_t, 6> kLengths{1, 32, 33, 64, 65, 8};
  const uint16_t cqe_size_ = GetParam();
};
INSTANTIATE_TEST_SUITE_P(, ScatterToCqe, testing::Values(64, 128),
                         testing::PrintToStringParamName());

TEST_P(ScatterToCqe, AShortSendArrivesInTheCqeAndNotInItsBuffer) {
  for (const uint32_t length : kLengths) {
    SCOPED_TRACE(testing::Message() << length << " bytes");
    Pair pair(kConnectX6, {.path = Path::ByHand, .mlx5_cqe_size = cqe_size_});
    auto& [requester, responder] = pair;
    ASSERT_EQ(responder.direct().receive_cq_ring().stride, cqe_size_);
    requester.buffer.fill(length);
    responder.post_receive(responder.buffer.sge());
    requester.post(Request::send(requester.buffer.sge(0, length)).with_immediate(9));

    ASSERT_TRUE(first_cqe_arrives(responder.direct().receive_cq_ring()));
    EXPECT_EQ(responder.buffer.is_zero(), scatter_flags(length, cqe_size_) != 0);
    const Completion completion = responder.next_receive();
    EXPECT_EQ(scatter_flags(completion, cqe_size_), scatter_flags(length, cqe_size_));
    EXPECT_EQ(completion.immediate(), 9U);
    EXPECT_TRUE(responder.buffer.holds(length, 0, length));
  }
}

TEST_P(ScatterToCqe, TheLibraryFindsTheDataOfShortSends) {
  Pair pair(kConnectX6, {.cq_depth = 3, .mlx5_cqe_size = cqe_size_});
  auto& [requester, responder] = pair;
  for (uint32_t length = 2; length <= 70; ++length) {
    requester.buffer.fill(length, 0, length);
    responder.post_receive({responder.buffer.sge(0, 1), responder.buffer.sge(1, 100)});
    ASSERT_TRUE(succeeded(requester.run(Request::send(requester.buffer.sge(0, length)))));
    ASSERT_EQ(responder.next_receive().byte_len, length);
    ASSERT_TRUE(responder.buffer.holds(length, 0, length));
  }
}

// By hand, because libmlx5 44 looks in the wrong half of a 128-byte CQE for a requester's data.
TEST_P(ScatterToCqe, AShortResponseArrivesInTheCqeWhenTheRequesterAllowsIt) {
  const EndpointOptions by_signaling_all{
      .path = Path::ByHand, .signal_all = true, .mlx5_cqe_size = cqe_size_};
  const EndpointOptions by_flag{.path = Path::ByHand,
                                .mlx5_qp_flags = MLX5DV_QP_CREATE_ALLOW_SCATTER_TO_CQE,
                                .mlx5_cqe_size = cqe_size_};
  for (const EndpointOptions& options : {by_signaling_all, by_flag}) {
    Pair pair(kConnectX6, options);
    auto& [requester, responder] = pair;
    for (const uint32_t length : kLengths) {
      responder.buffer.fill(length);
      const Completion completion =
          requester.run(Request::read(requester.buffer.sge(0, length), responder.buffer.remote()));
      EXPECT_EQ(scatter_flags(completion, cqe_size_), scatter_flags(length, cqe_size_)) << length;
      EXPECT_TRUE(requester.buffer.holds(length, 0, length)) << length;
    }
    responder.buffer.set_word(0, 0x0102'0304'0506'0708);
    const Request add =
        Request::fetch_add(requester.buffer.sge(0, 8), responder.buffer.remote(), 1);
    EXPECT_TRUE(requester.run(add).scattered_to_cqe);
    // In a CQE the answer is big-endian, and libmlx5 copies it as it is.
    EXPECT_EQ(be64toh(requester.buffer.word(0)), 0x0102'0304'0506'0708U);
  }
}

TEST_P(ScatterToCqe, ARequesterDoesNotGetItByDefault) {
  Pair pair(kConnectX6, {.path = Path::ByHand, .mlx5_cqe_size = cqe_size_});
  auto& [requester, responder] = pair;
  responder.buffer.fill(1);
  const Request read = Request::read(requester.buffer.sge(0, 8), responder.buffer.remote());
  EXPECT_FALSE(requester.run(read).scattered_to_cqe);
  EXPECT_TRUE(requester.buffer.holds(1, 0, 8));
}

TEST_P(ScatterToCqe, ItCanBeTurnedOff) {
  Pair pair(kConnectX6, {.path = Path::ByHand,
                         .signal_all = true,
                         .mlx5_qp_flags = MLX5DV_QP_CREATE_DISABLE_SCATTER_TO_CQE,
                         .mlx5_cqe_size = cqe_size_});
  auto& [requester, responder] = pair;
  requester.buffer.fill(1, 0, 8);
  responder.post_receive(responder.buffer.sge());
  ASSERT_TRUE(succeeded(requester.run(Request::send(requester.buffer.sge(0, 8)))));
  EXPECT_FALSE(responder.next_receive().scattered_to_cqe);
  const Request read = Request::read(requester.buffer.sge(8, 8), responder.buffer.remote());
  EXPECT_FALSE(requester.run(read).scattered_to_cqe);
  EXPECT_TRUE(requester.buffer.holds(1, 8, 8));
}

}  // namespace
}  // namespace hcasim::test
