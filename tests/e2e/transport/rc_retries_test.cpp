// A reliable connection whose peer does not answer, or has no receive posted. Times are checked
// from below only, which a busy machine cannot upset.

#include <chrono>

#include "tests/e2e/transport/helpers.hpp"

namespace hcasim::test {
namespace {

using namespace std::chrono_literals;
using Clock = std::chrono::steady_clock;

class Retries : public DeviceTest {
 protected:
  Retries() { requester_.buffer.fill(1); }

  Request write() const {
    return Request::write(requester_.buffer.sge(0, kMessage), responder_.buffer.remote());
  }

  void expect_retry_exceeded() {
    const Completion completion = requester_.run(write());
    EXPECT_TRUE(has_status(completion, IBV_WC_RETRY_EXC_ERR));
    if (is_mlx5()) {
      EXPECT_EQ(completion.vendor_err, 0x81U);
    }
    EXPECT_EQ(requester_.state(), IBV_QPS_ERR);
  }

  Endpoint requester_{device(), options()};
  Endpoint responder_{device(), options()};
};
HCASIM_TEST_BOTH_PATHS(Retries);

TEST_P(Retries, RunOutOnAWrongLid) {
  Address wrong = responder_.address();
  wrong.lid = 0xbeef;
  requester_.connect(wrong, kNoRetries);
  responder_.connect(requester_.address());
  expect_retry_exceeded();
  EXPECT_TRUE(responder_.buffer.is_zero());
}

TEST_P(Retries, RunOutOnTheLidOfAnotherAdapter) {
  Address wrong = responder_.address();
  wrong.lid = Context(is_mlx5() ? kConnectX3 : kConnectX6).port_attributes().lid;
  requester_.connect(wrong, kNoRetries);
  responder_.connect(requester_.address());
  expect_retry_exceeded();
  EXPECT_TRUE(responder_.buffer.is_zero());
}

TEST_P(Retries, RunOutOnAWrongQpNumber) {
  Address wrong = responder_.address();
  wrong.qpn += 0x1'0000;
  requester_.connect(wrong, kNoRetries);
  responder_.connect(requester_.address());
  expect_retry_exceeded();
  EXPECT_TRUE(responder_.buffer.is_zero());
}

TEST_P(Retries, RunOutOnAPeerOfAnotherTransport) {
  Endpoint unreliable(device(), {.type = IBV_QPT_UC});
  requester_.connect(unreliable.address(), kNoRetries);
  unreliable.connect(requester_.address());
  unreliable.post_receive(unreliable.buffer.sge());

  EXPECT_TRUE(has_status(requester_.run(Request::send(requester_.buffer.sge(0, kMessage))),
                         IBV_WC_RETRY_EXC_ERR));
  EXPECT_TRUE(stays_quiet(unreliable));
}

TEST_P(Retries, RepeatAnAtomicWhoseAnswerIsLostWithoutExecutingItAgain) {
  Address wrong = requester_.address();
  wrong.qpn += 0x1'0000;
  requester_.connect(responder_.address(), {.timeout = 8, .retry_count = 1});
  responder_.connect(wrong);

  // Packets name no source QP, so the responder cannot tell that it answers to the wrong one.
  EXPECT_TRUE(has_status(requester_.run(Request::fetch_add(requester_.buffer.sge(0, 8),
                                                           responder_.buffer.remote(), 5)),
                         IBV_WC_RETRY_EXC_ERR));
  EXPECT_EQ(responder_.buffer.word(0), 5U);
}

TEST_P(Retries, ReachAPeerThatBecomesReadyLate) {
  requester_.connect(responder_.address(), {.timeout = 17});
  responder_.move_to(IBV_QPS_INIT);
  responder_.post_receive(responder_.buffer.sge(4096, 4096));
  requester_.post(write().with_id(1));
  requester_.post(Request::send(requester_.buffer.sge(0, 4096)).with_id(2));
  EXPECT_TRUE(stays_quiet(requester_));
  EXPECT_TRUE(responder_.buffer.is_zero());

  responder_.move_to(IBV_QPS_RTR, requester_.address());
  for (const uint64_t id : {1, 2}) {
    const Completion completion = requester_.next_send();
    ASSERT_TRUE(succeeded(completion));
    EXPECT_EQ(completion.wr_id, id);
  }
  EXPECT_TRUE(succeeded(responder_.next_receive()));
  EXPECT_TRUE(responder_.buffer.holds(1, 0, kMessage));
  EXPECT_TRUE(responder_.buffer.holds(1, 4096, 4096));
}

TEST_P(Retries, CountOfZeroSendsOnlyOnce) {
  requester_.connect(responder_.address(), kNoRetries);
  requester_.post(write());
  let_device_run(device());
  responder_.connect(requester_.address());

  EXPECT_TRUE(has_status(requester_.next_send(), IBV_WC_RETRY_EXC_ERR));
  EXPECT_TRUE(responder_.buffer.is_zero());
}

TEST_P(Retries, EachTryWaitsForTheTimeout) {
  constexpr auto kTimeout17 = 4096ns * (1 << 17);
  requester_.connect(responder_.address(), {.timeout = 17, .retry_count = 1});
  const auto start = Clock::now();
  expect_retry_exceeded();
  EXPECT_GE(Clock::now() - start, 2 * kTimeout17);
}

TEST_P(Retries, TimeoutOfZeroWaitsForEver) {
  Endpoint patient(device(), options());
  patient.connect(responder_.address(), {.timeout = 0, .retry_count = 0});
  patient.post(Request::send({}).with_id(1));

  requester_.connect(responder_.address(), {.timeout = 1, .retry_count = 1});
  expect_retry_exceeded();
  EXPECT_TRUE(stays_quiet(patient));

  patient.move_to(IBV_QPS_ERR);
  EXPECT_TRUE(flushes_sends(patient, 1, 1));
}

TEST_P(Retries, OldestRequestTakesTheErrorAndTheOthersAreFlushed) {
  requester_.connect(responder_.address(), kNoRetries);
  requester_.post_receive(requester_.buffer.sge(), 9);
  for (uint64_t id = 1; id <= 4; ++id) requester_.post(write().with_id(id).unsignaled());

  const Completion first = requester_.next_send();
  EXPECT_TRUE(has_status(first, IBV_WC_RETRY_EXC_ERR));
  EXPECT_EQ(first.wr_id, 1U);
  EXPECT_TRUE(flushes_sends(requester_, 2, 4));
  EXPECT_TRUE(flushes_receives(requester_, 9, 9));
}

class ReceiverNotReady : public DeviceTest {
 protected:
  static constexpr uint8_t kTimer20Ms = 22;

  static Request send(const Pair& pair, size_t length = kMessage) {
    return Request::send(pair.requester.buffer.sge(0, length));
  }
};
HCASIM_TEST_BOTH_PATHS(ReceiverNotReady);

TEST_P(ReceiverNotReady, WithoutRetriesFailsTheRequesterAlone) {
  for (const bool write : {false, true}) {
    Pair pair(device(), options(), {.rnr_retry = 0});
    const Completion completion =
        pair.requester.run(write ? write_at(pair, 0).with_immediate(1) : send(pair));

    EXPECT_TRUE(has_status(completion, IBV_WC_RNR_RETRY_EXC_ERR));
    if (is_mlx5()) {
      EXPECT_EQ(completion.vendor_err, 0x87U);
    }
    EXPECT_EQ(pair.requester.state(), IBV_QPS_ERR);
    EXPECT_EQ(pair.responder.state(), IBV_QPS_RTS);
    EXPECT_EQ(pending_events(pair.responder.context()), Events{});
  }
}

TEST_P(ReceiverNotReady, EachRetryWaitsForTheRespondersTimer) {
  Pair pair(device(), options(), {.rnr_retry = 6, .min_rnr_timer = 1});
  ASSERT_EQ(modify(pair.responder, {.min_rnr_timer = kTimer20Ms}, IBV_QP_MIN_RNR_TIMER), 0);

  const auto start = Clock::now();
  EXPECT_TRUE(has_status(pair.requester.run(send(pair)), IBV_WC_RNR_RETRY_EXC_ERR));
  EXPECT_GE(Clock::now() - start, 6 * 20'480us);
}

TEST_P(ReceiverNotReady, TimerOfZeroIsTheLongest) {
  Pair pair(device(), options(), {.rnr_retry = 1, .min_rnr_timer = 0});
  const auto start = Clock::now();
  EXPECT_TRUE(has_status(pair.requester.run(send(pair)), IBV_WC_RNR_RETRY_EXC_ERR));
  EXPECT_GE(Clock::now() - start, 655'360us);
}

TEST_P(ReceiverNotReady, SevenRetriesMeansForEver) {
  Pair pair(device(), options(), {.retry_count = 0, .rnr_retry = 7, .min_rnr_timer = 1});
  pair.requester.buffer.fill(1);
  pair.requester.post(send(pair));

  // This lasts for thousands of the other pair's timers.
  Pair slow(device(), options(), {.rnr_retry = 6, .min_rnr_timer = kTimer20Ms});
  ASSERT_TRUE(has_status(slow.requester.run(send(slow)), IBV_WC_RNR_RETRY_EXC_ERR));
  EXPECT_TRUE(stays_quiet(pair.requester));

  pair.responder.post_receive(pair.responder.buffer.sge());
  EXPECT_TRUE(succeeded(pair.requester.next_send()));
  EXPECT_TRUE(succeeded(pair.responder.next_receive()));
  EXPECT_TRUE(pair.responder.buffer.holds(1, 0, kMessage));
}

TEST_P(ReceiverNotReady, HoldsUpLaterRequestsAndRepeatsNoEarlierOne) {
  Pair pair(device(), options());
  auto& [requester, responder] = pair;
  requester.buffer.fill(1, 8192, kMessage);
  const Request add =
      Request::fetch_add(requester.buffer.sge(4096, 8), responder.buffer.remote(4096), 1);
  requester.post(add.with_id(1));
  requester.post(send(pair, 3000).with_id(2));
  requester.post(write_at(pair, 8192).with_id(3));
  requester.post(add.with_id(4));

  EXPECT_EQ(requester.next_send().wr_id, 1U);
  EXPECT_TRUE(stays_quiet(requester));
  EXPECT_TRUE(responder.buffer.is_zero(8192));
  EXPECT_EQ(responder.buffer.word(4096), 1U);

  responder.post_receive(responder.buffer.sge(0, 3000));
  for (const uint64_t id : {2, 3, 4}) {
    const Completion completion = requester.next_send();
    ASSERT_TRUE(succeeded(completion));
    EXPECT_EQ(completion.wr_id, id);
  }
  EXPECT_TRUE(responder.buffer.holds(1, 8192, kMessage));
  EXPECT_EQ(responder.buffer.word(4096), 2U);
}

TEST_P(ReceiverNotReady, LongWriteWithImmediateNeedsItsReceiveOnlyAtTheLastPacket) {
  constexpr size_t kLength = 3000;
  Pair pair(device(), options());
  pair.requester.buffer.fill(1);
  pair.requester.post(write_at(pair, 0, kLength).with_immediate(7));
  EXPECT_TRUE(eventually([&] { return pair.responder.buffer.holds(1, 0, 2048); }));
  EXPECT_TRUE(stays_quiet(pair.requester));

  pair.responder.post_receive({});
  EXPECT_TRUE(succeeded(pair.requester.next_send()));
  const Completion notice = pair.responder.next_receive();
  EXPECT_EQ(notice.byte_len, kLength);
  EXPECT_EQ(notice.immediate(), 7U);
  EXPECT_TRUE(pair.responder.buffer.holds(1, 0, kLength));
}

TEST_P(ReceiverNotReady, SlowReceiverGetsEachMessageOnceAndInOrder) {
  constexpr uint32_t kCount = 40;
  Pair pair(device(), options());
  for (uint32_t index = 0; index < kCount; ++index) {
    pair.requester.post(send(pair, 1500 + index).with_immediate(index));
  }
  for (uint32_t index = 0; index < kCount; ++index) {
    pair.responder.post_receive(pair.responder.buffer.sge());
    const Completion completion = pair.responder.next_receive();
    ASSERT_TRUE(succeeded(completion));
    EXPECT_EQ(completion.immediate(), index);
    EXPECT_EQ(completion.byte_len, 1500 + index);
    ASSERT_TRUE(succeeded(pair.requester.next_send()));
  }
  pair.responder.post_receive(pair.responder.buffer.sge());
  EXPECT_TRUE(stays_quiet(pair.responder));
}

}  // namespace
}  // namespace hcasim::test
