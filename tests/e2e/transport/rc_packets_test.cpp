// What a program can see of the packets of a reliable connection: their size, their sequence
// numbers and the limits on outstanding READs.

#include <algorithm>
#include <array>

#include "tests/e2e/transport/helpers.hpp"

namespace hcasim::test {
namespace {

constexpr std::array kMtus{IBV_MTU_256, IBV_MTU_512, IBV_MTU_1024, IBV_MTU_2048, IBV_MTU_4096};
constexpr uint32_t kPsnCount = 1U << 24;

size_t bytes_in(ibv_mtu mtu) { return size_t{128} << mtu; }

/// Two endpoints that need not agree on how they are connected.
struct Mismatched {
  Mismatched(std::string_view device, const EndpointOptions& options,
             const ConnectOptions& of_requester, const ConnectOptions& of_responder)
      : requester(device, options), responder(device, options) {
    requester.connect(responder.address(), of_requester);
    responder.connect(requester.address(), of_responder);
    requester.buffer.fill(1);
  }

  Completion write(size_t length) {
    return requester.run(
        Request::write(requester.buffer.sge(0, length), responder.buffer.remote()));
  }

  Endpoint requester;
  Endpoint responder;
};

class PathMtu : public DeviceTest {};
HCASIM_TEST_BOTH_PATHS(PathMtu);

TEST_P(PathMtu, MessagesAroundEachPacketBoundaryArriveWhole) {
  uint32_t seed = 0;
  for (const ibv_mtu mtu : kMtus) {
    Pair pair(device(), options(), {.mtu = mtu});
    auto& [requester, responder] = pair;
    const size_t packet = bytes_in(mtu);
    for (const size_t length : {packet - 1, packet, packet + 1, 2 * packet, 3 * packet + 2}) {
      SCOPED_TRACE(testing::Message() << length << " bytes in packets of " << packet);
      const auto arrived = [&](Buffer& buffer) {
        const bool whole = buffer.holds(seed, 0, length) && buffer.is_zero(length);
        buffer.clear();
        return whole;
      };
      const ibv_sge local = requester.buffer.sge(0, length);
      requester.buffer.fill(++seed, 0, length);

      responder.post_receive(responder.buffer.sge());
      ASSERT_TRUE(succeeded(requester.run(Request::send(local))));
      EXPECT_EQ(responder.next_receive().byte_len, length);
      EXPECT_TRUE(arrived(responder.buffer));

      responder.post_receive({});
      ASSERT_TRUE(succeeded(requester.run(write_at(pair, 0, length).with_immediate(seed))));
      const Completion notice = responder.next_receive();
      EXPECT_EQ(notice.byte_len, length);
      EXPECT_EQ(notice.immediate(), seed);

      requester.buffer.clear();
      ASSERT_TRUE(succeeded(requester.run(Request::read(local, responder.buffer.remote()))));
      EXPECT_TRUE(arrived(responder.buffer));
      EXPECT_TRUE(arrived(requester.buffer));
    }
  }
}

TEST_P(PathMtu, PacketsCutAcrossGatherAndScatterEntries) {
  Pair pair(device(), options(), {.mtu = IBV_MTU_256});
  auto& [requester, responder] = pair;
  const Buffer& from = requester.buffer;
  const Buffer& to = responder.buffer;
  requester.buffer.fill(1, 0, 1500);
  responder.post_receive({to.sge(0, 257), to.sge(257, 254), to.sge(511, 2), to.sge(513, 2000)});

  ASSERT_TRUE(succeeded(requester.run(
      Request::send({from.sge(0, 1), from.sge(1, 700), from.sge(701, 67), from.sge(768, 732)}))));
  EXPECT_EQ(responder.next_receive().byte_len, 1500U);
  EXPECT_TRUE(to.holds(1, 0, 1500));
  EXPECT_TRUE(to.is_zero(1500));
}

TEST_P(PathMtu, WriteThatLeavesTheRegionLandsItsEarlierPackets) {
  for (const ibv_mtu mtu : kMtus) {
    const size_t packet = bytes_in(mtu);
    SCOPED_TRACE(packet);
    Pair pair(device(), options(), {.mtu = mtu});
    auto& [requester, responder] = pair;
    const size_t start = responder.buffer.size() - 2 * packet - packet / 2;
    requester.buffer.fill(1);

    EXPECT_TRUE(has_status(requester.run(Request::write(requester.buffer.sge(0, 4 * packet),
                                                        responder.buffer.remote(start))),
                           IBV_WC_REM_ACCESS_ERR));
    EXPECT_TRUE(responder.buffer.holds(1, start, 2 * packet));
    EXPECT_TRUE(responder.buffer.is_zero(start + 2 * packet));
    EXPECT_TRUE(responder.buffer.canaries_intact());
  }
}

TEST_P(PathMtu, MismatchGoesUnnoticedUntilAMessageExceedsTheSmallerOne) {
  for (const auto& [ours, theirs] :
       {std::pair{IBV_MTU_4096, IBV_MTU_1024}, std::pair{IBV_MTU_1024, IBV_MTU_4096}}) {
    SCOPED_TRACE(bytes_in(ours));
    Mismatched pair(device(), options(), {.mtu = ours}, {.mtu = theirs});
    EXPECT_TRUE(succeeded(pair.write(1024)));

    const Completion refused = pair.write(1028);
    EXPECT_TRUE(has_status(refused, IBV_WC_REM_INV_REQ_ERR));
    if (is_mlx5()) {
      EXPECT_EQ(refused.vendor_err, 0x8aU);
    }
    EXPECT_TRUE(reaches(pair.responder, IBV_QPS_ERR));
    EXPECT_TRUE(pair.responder.buffer.is_zero(1024));
  }
}

TEST_P(PathMtu, ReadFailsWhenItsResponsesHaveAnotherSize) {
  for (const ibv_mtu theirs : {IBV_MTU_256, IBV_MTU_4096}) {
    Mismatched pair(device(), options(), kNoRetries, {.mtu = theirs});
    EXPECT_FALSE(succeeded(pair.requester.run(
        Request::read(pair.requester.buffer.sge(0, 4096), pair.responder.buffer.remote()))));
    EXPECT_EQ(pair.requester.state(), IBV_QPS_ERR);
  }
}

class SequenceNumbers : public DeviceTest {};
HCASIM_TEST_BOTH_PATHS(SequenceNumbers);

TEST_P(SequenceNumbers, EachPacketTakesOne) {
  for (const ibv_mtu mtu : kMtus) {
    Pair pair(device(), options(), {.mtu = mtu, .send_psn = 100, .receive_psn = 7});
    const size_t packet = bytes_in(mtu);
    const Buffer& local = pair.requester.buffer;
    const Remote remote = pair.responder.buffer.remote();
    uint32_t expected = 100;
    for (const auto& [request, packets] : {
             std::pair{Request::write({}, remote), 1},
             std::pair{Request::write(local.sge(0, packet), remote), 1},
             std::pair{Request::write(local.sge(0, packet + 1), remote), 2},
             std::pair{Request::read(local.sge(0, 5 * packet), remote), 5},  // Of the responses.
             std::pair{Request::fetch_add(local.sge(0, 8), remote, 1), 1},
         }) {
      ASSERT_TRUE(succeeded(pair.requester.run(request)));
      expected += packets;
      EXPECT_EQ(pair.requester.query().sq_psn, expected);
      EXPECT_EQ(pair.responder.query().rq_psn, expected);
    }
    EXPECT_EQ(pair.requester.query().rq_psn, 7U);
  }
}

TEST_P(SequenceNumbers, WrapAtEveryPointOfABurst) {
  constexpr size_t kThreePackets = 700;
  constexpr uint32_t kBurst = 3 + 3 + 1 + 3;
  for (uint32_t before_wrap = 1; before_wrap <= kBurst; ++before_wrap) {
    SCOPED_TRACE(before_wrap);
    Pair pair(device(), options(), {.mtu = IBV_MTU_256, .send_psn = kPsnCount - before_wrap});
    auto& [requester, responder] = pair;
    requester.buffer.fill(1, 0, kThreePackets);
    responder.post_receive(responder.buffer.sge(1024, kThreePackets));

    requester.post(write_at(pair, 0, kThreePackets));
    requester.post(
        Request::read(requester.buffer.sge(1024, kThreePackets), responder.buffer.remote()));
    requester.post(
        Request::fetch_add(requester.buffer.sge(2048, 8), responder.buffer.remote(2048), 5));
    requester.post(Request::send(requester.buffer.sge(0, kThreePackets)));
    for (int count = 0; count < 4; ++count) ASSERT_TRUE(succeeded(requester.next_send()));
    ASSERT_TRUE(succeeded(responder.next_receive()));

    EXPECT_TRUE(requester.buffer.holds(1, 1024, kThreePackets));
    EXPECT_TRUE(responder.buffer.holds(1, 1024, kThreePackets));
    EXPECT_EQ(responder.buffer.word(2048), 5U);
    EXPECT_EQ(responder.query().rq_psn, kBurst - before_wrap);
  }
}

TEST_P(SequenceNumbers, RequesterThatIsAheadRunsOutOfRetries) {
  ConnectOptions ahead = kNoRetries;
  ahead.send_psn += 10;
  Mismatched pair(device(), options(), ahead, {});

  EXPECT_TRUE(has_status(pair.write(kMessage), IBV_WC_RETRY_EXC_ERR));
  EXPECT_TRUE(pair.responder.buffer.is_zero());
  EXPECT_EQ(pair.responder.state(), IBV_QPS_RTS);
}

TEST_P(SequenceNumbers, RequesterThatIsOneBehindLosesAWriteWithoutError) {
  Mismatched pair(device(), options(), {.send_psn = 41}, {.receive_psn = 42});

  // The responder takes it for a duplicate, which it acknowledges and does not execute.
  EXPECT_TRUE(succeeded(pair.write(kMessage)));
  EXPECT_TRUE(pair.responder.buffer.is_zero());

  EXPECT_TRUE(succeeded(pair.write(kMessage)));
  EXPECT_TRUE(pair.responder.buffer.holds(1, 0, kMessage));
}

class ReadLimits : public DeviceTest {};
HCASIM_TEST_BOTH_PATHS(ReadLimits);

TEST_P(ReadLimits, RequestsBeyondTheRequestersLimitWaitTheirTurn) {
  constexpr uint64_t kRounds = 12;
  constexpr size_t kLength = 4096;
  // The drivers write a limit as its logarithm, so 0 allows one.
  for (const uint8_t limit : {0, 1, 2, 16}) {
    SCOPED_TRACE(int{limit});
    Pair pair(device(), options(),
              {.max_rd_atomic = limit, .max_dest_rd_atomic = std::max<uint8_t>(limit, 1)});
    auto& [requester, responder] = pair;
    const size_t counter = kRounds * kLength;
    responder.buffer.fill(1, 0, counter);

    for (uint64_t round = 0; round < kRounds; ++round) {
      requester.post(Request::read(requester.buffer.sge(round * kLength, kLength),
                                   responder.buffer.remote(round * kLength))
                         .with_id(2 * round));
      requester.post(Request::fetch_add(requester.buffer.sge(counter + 8 * round, 8),
                                        responder.buffer.remote(counter), 1)
                         .with_id(2 * round + 1));
    }
    for (uint64_t id = 0; id < 2 * kRounds; ++id) {
      const Completion completion = requester.next_send();
      ASSERT_TRUE(succeeded(completion));
      ASSERT_EQ(completion.wr_id, id);
    }
    EXPECT_TRUE(requester.buffer.holds(1, 0, counter));
    EXPECT_EQ(responder.buffer.word(counter), kRounds);
  }
}

TEST_P(ReadLimits, ResponderWithoutResourcesRefusesReadsAndAtomicsButNotWrites) {
  for (const bool atomic : {false, true}) {
    Mismatched pair(device(), options(), {}, {.max_dest_rd_atomic = 0});
    const ibv_sge into = pair.requester.buffer.sge(0, 8);
    const Remote remote = pair.responder.buffer.remote();
    EXPECT_TRUE(succeeded(pair.write(kMessage)));
    EXPECT_TRUE(has_status(pair.requester.run(atomic ? Request::fetch_add(into, remote, 1)
                                                     : Request::read(into, remote)),
                           IBV_WC_REM_INV_REQ_ERR));
  }
}

class ReadLimitsThroughVerbs : public DeviceTest {};
HCASIM_TEST_THROUGH_VERBS(ReadLimitsThroughVerbs);

TEST_P(ReadLimitsThroughVerbs, MoreReadsThanTheResponderTakesAreAnInvalidRequest) {
  constexpr size_t kReads = 16;
  Mismatched pair(device(), {.buffer_size = 4 << 20}, {.max_rd_atomic = kReads},
                  {.max_dest_rd_atomic = 1});
  const std::vector reads(
      kReads, Request::read(pair.requester.buffer.sge(), pair.responder.buffer.remote()));
  ASSERT_EQ(post_list(pair.requester.qp(), reads).error, 0);

  Completion completion = pair.requester.next_send();
  for (size_t taken = 1; taken < kReads && succeeded(completion); ++taken) {
    completion = pair.requester.next_send();
  }
  EXPECT_TRUE(has_status(completion, IBV_WC_REM_INV_REQ_ERR));
}

}  // namespace
}  // namespace hcasim::test
