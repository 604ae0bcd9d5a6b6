// Manual mode, chaos and the clock.

#include <set>

#include "tests/e2e/api/manual_fixture.hpp"
#include "tests/support/wqe_parts.hpp"

namespace hcasim::test {
namespace {

using gtest::Broke;
using testing::HasSubstr;

constexpr EndpointOptions kStamped{.path = Path::ByHand,
                                   .wc_flags = IBV_WC_EX_WITH_COMPLETION_TIMESTAMP};

class ManualMode : public ManualPairTest {};
HCASIM_TEST_BOTH_PATHS(ManualMode);

TEST_P(ManualMode, MovesNothingUntilItIsStepped) {
  local_.fill(1);
  requester_.post(write_of(pair_, 100));
  // Neither polls, nor other verbs, nor real time.
  EXPECT_FALSE(
      eventually([&] { return requester_.poll_send() || requester_.state() != IBV_QPS_RTS; },
                 std::chrono::milliseconds(20)));
  EXPECT_TRUE(remote_.is_zero());
  EXPECT_EQ(hcasim_now(), kSecond);

  must(hcasim_run_until_idle());
  EXPECT_THAT(requester_.poll_send(), gtest::Succeeded());
  EXPECT_TRUE(remote_.holds(1, 0, 100));
  EXPECT_FALSE(hcasim_step());
  EXPECT_LT(hcasim_now(), kSecond + 2 * kMicrosecond);
}

TEST_P(ManualMode, AdvancesToTheNanosecond) {
  const hcasim_timing timing{.fetch_ns = 1000, .wire_ns = 20'000, .link_gbps = 8};
  must(hcasim_set_timing(&timing));
  local_.fill(1);
  requester_.post(write_of(pair_, 100));
  must(hcasim_advance(1000 + 100 + 20'000 - 1));
  EXPECT_TRUE(remote_.is_zero());
  must(hcasim_advance(1));
  EXPECT_TRUE(remote_.holds(1, 0, 100));
  must(hcasim_advance(20'000 - 1));
  EXPECT_FALSE(requester_.poll_send());
  must(hcasim_advance(1));
  EXPECT_TRUE(requester_.poll_send());
}

TEST_P(ManualMode, GivesUpOnASendThatWaitsForEver) {
  requester_.post(Request::send(local_.sge(0, 8)));
  EXPECT_EQ(hcasim_run_until_idle(), ETIMEDOUT);
  responder_.post_receive(remote_.sge());
  must(hcasim_run_until_idle());
  EXPECT_THAT(requester_.poll_send(), gtest::Succeeded());
}

TEST_P(ManualMode, RefusesMisuse) {
  EXPECT_EQ(hcasim_begin_manual(2), EALREADY);
  EXPECT_EQ(hcasim_end_manual(), EBUSY);
  EXPECT_THAT(hcasim_last_error(), HasSubstr("still open"));
  EXPECT_EQ(hcasim_set_timing(nullptr), EINVAL);
  const hcasim_timing endless{.wire_ns = UINT64_MAX};
  EXPECT_EQ(hcasim_set_timing(&endless), ERANGE);
  for (const uint64_t span : {UINT64_MAX, UINT64_MAX / 2}) EXPECT_EQ(hcasim_advance(span), ERANGE);

  must(hcasim_advance(uint64_t{50} * 365 * 86400 * kSecond));
  EXPECT_TRUE(succeeded(run(requester_, write_of(pair_, 8))));
}

TEST(OutsideManualMode, ItsCallsAreRefused) {
  const hcasim_timing timing{};
  for (const int result : {hcasim_end_manual(), hcasim_run_until_idle(), hcasim_advance(1),
                           hcasim_set_timing(&timing)}) {
    EXPECT_EQ(result, EINVAL);
  }
  EXPECT_THAT(hcasim_last_error(), HasSubstr("call hcasim_begin_manual first"));
  EXPECT_FALSE(hcasim_step());
}

TEST(OutsideManualMode, DevicesGoOnBesideIt) {
  Pair threaded(kConnectX6);
  must(hcasim_begin_manual(1));
  must(hcasim_inject("fatal"));
  EXPECT_TRUE(succeeded(threaded.requester.run(write_of(threaded, 8))));
  must(hcasim_end_manual());
}

class Latency : public ManualPairTest {};
HCASIM_TEST_ON(Latency, {kConnectX6}, {kConnectX6, Path::ByHand});

TEST_P(Latency, OfASendIsAsDocumented) {
  responder_.post_receive(remote_.sge());
  requester_.post(Request::send(local_.sge(0, 4000)));
  EXPECT_TRUE(succeeded(received(responder_)));
  EXPECT_EQ(hcasim_now(), kSecond + 300 + 160 + 500);
  EXPECT_TRUE(succeeded(sent(requester_)));
  EXPECT_EQ(hcasim_now(), kSecond + 300 + 160 + 500 + 500);
}

TEST_P(Latency, OfAnAnswerIncludesItsBits) {
  EXPECT_EQ(time_of(requester_, Request::read(local_.sge(0, 4000), remote_.remote())), 1460U);
  EXPECT_EQ(time_of(requester_, Request::fetch_add(local_.sge(0, 8), remote_.remote(), 1)), 1301U);
}

TEST_P(Latency, GrowsBehindThePortsEarlierPackets) {
  for (int i = 0; i < 10; ++i) requester_.post(write_of(pair_, 50'000));
  for (uint64_t i = 1; i <= 10; ++i) {
    EXPECT_TRUE(succeeded(sent(requester_)));
    EXPECT_EQ(hcasim_now(), kSecond + 1300 + i * 2000);
  }
}

TEST_P(Latency, OfGivingUpIsAsMeasuredOnHardware) {
  expect_report(Broke("retry-exceeded"));
  for (const auto& [timeout, seconds] : {std::pair<uint8_t, double>{14, 3.6}, {20, 58}}) {
    Pair pair = new_pair({.timeout = timeout});
    pair.responder.move_to(IBV_QPS_RESET);
    const uint64_t taken = time_of(pair.requester, write_of(pair, 8), IBV_WC_RETRY_EXC_ERR);
    EXPECT_NEAR(static_cast<double>(taken) / 1e9, seconds, 0.05);
  }
}

class Clocks : public gtest::ManualTest, public testing::WithParamInterface<Target> {
 protected:
  struct Stamper {
    /// The timestamp of a completion that comes 300 ns from now.
    uint64_t stamp() { return run(pair.requester, Request::nop()).timestamp; }
    /// The cycles between two timestamps that are `span` apart.
    uint64_t cycles_in(uint64_t span) {
      const uint64_t first = stamp();
      must(hcasim_advance(span - 300));
      return (stamp() - first) & limits.completion_timestamp_mask;
    }
    uint64_t read_through_verbs() const {
      ibv_values_ex values{.comp_mask = IBV_VALUES_MASK_RAW_CLOCK};
      check(ibv_query_rt_values_ex(pair.requester.context().get(), &values), "reading the clock");
      return values.raw_clock.tv_nsec;
    }

    Pair pair{GetParam().device, kStamped};
    ibv_device_attr_ex limits = pair.requester.context().device_attributes();
    uint64_t khz = limits.hca_core_clock;
  };
};
HCASIM_TEST_ON(Clocks, {kConnectX3}, {kConnectX5}, {kConnectX6}, {kConnectX7});

TEST_P(Clocks, StampCqesWithSimulatedTime) {
  Stamper clock;
  const hcasim_timing timing{.fetch_ns = 300, .wire_ns = 500, .link_gbps = 200};
  must(hcasim_set_timing(&timing));
  auto& [sender, receiver] = clock.pair;
  receiver.post_receive(receiver.buffer.sge());
  sender.post(Request::send(sender.buffer.sge(0, 4000)));
  must(hcasim_advance(kSecond));
  EXPECT_EQ(received(receiver).timestamp, (kSecond + 960) * clock.khz / kMillisecond);
  EXPECT_EQ(sent(sender).timestamp, (kSecond + 1460) * clock.khz / kMillisecond);
  EXPECT_EQ(clock.read_through_verbs(), 2000 * clock.khz);
}

TEST_P(Clocks, Drift) {
  for (const auto& [setting, ppm] :
       {std::pair{"drift=50ppm", 50}, {" Drift = -20 PPM ", -20}, {"steady", 0}}) {
    must(hcasim_set_clock(setting));
    Stamper clock;
    EXPECT_NEAR(clock.cycles_in(kSecond), clock.khz * (1000 + ppm / 1e3), 2) << setting;
  }
}

TEST_P(Clocks, Wrap) {
  must(hcasim_set_clock("wrap-in=10ms"));
  Stamper clock;
  EXPECT_EQ(clock.read_through_verbs(),
            clock.limits.completion_timestamp_mask + 1 - 10 * clock.khz);
  EXPECT_EQ(clock.cycles_in(30 * kMillisecond), 30 * clock.khz);
  EXPECT_NEAR(clock.read_through_verbs(), 20 * clock.khz, 1000);
}

TEST_P(Clocks, WrapUnderAnOddSeedOfChaos) {
  for (const uint64_t seed : {1, 2, 3}) {
    must(hcasim_begin_chaos(seed));
    const Stamper clock;
    const uint64_t before = clock.read_through_verbs();
    must(hcasim_advance(201 * kMillisecond));
    const uint64_t after = clock.read_through_verbs();
    EXPECT_EQ(after < before, seed % 2 == 1);
    EXPECT_NEAR((after - before) & clock.limits.completion_timestamp_mask, 201 * clock.khz,
                201e-4 * clock.khz + 1);
  }
}

class Replay : public DeviceTest {
 protected:
  /// The keys and the raw CQEs of a lossy, chaotic run.
  static Bytes record(uint64_t seed, uint64_t chaos) {
    must(hcasim_begin_manual(seed));
    must(hcasim_begin_chaos(chaos));
    must(hcasim_inject("drop:rate=5%; delay:time=30us,rate=10%; rnr:rate=10%"));
    Bytes log = traffic();
    must(hcasim_end_manual());
    return log;
  }

 private:
  static Bytes traffic() {
    auto [sender, receiver] = Pair(device(), kStamped);
    Bytes log;
    append_be32(log, sender.buffer.mr()->lkey);
    for (size_t i = 0; i < 30; ++i) {
      receiver.post_receive(receiver.buffer.sge());
      sender.post(Request::send(sender.buffer.sge(0, 1 + i * 100)));
    }
    for (size_t i = 0; i < 30; ++i) {
      for (const Completion& completion : {sent(sender), received(receiver)}) {
        EXPECT_TRUE(succeeded(completion));
        append(log, completion.slot.data(), completion.slot.size());
      }
    }
    return log;
  }
};
HCASIM_TEST_BY_HAND(Replay);

TEST_P(Replay, GivesTheSameBytesForTheSameSeeds) {
  const Bytes first = record(1, 1);
  EXPECT_NE(record(2, 1), first);
  EXPECT_NE(record(1, 2), first);
  const Pair bystander(device());
  EXPECT_EQ(record(1, 1), first);
}

class Chaos : public ManualPairTest {};
HCASIM_TEST_BOTH_PATHS(Chaos);

TEST_P(Chaos, ReadsLateAndCompletesInBunchesUntilItEnds) {
  const uint64_t calm = time_of(requester_, write_of(pair_, 8));
  must(hcasim_begin_chaos(4));
  std::set<uint64_t> delays;
  int bunched = 0;
  for (int i = 0; i < 50; ++i) {
    delays.insert(time_of(requester_, write_of(pair_, 8)));
    bunched += hcasim_now() % (128 * kMicrosecond) == 0 ? 1 : 0;
  }
  EXPECT_GT(delays.size(), 20U);
  EXPECT_GE(*delays.begin(), calm + 5 * kMicrosecond);
  EXPECT_GT(bunched, 10);
  hcasim_end_chaos();
  EXPECT_EQ(time_of(requester_, write_of(pair_, 8)), calm);
}

TEST_P(Chaos, ExposesABufferReusedWhenItIsUsuallySafe) {
  const auto arrives_intact = [&] {
    local_.fill(1);
    requester_.post(write_of(pair_, 100));
    must(hcasim_advance(4 * kMicrosecond));
    local_.fill(2);
    EXPECT_TRUE(succeeded(sent(requester_)));
    return remote_.holds(1, 0, 100);
  };
  EXPECT_TRUE(arrives_intact());
  EXPECT_EQ(hcasim_report_count(), 0U);
  must(hcasim_begin_chaos(4));
  EXPECT_FALSE(arrives_intact());
  expect_report(Broke("buffer-overwritten"));
}

class ThreadedChaos : public gtest::Test {
 protected:
  ThreadedChaos() { must(hcasim_begin_chaos(4)); }
  ~ThreadedChaos() override { hcasim_end_chaos(); }
};

TEST_F(ThreadedChaos, ExposesAReusedBufferInRealTime) {
  auto& [client, server] = connect_pair();
  // On a busy machine the device can still win a single race.
  for (int tries = 0; tries < 200 && server.buffer[0] != 2; ++tries) {
    client.buffer[0] = 1;
    client.post_send(IBV_WR_RDMA_WRITE, 8);
    client.buffer[0] = 2;
    ASSERT_THAT(next_completion(client.cq), gtest::Succeeded());
    if (hcasim_report_count() == 0) server.buffer[0] = 0;
  }
  EXPECT_EQ(server.buffer[0], 2);
  expect_report(Broke("buffer-overwritten"));
}

}  // namespace
}  // namespace hcasim::test
