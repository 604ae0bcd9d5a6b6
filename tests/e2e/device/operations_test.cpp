// Each operation on an RC QP. Each runs at least twice, since the first WQE and the first CQE of a
// queue are special in both families.

#include <array>

#include "tests/support/fixture.hpp"
#include "tests/support/wqe_parts.hpp"

namespace hcasim::test {
namespace {

/// Within a CQE, within a packet, and over several packets.
constexpr std::array<uint32_t, 6> kLengths{1, 32, 33, 1024, 1025, 40'001};

class CheckedPairTest : public PairTest {
 protected:
  /// Runs the request and checks its completion.
  Completion complete(const Request& request, ibv_wc_opcode opcode) {
    const Completion completion = requester_.run(request.with_id(++id_));
    EXPECT_TRUE(succeeded(completion));
    EXPECT_EQ(completion.opcode, opcode);
    EXPECT_EQ(completion.wr_id, id_);
    EXPECT_EQ(completion.qp_num, requester_.qp()->qp_num);
    return completion;
  }

  Completion expect_received(ibv_wc_opcode opcode, uint32_t length) {
    const Completion completion = responder_.next_receive();
    EXPECT_TRUE(succeeded(completion));
    EXPECT_EQ(completion.opcode, opcode);
    EXPECT_EQ(completion.byte_len, length);
    EXPECT_EQ(completion.qp_num, responder_.qp()->qp_num);
    return completion;
  }

  /// `buffer` holds `length` bytes of the pattern at `offset`, and nothing else. Clears it.
  static void expect_only(Buffer& buffer, uint32_t seed, size_t offset, size_t length) {
    EXPECT_TRUE(buffer.is_zero(0, offset)) << length << " bytes";
    EXPECT_TRUE(buffer.holds(seed, offset, length)) << length << " bytes";
    EXPECT_TRUE(buffer.is_zero(offset + length)) << length << " bytes";
    buffer.clear();
  }

 private:
  uint64_t id_ = 0x1234'5678'0000'0000;
};

class Operations : public CheckedPairTest {};
HCASIM_TEST_BOTH_PATHS(Operations);

TEST_P(Operations, Send) {
  for (const uint32_t length : kLengths) {
    local_.fill(length, 3, length);
    responder_.post_receive(remote_.sge(5, 50'000), length);
    complete(Request::send(local_.sge(3, length)), IBV_WC_SEND);
    const Completion received = expect_received(IBV_WC_RECV, length);
    EXPECT_EQ(received.wr_id, length);
    EXPECT_FALSE(received.wc_flags & IBV_WC_WITH_IMM);
    expect_only(remote_, length, 5, length);
  }
}

TEST_P(Operations, SendWithImmediate) {
  for (const uint32_t length : kLengths) {
    local_.fill(length, 0, length);
    responder_.post_receive(remote_.sge(0, length));
    complete(Request::send(local_.sge(0, length)).with_immediate(0xa1b2'0000 + length),
             IBV_WC_SEND);
    const Completion received = expect_received(IBV_WC_RECV, length);
    EXPECT_TRUE(received.wc_flags & IBV_WC_WITH_IMM);
    EXPECT_EQ(received.immediate(), 0xa1b2'0000 + length);
    expect_only(remote_, length, 0, length);
  }
}

TEST_P(Operations, Write) {
  responder_.post_receive(remote_.sge());
  for (const uint32_t length : kLengths) {
    local_.fill(length, 3, length);
    complete(Request::write(local_.sge(3, length), remote_.remote(7)), IBV_WC_RDMA_WRITE);
    expect_only(remote_, length, 7, length);
  }
  EXPECT_TRUE(stays_quiet(responder_));
}

TEST_P(Operations, WriteWithImmediateTakesAReceiveButNotItsMemory) {
  for (const uint32_t length : kLengths) {
    local_.fill(length, 0, length);
    responder_.post_receive(remote_.sge(0, 64), length);
    complete(Request::write(local_.sge(0, length), remote_.remote(64)).with_immediate(~length),
             IBV_WC_RDMA_WRITE);
    const Completion received = expect_received(IBV_WC_RECV_RDMA_WITH_IMM, length);
    EXPECT_EQ(received.wr_id, length);
    EXPECT_TRUE(received.wc_flags & IBV_WC_WITH_IMM);
    EXPECT_EQ(received.immediate(), ~length);
    expect_only(remote_, length, 64, length);
  }
}

TEST_P(Operations, Read) {
  for (const uint32_t length : kLengths) {
    remote_.fill(length, 7, length);
    const Request read = Request::read(local_.sge(3, length), remote_.remote(7));
    EXPECT_EQ(complete(read, IBV_WC_RDMA_READ).byte_len, length);
    expect_only(local_, length, 3, length);
  }
}

TEST_P(Operations, CompareAndSwap) {
  constexpr uint64_t kFirst = 0x0102'0304'0506'0708;
  constexpr uint64_t kSecond = 0x1112'1314'1516'1718;
  remote_.set_word(8, kFirst);
  const Request swap = Request::compare_swap(local_.sge(0, 8), remote_.remote(8), kFirst, kSecond);
  EXPECT_EQ(complete(swap, IBV_WC_COMP_SWAP).byte_len, 8U);
  EXPECT_EQ(local_.word(0), kFirst);
  EXPECT_EQ(remote_.word(8), kSecond);

  complete(Request::compare_swap(local_.sge(0, 8), remote_.remote(8), kFirst, 1), IBV_WC_COMP_SWAP);
  EXPECT_EQ(local_.word(0), kSecond);
  EXPECT_EQ(remote_.word(8), kSecond);
}

TEST_P(Operations, FetchAndAddCarriesAndWraps) {
  remote_.set_word(8, 0xffff'ffff);
  const Request add = Request::fetch_add(local_.sge(0, 8), remote_.remote(8), 1);
  EXPECT_EQ(complete(add, IBV_WC_FETCH_ADD).byte_len, 8U);
  EXPECT_EQ(local_.word(0), 0xffff'ffffU);
  EXPECT_EQ(remote_.word(8), 0x1'0000'0000U);

  complete(Request::fetch_add(local_.sge(0, 8), remote_.remote(8), -uint64_t{2}), IBV_WC_FETCH_ADD);
  EXPECT_EQ(local_.word(0), 0x1'0000'0000U);
  EXPECT_EQ(remote_.word(8), 0xffff'fffeU);
  EXPECT_TRUE(remote_.is_zero(16));
}

TEST_P(Operations, InlineDataOfEveryLengthIsCopiedWhenPostedAndNeedsNoKey) {
  for (uint32_t length = 1; length <= requester_.capabilities().max_inline_data; ++length) {
    Bytes data = pattern(length, length);
    const ibv_sge unregistered{reinterpret_cast<uintptr_t>(data.data()), length, 0};
    requester_.post(Request::send(unregistered).inlined());
    requester_.post(Request::write(unregistered, remote_.remote(4096)).inlined());
    data.assign(length, 0);
    responder_.post_receive(remote_.sge(0, 4096));

    ASSERT_TRUE(succeeded(requester_.next_send()));
    ASSERT_TRUE(succeeded(requester_.next_send()));
    expect_received(IBV_WC_RECV, length);
    ASSERT_TRUE(remote_.holds(length, 0, length)) << length << " bytes";
    ASSERT_TRUE(remote_.holds(length, 4096, length)) << length << " bytes";
  }
}

TEST_P(Operations, ASendGathersAndItsReceiveScatters) {
  for (const uint32_t seed : {1, 2}) {
    local_.fill(seed);
    // The pieces end neither together nor at packet boundaries.
    responder_.post_receive({remote_.sge(9000, 7), remote_.sge(0, 1500), remote_.sge(3000, 4000)});
    complete(Request::send({local_.sge(0, 1), local_.sge(1, 2000), local_.sge(2001, 999)}),
             IBV_WC_SEND);
    expect_received(IBV_WC_RECV, 3000);
    EXPECT_EQ(remote_.bytes(9000, 7), local_.bytes(0, 7));
    EXPECT_EQ(remote_.bytes(0, 1500), local_.bytes(7, 1500));
    EXPECT_EQ(remote_.bytes(3000, 1493), local_.bytes(1507, 1493));
    EXPECT_TRUE(remote_.is_zero(4493, 4507));
  }
}

TEST_P(Operations, TheLongestListsGatherAndScatterAcrossRegions) {
  constexpr size_t kEntries = 30;
  constexpr size_t kPiece = 77;
  Pair pair(device(), options({.max_sge = kEntries}));
  auto& [requester, responder] = pair;
  std::vector<Buffer> pieces;
  SgeList list;
  for (size_t i = 0; i < kEntries; ++i) {
    list.push_back(pieces.emplace_back(requester.context().pd(), kPiece).sge());
  }
  for (const uint32_t seed : {1, 2}) {
    responder.buffer.fill(seed, 0, kEntries * kPiece);
    ASSERT_TRUE(succeeded(requester.run(Request::read(list, responder.buffer.remote()))));
    for (size_t i = 0; i < kEntries; ++i) {
      EXPECT_EQ(pieces[i].bytes(), responder.buffer.bytes(i * kPiece, kPiece));
      EXPECT_TRUE(pieces[i].canaries_intact());
    }
    ASSERT_TRUE(succeeded(requester.run(Request::write(list, responder.buffer.remote(8192)))));
    EXPECT_TRUE(responder.buffer.holds(seed, 8192, kEntries * kPiece));
  }
}

TEST_P(Operations, AMessageMayBeEmptyAndThenNeedsNoValidKey) {
  for (const uint32_t round : {1, 2}) {
    responder_.post_receive({});
    responder_.post_receive({});
    complete(Request::send({}), IBV_WC_SEND);
    complete(Request::write({}, Remote{}).with_immediate(round), IBV_WC_RDMA_WRITE);
    EXPECT_EQ(complete(Request::read({}, Remote{}), IBV_WC_RDMA_READ).byte_len, 0U);
    expect_received(IBV_WC_RECV, 0);
    EXPECT_EQ(expect_received(IBV_WC_RECV_RDMA_WITH_IMM, 0).immediate(), round);
  }
}

TEST_P(Operations, MessagesOfManyMegabytesArriveWhole) {
  Pair pair(device(), options({.buffer_size = (size_t{8} << 20) + 1}), {.mtu = IBV_MTU_4096});
  Buffer& local = pair.requester.buffer;
  Buffer& remote = pair.responder.buffer;
  local.fill(1);
  ASSERT_TRUE(succeeded(pair.requester.run(Request::write(local.sge(), remote.remote()))));
  EXPECT_TRUE(remote.holds(1));
  remote.fill(2);
  ASSERT_TRUE(succeeded(pair.requester.run(Request::read(local.sge(), remote.remote()))));
  EXPECT_TRUE(local.holds(2));
  EXPECT_TRUE(local.canaries_intact() && remote.canaries_intact());
}

TEST_P(Operations, AFenceHoldsARequestUntilTheReadBeforeItHasLanded) {
  constexpr size_t kLength = 20'000;
  for (const uint32_t seed : {1, 2}) {
    remote_.fill(seed, 0, kLength);
    requester_.post(Request::read(local_.sge(0, kLength), remote_.remote()).unsignaled());
    complete(Request::write(local_.sge(0, kLength), remote_.remote(kLength)).fenced(),
             IBV_WC_RDMA_WRITE);
    EXPECT_TRUE(remote_.holds(seed, kLength, kLength));
  }
}

TEST_P(Operations, UnsignaledRequestsRunButDoNotComplete) {
  local_.fill(1);
  for (const size_t start : {0, 1000}) {
    for (size_t offset = start; offset < start + 900; offset += 100) {
      requester_.post(Request::write(local_.sge(offset, 100), remote_.remote(offset)).unsignaled());
    }
    complete(Request::write(local_.sge(start + 900, 100), remote_.remote(start + 900)),
             IBV_WC_RDMA_WRITE);
    EXPECT_TRUE(remote_.holds(1, 0, start + 1000));
  }
  EXPECT_TRUE(stays_quiet(requester_));
}

TEST_P(Operations, MixedRequestsCompleteInTheOrderPosted) {
  const std::array requests{Request::read(local_.sge(1000, 30'000), remote_.remote(1000)),
                            Request::write(local_.sge(0, 8), remote_.remote(8)),
                            Request::fetch_add(local_.sge(8, 8), remote_.remote(), 1)};
  constexpr uint64_t kCount = 60;
  for (uint64_t id = 0; id < kCount; ++id) requester_.post(requests[id % 3].with_id(id));
  for (uint64_t id = 0; id < kCount; ++id) {
    const Completion completion = requester_.next_send();
    ASSERT_TRUE(succeeded(completion));
    ASSERT_EQ(completion.wr_id, id);
  }
  EXPECT_EQ(remote_.word(0), kCount / 3);
}

class VerbsOperations : public CheckedPairTest {};
HCASIM_TEST_THROUGH_VERBS(VerbsOperations);

TEST_P(VerbsOperations, AnEntryOfLengthZeroAddsNothing) {
  local_.fill(1);
  for (const uint32_t length : {0, 100}) {
    responder_.post_receive(remote_.sge());
    complete(Request::send({local_.sge(500, 0), local_.sge(0, length)}), IBV_WC_SEND);
    expect_received(IBV_WC_RECV, length);
    expect_only(remote_, 1, 0, length);
  }
}

TEST_P(VerbsOperations, AQpThatSignalsAllCompletesEveryRequest) {
  Pair pair(device(), {.signal_all = true});
  auto& [requester, responder] = pair;
  for (const uint32_t length : {8, 500}) {
    responder.buffer.fill(length);
    const Request read = Request::read(requester.buffer.sge(0, length), responder.buffer.remote());
    ASSERT_TRUE(succeeded(requester.run(read.unsignaled())));
    EXPECT_TRUE(requester.buffer.holds(length, 0, length));
  }
}

class HandBuiltOperations : public CheckedPairTest {};
HCASIM_TEST_BY_HAND(HandBuiltOperations);

TEST_P(HandBuiltOperations, ANopCompletesAndSendsNothing) {
  const uint32_t psn = requester_.query().sq_psn;
  responder_.post_receive(remote_.sge());
  for (const uint16_t index : {1, 3}) {
    requester_.post(Request::nop().unsignaled());
    EXPECT_EQ(complete(Request::nop(), IBV_WC_DRIVER1).wqe_counter, index);
  }
  EXPECT_TRUE(stays_quiet(responder_));
  EXPECT_EQ(requester_.query().sq_psn, psn);
}

TEST_P(HandBuiltOperations, AByteCountOfZeroMeansTwoGibibytes) {
  responder_.post_receive(remote_.sge());
  EXPECT_TRUE(has_status(requester_.run(Request::send(local_.sge(0, 0))), IBV_WC_LOC_LEN_ERR));
}

TEST_P(HandBuiltOperations, AnEmptyInlineSegmentIsAnEmptyMessage) {
  for (int round = 0; round < 2; ++round) {
    responder_.post_receive(remote_.sge());
    complete(Request::send({}).inlined(), IBV_WC_SEND);
    expect_received(IBV_WC_RECV, 0);
  }
}

TEST_P(HandBuiltOperations, APointerMayFollowInlineData) {
  DirectQueues& queues = requester_.direct();
  for (const uint32_t seed : {1, 2}) {
    local_.fill(seed);
    Bytes wqe = queues.encode(Request::send(local_.sge(0, 10)).inlined());
    const Bytes pointed = queues.encode(Request::send(local_.sge(10, 500)));
    wqe.insert(wqe.end(), pointed.begin() + kSegmentSize, pointed.end());
    wqe[kWqeSizeByte] = wqe.size() / kSegmentSize;

    responder_.post_receive(remote_.sge());
    queues.write(wqe);
    queues.ring();
    EXPECT_TRUE(succeeded(requester_.next_send()));
    expect_received(IBV_WC_RECV, 510);
    expect_only(remote_, seed, 0, 510);
  }
}

}  // namespace
}  // namespace hcasim::test
