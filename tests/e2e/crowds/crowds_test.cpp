// What must still be served when the device saves its time beside many idle or waiting objects.

#include <sys/syscall.h>
#include <unistd.h>

#include <csignal>
#include <deque>
#include <filesystem>
#include <fstream>
#include <set>
#include <thread>

#include <hcasim/hcasim.h>
#include <infiniband/mlx5dv.h>

#include "sim/host/system_call.hpp"
#include "tests/support/fixture.hpp"

namespace hcasim::test {
namespace {

using namespace std::chrono_literals;

/// Enough for idle UARs to rest, and more than a post searches at once.
constexpr size_t kContexts = 24;
/// Enough for the sweep of a page to slow down.
constexpr size_t kQueues = 300;

bool has_traps() {
  const char* const level = std::getenv("HCASIM_CHECKS");
  return level == nullptr || std::string_view(level) != "free";
}

/// How often the device thread has gone to sleep.
uint64_t count_naps() {
  for (const auto& task : std::filesystem::directory_iterator("/proc/self/task")) {
    std::ifstream status(task.path() / "status");
    std::string word;
    if (!(status >> word >> word) || word != "hcasim-device") continue;
    while (status >> word && word != "voluntary_ctxt_switches:") {
    }
    if (uint64_t count = 0; status >> count) return count;
  }
  throw std::runtime_error("there is no device thread");
}

/// Until the device thread wakes as seldom as it ever will.
void await_deep_idleness() {
  const uint64_t most = has_traps() ? 2 : 50;
  ASSERT_TRUE(eventually([&] {
    const uint64_t before = count_naps();
    std::this_thread::sleep_for(200ms);
    return count_naps() - before <= most;
  }));
}

/// Long enough for it to begin to doze, if it may.
void await_naps() {
  EXPECT_TRUE(eventually([goal = count_naps() + 100] { return count_naps() >= goal; }));
}

Request write_to_itself(Endpoint& end) {
  return Request::write(end.buffer.sge(0, 8), end.buffer.remote(8));
}

class Crowds : public DeviceTest {
 protected:
  /// Each is connected to itself. Without `context`, each has one of its own.
  void add(size_t count, const std::shared_ptr<Context>& context, Path path) {
    for (size_t i = 0; i < count; ++i) {
      Endpoint& end = ends_.emplace_back(context ? context : open_context(device()),
                                         EndpointOptions{.path = path,
                                                         .buffer_size = 16,
                                                         .send_depth = 4,
                                                         .receive_depth = 4,
                                                         .cq_depth = 7,
                                                         .channel = channel_.get()});
      end.connect(end.address());
    }
  }

  std::shared_ptr<Context> context_ = open_context(device());
  Owned<ibv_comp_channel> channel_;
  std::deque<Endpoint> ends_;
};
HCASIM_TEST_THROUGH_VERBS(Crowds);

TEST_P(Crowds, ADoorbellOfAnyIdleContextIsServedBesideABusyOne) {
  add(kContexts, nullptr, Path::ByHand);
  add(2, nullptr, Path::Verbs);
  Pair busy(device(), {.path = Path::ByHand});
  const std::jthread traffic([&](const std::stop_token& stop) {
    const Request write =
        Request::write(busy.requester.buffer.sge(0, 8), busy.responder.buffer.remote());
    while (!stop.stop_requested()) EXPECT_TRUE(succeeded(busy.requester.run(write)));
  });
  for (int round = 0; round < 3; ++round) {
    for (Endpoint& end : ends_) EXPECT_TRUE(succeeded(end.run(write_to_itself(end))));
  }
}

TEST_P(Crowds, ADoorbellOfAnIdleContextIsServedBeforeTheNextCommand) {
  add(kContexts, nullptr, Path::ByHand);
  await_deep_idleness();
  for (Endpoint& end : ends_) {
    end.post(write_to_itself(end));
    ends_.front().query();
    EXPECT_TRUE(end.poll_send().has_value());
  }
}

TEST_P(Crowds, ALongIdleDeviceServesDoorbellsAndReportsAMissingOne) {
  add(kQueues, context_, Path::ByHand);
  await_deep_idleness();
  EXPECT_TRUE(succeeded(ends_.front().run(write_to_itself(ends_.front()))));
  await_deep_idleness();

  hcasim_clear_reports();
  ends_.back().direct().write(Request::nop());
  ends_.back().direct().update_record();
  ASSERT_TRUE(eventually([] { return hcasim_report_count() > 0; }));
  hcasim_report report{};
  ASSERT_EQ(hcasim_get_report(0, &report), 0);
  EXPECT_STREQ(report.rule, "doorbell-missing");
}

TEST_P(Crowds, AReceiveIsFlushedAfterALongIdleTime) {
  add(1, context_, Path::ByHand);
  await_deep_idleness();
  ends_[0].move_to(IBV_QPS_ERR);
  ends_[0].post_receive(ends_[0].buffer.sge());
  EXPECT_TRUE(has_status(ends_[0].next_receive(), IBV_WC_WR_FLUSH_ERR));
}

TEST_P(Crowds, EveryQpThatWaitsForAReceiveGoesOnRetrying) {
  add(kQueues, context_, Path::Verbs);
  for (Endpoint& end : ends_) end.post(Request::send({}));
  Pair other(device(), {.path = Path::ByHand}, {.rnr_retry = 3});
  EXPECT_TRUE(has_status(other.requester.run(Request::send({})), IBV_WC_RNR_RETRY_EXC_ERR));

  // The last gets its turn while all the others still wait.
  for (const size_t first : {kQueues - 1, size_t{0}}) {
    const size_t end = first == 0 ? kQueues - 1 : kQueues;
    for (size_t i = first; i < end; ++i) ends_[i].post_receive({});
    for (size_t i = first; i < end; ++i) EXPECT_TRUE(succeeded(ends_[i].next_send()));
  }
}

TEST_P(Crowds, NoArmingIsLostAmongManyCqs) {
  channel_ = own(ibv_create_comp_channel(context_->get()));
  add(kQueues, context_, Path::ByHand);
  for (uint32_t round = 0; round < 2; ++round) {
    // By hand, so that most of them overwrite each other.
    for (Endpoint& end : ends_) end.direct().arm_receive_cq(round, false);
    for (Endpoint& end : ends_) {
      end.query();
      end.post_receive({});
      end.post(Request::send({}));
    }
    std::set<ibv_cq*> notified;
    for (size_t i = 0; i < kQueues; ++i) notified.insert(wait_for_cq_event(channel_.get()));
    EXPECT_EQ(notified.size(), kQueues);
    for (Endpoint& end : ends_) {
      EXPECT_TRUE(succeeded(end.next_receive()) && succeeded(end.next_send()));
    }
  }
}

TEST(IdleDevice, KeepsMovingACoreClockWhoseAddressTheProgramHas) {
  const auto context = open_context(kConnectX6);
  mlx5dv_context attributes{.comp_mask = MLX5DV_CONTEXT_MASK_HCA_CORE_CLOCK};
  ASSERT_EQ(mlx5dv_query_device(context->get(), &attributes), 0);
  const std::atomic_ref clock(*static_cast<uint64_t*>(attributes.hca_core_clock));
  const uint64_t per_millisecond = context->device_attributes().hca_core_clock;
  await_naps();
  EXPECT_TRUE(eventually([&] {
    const uint64_t before = be64toh(clock);
    std::this_thread::sleep_for(7ms);
    const uint64_t step = be64toh(clock) - before;
    return step > 0 && step < 20 * per_millisecond;
  }));
}

TEST_P(Crowds, AThreadKeepsTheMaskThatItSetByASystemCall) {
  add(1, context_, Path::Verbs);
  std::jthread([&] {
    const uint64_t all = UINT64_MAX;
    const auto change = [](int how, const uint64_t* wanted) {
      uint64_t before = 0;
      EXPECT_EQ(syscall(SYS_rt_sigprocmask, how, wanted, &before, sizeof before), 0);
      return before;
    };
    const uint64_t at_first = change(SIG_BLOCK, &all);
    const uint64_t blocked = change(SIG_BLOCK, nullptr);
    EXPECT_TRUE(succeeded(ends_[0].run(write_to_itself(ends_[0]))));
    // Blocked again where no hook sees it, after a device that trusted the mask would have trapped.
    await_naps();
    sim::system_call(SYS_rt_sigprocmask, SIG_BLOCK, &all, nullptr, sizeof all);
    EXPECT_TRUE(succeeded(ends_[0].run(write_to_itself(ends_[0]))));
    EXPECT_EQ(change(SIG_SETMASK, &at_first), blocked);
    EXPECT_EQ(change(SIG_BLOCK, nullptr), at_first);
  }).join();
}

}  // namespace
}  // namespace hcasim::test
