// The core clock and CQE timestamps. Each reading is bracketed by two others, so a slow machine
// only widens the bounds.

#include <endian.h>

#include <cerrno>
#include <chrono>
#include <map>
#include <thread>

#include <infiniband/mlx5dv.h>

#include "tests/support/fixture.hpp"

namespace hcasim::test {
namespace {

using std::chrono::steady_clock;
using namespace std::chrono_literals;

/// How far the device's idea of the time of day may be from the host's.
constexpr uint64_t kSkewNs = 5'000'000;

uint64_t read_clock(const Context& context) {
  ibv_values_ex values{.comp_mask = IBV_VALUES_MASK_RAW_CLOCK};
  check(ibv_query_rt_values_ex(context.get(), &values), "ibv_query_rt_values_ex");
  return values.raw_clock.tv_nsec;
}

uint64_t time_of_day_ns() { return std::chrono::system_clock::now().time_since_epoch() / 1ns; }

testing::AssertionResult is_between(uint64_t low, uint64_t value, uint64_t high) {
  return testing::AssertionResult(low <= value && value <= high)
         << value << " against the range from " << low << " to " << high;
}

testing::AssertionResult is_time_since(uint64_t start_ns, uint64_t value_ns) {
  return is_between(start_ns - kSkewNs, value_ns, time_of_day_ns() + kSkewNs);
}

/// Takes the next completion of an extended CQ and gives what `read` finds in it.
uint64_t next_time(ibv_cq* plain, uint64_t (*read)(ibv_cq_ex*)) {
  auto* const cq = reinterpret_cast<ibv_cq_ex*>(plain);
  const auto attempt = [&]() -> std::optional<Completion> {
    ibv_poll_cq_attr attributes{};
    if (ibv_start_poll(cq, &attributes) != 0) return std::nullopt;
    Completion completion{};
    completion.timestamp = read(cq);
    EXPECT_EQ(cq->status, IBV_WC_SUCCESS);
    ibv_end_poll(cq);
    return completion;
  };
  return wait_for(attempt).timestamp;
}

void send_one(Pair& pair) {
  pair.responder.post_receive(pair.responder.buffer.sge());
  pair.requester.post(Request::send(pair.requester.buffer.sge(0, 100)));
}

mlx5dv_context query_mlx5(const Context& context, uint64_t mask) {
  mlx5dv_context attributes{.comp_mask = mask};
  check(mlx5dv_query_device(context.get(), &attributes), "mlx5dv_query_device");
  EXPECT_EQ(attributes.comp_mask, mask);
  return attributes;
}

class CoreClock : public DeviceTest {
 protected:
  const Context context_{device()};
};
HCASIM_TEST_ON(CoreClock, {kConnectX3}, {kConnectX5}, {kConnectX6}, {kConnectX7});

TEST_P(CoreClock, HasTheFrequencyAndWidthOfItsAdapter) {
  const std::map<std::string_view, uint64_t> khz{
      {kConnectX3, 427'000}, {kConnectX5, 78'125}, {kConnectX6, 156'250}, {kConnectX7, 1'000'000}};
  const ibv_device_attr_ex attributes = context_.device_attributes();
  EXPECT_EQ(attributes.hca_core_clock, khz.at(device()));
  EXPECT_EQ(attributes.completion_timestamp_mask, (uint64_t{1} << (is_mlx5() ? 63 : 48)) - 1);
}

TEST_P(CoreClock, RunsAtThatFrequencyWhileTheDeviceIsIdle) {
  const auto khz = static_cast<double>(context_.device_attributes().hca_core_clock);
  const auto cycles = [khz](steady_clock::duration time, double tolerance) {
    return static_cast<uint64_t>(time / 1.0ms * khz * tolerance);
  };
  for (const auto interval : {50'000us, 200us, 200us}) {
    const auto before_first = steady_clock::now();
    const uint64_t first = read_clock(context_);
    const auto after_first = steady_clock::now();
    std::this_thread::sleep_for(interval);
    const auto before_second = steady_clock::now();
    const uint64_t second = read_clock(context_);
    const auto after_second = steady_clock::now();
    EXPECT_TRUE(is_between(cycles(before_second - after_first, 0.999), second - first,
                           cycles(after_second - before_first, 1.001)));
  }
}

TEST_P(CoreClock, IsFreshAtEachReadAndTheSameForEveryContext) {
  const Context other(device());
  uint64_t previous = read_clock(context_);
  for (int round = 0; round < 1000; ++round) {
    const auto end = steady_clock::now() + 1us;
    while (steady_clock::now() < end) {
    }
    const uint64_t now = read_clock(round % 2 == 0 ? other : context_);
    ASSERT_GT(now, previous);
    previous = now;
  }
}

class Timestamps : public DeviceTest {};
HCASIM_TEST_BOTH_PATHS(Timestamps);

TEST_P(Timestamps, LieBetweenPostingAndPolling) {
  Pair pair(device(), options({.wc_flags = IBV_WC_EX_WITH_COMPLETION_TIMESTAMP}));
  auto& [requester, responder] = pair;
  const bool by_hand = path() == Path::ByHand;
  for (int round = 0; round < 20; ++round) {
    const uint64_t before = read_clock(requester.context());
    send_one(pair);
    const uint64_t sent = by_hand ? requester.next_send().timestamp
                                  : next_time(requester.send_cq(), ibv_wc_read_completion_ts);
    const uint64_t received = by_hand
                                  ? responder.next_receive().timestamp
                                  : next_time(responder.receive_cq(), ibv_wc_read_completion_ts);
    const uint64_t after = read_clock(requester.context());
    ASSERT_TRUE(is_between(before, sent, after));
    ASSERT_TRUE(is_between(before, received, after));
  }
}

class Mlx5Clock : public CoreClock {};
HCASIM_TEST_ON(Mlx5Clock, {kConnectX5}, {kConnectX6}, {kConnectX7});

uint64_t read_mapped_counter(const Context& context) {
  void* counter = query_mlx5(context, MLX5DV_CONTEXT_MASK_HCA_CORE_CLOCK).hca_core_clock;
  return be64toh(*static_cast<const volatile uint64_t*>(counter));
}

TEST_P(Mlx5Clock, TheMappedCounterRunsWithoutAnyVerbBeingCalled) {
  uint64_t previous = read_clock(context_);
  for (int round = 0; round < 2; ++round) {
    ASSERT_TRUE(eventually([&] { return read_mapped_counter(context_) > previous; }, kDeadline));
    previous = read_mapped_counter(context_);
  }
  EXPECT_LE(previous, read_clock(context_));
}

TEST_P(Mlx5Clock, TheMappedCounterIsNeverBehindACqe) {
  Pair pair(device(), {.path = Path::ByHand});
  for (int round = 0; round < 200; ++round) {
    const uint64_t before = read_mapped_counter(pair.requester.context());
    const uint64_t timestamp = pair.requester.run(Request::write({}, Remote{})).timestamp;
    ASSERT_TRUE(is_between(before, timestamp, read_mapped_counter(pair.requester.context())));
  }
}

TEST_P(Mlx5Clock, TheClockInfoTurnsCyclesIntoTheTimeOfDay) {
  EXPECT_GT(query_mlx5(context_, MLX5DV_CONTEXT_MASK_CLOCK_INFO_UPDATE).max_clock_info_update_nsec,
            0U);
  mlx5dv_clock_info info{};
  ASSERT_EQ(mlx5dv_get_clock_info(context_.get(), &info), 0);
  const uint64_t start = time_of_day_ns();
  const uint64_t cycles = read_clock(context_);
  const uint64_t converted = mlx5dv_ts_to_ns(&info, cycles);
  EXPECT_TRUE(is_time_since(start, converted));

  const uint64_t one_second = context_.device_attributes().hca_core_clock * 1000;
  const uint64_t later = mlx5dv_ts_to_ns(&info, cycles + one_second);
  EXPECT_TRUE(is_between(999'999'000, later - converted, 1'000'001'000));
}

TEST_P(Mlx5Clock, TheLibraryConvertsTimestampsToTheTimeOfDay) {
  Pair pair(device(), {.wc_flags = IBV_WC_EX_WITH_COMPLETION_TIMESTAMP |
                                   IBV_WC_EX_WITH_COMPLETION_TIMESTAMP_WALLCLOCK});
  for (int round = 0; round < 2; ++round) {
    const uint64_t start = time_of_day_ns();
    send_one(pair);
    for (ibv_cq* cq : {pair.requester.send_cq(), pair.responder.receive_cq()}) {
      EXPECT_TRUE(is_time_since(start, next_time(cq, ibv_wc_read_completion_wallclock_ns)));
    }
  }
}

// In the real-time format, which libmlx5 passes on as it is, the upper half counts seconds.
TEST_P(Mlx5Clock, ACqForTheTimeOfDayAloneIsInRealTimeFormatOnConnectX7) {
  const bool real_time = query_mlx5(context_, 0).flags & MLX5DV_CONTEXT_FLAGS_REAL_TIME_TS;
  EXPECT_EQ(real_time, device() == kConnectX7);
  Pair pair(device(), {.wc_flags = IBV_WC_EX_WITH_COMPLETION_TIMESTAMP_WALLCLOCK});
  const uint64_t start = time_of_day_ns();
  send_one(pair);
  for (ibv_cq* cq : {pair.requester.send_cq(), pair.responder.receive_cq()}) {
    const uint64_t value = next_time(cq, ibv_wc_read_completion_wallclock_ns);
    const uint64_t ns = real_time ? (value >> 32) * 1'000'000'000 + (value & UINT32_MAX) : value;
    EXPECT_TRUE(is_time_since(start, ns));
  }
}

TEST(RealTimeFormat, CannotBeMixedWithCyclesOnOneQp) {
  const Context context(kConnectX7);
  const auto create_cq = [&](uint64_t wc_flags) {
    ibv_cq_init_attr_ex attributes{.cqe = 16, .wc_flags = wc_flags};
    return own(ibv_cq_ex_to_cq(ibv_create_cq_ex(context.get(), &attributes)));
  };
  const Owned<ibv_cq> real_time = create_cq(IBV_WC_EX_WITH_COMPLETION_TIMESTAMP_WALLCLOCK);
  const Owned<ibv_cq> cycles = create_cq(IBV_WC_EX_WITH_COMPLETION_TIMESTAMP);
  ibv_qp_init_attr attributes{.send_cq = real_time.get(),
                              .recv_cq = cycles.get(),
                              .cap = {1, 1, 1, 1, 0},
                              .qp_type = IBV_QPT_RC};
  EXPECT_EQ(Owned<ibv_qp>(ibv_create_qp(context.pd(), &attributes)), nullptr);
  EXPECT_EQ(errno, EOPNOTSUPP);
}

}  // namespace
}  // namespace hcasim::test
