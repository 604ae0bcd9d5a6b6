// Arming a CQ, and its overrun.

#include <set>

#include "tests/support/fixture.hpp"

namespace hcasim::test {
namespace {

enum class WakeOn : uint8_t { Any, Solicited };

class CqEvents : public DeviceTest {
 protected:
  CqEvents() { connect(sender_, receiver_); }

  static void arm(Endpoint& endpoint, WakeOn wake_on, uint32_t events_so_far) {
    if (path() == Path::ByHand) {
      endpoint.direct().arm_receive_cq(events_so_far, wake_on == WakeOn::Solicited);
    } else {
      check(ibv_req_notify_cq(endpoint.receive_cq(), wake_on == WakeOn::Solicited), "arming");
    }
  }

  void arm(WakeOn wake_on) { arm(receiver_, wake_on, events_); }

  void deliver(const Request& request = Request::send({})) {
    receiver_.post_receive(receiver_.buffer.sge());
    ASSERT_TRUE(succeeded(sender_.run(request)));
  }

  /// One event, and then the completions that led to it.
  void expect_event(int completions = 1) {
    EXPECT_EQ(wait_for_cq_event(channel_.get()), receiver_.receive_cq());
    ++events_;
    for (int i = 0; i < completions; ++i) EXPECT_TRUE(receiver_.poll_receive());
  }

  bool event_is_pending() {
    let_device_run(device());
    return is_readable(channel_->fd);
  }

  std::shared_ptr<Context> context_ = open_context(device());
  Owned<ibv_comp_channel> channel_ = own(ibv_create_comp_channel(context_->get()));
  Endpoint receiver_{context_, options({.cq_depth = 7, .channel = channel_.get()})};
  Endpoint sender_{device(), options()};
  uint32_t events_ = 0;
};
HCASIM_TEST_BOTH_PATHS(CqEvents);

TEST_P(CqEvents, ACqThatWasNotArmedRaisesNone) {
  deliver();
  EXPECT_TRUE(succeeded(receiver_.next_receive()));
  EXPECT_FALSE(event_is_pending());
}

TEST_P(CqEvents, AnArmedCqRaisesOneAndIsThenDisarmed) {
  arm(WakeOn::Any);
  EXPECT_FALSE(event_is_pending());
  deliver();
  expect_event();
  deliver();
  EXPECT_FALSE(event_is_pending());
}

TEST_P(CqEvents, ArmingTwiceStillRaisesOne) {
  arm(WakeOn::Any);
  arm(WakeOn::Any);
  deliver();
  expect_event();
  deliver();
  EXPECT_FALSE(event_is_pending());
}

TEST_P(CqEvents, ArmingWorksAgainAndAgain) {
  for (int round = 0; round < 40; ++round) {
    arm(WakeOn::Any);
    deliver();
    expect_event();
  }
  EXPECT_FALSE(event_is_pending());
}

// The doorbell carries the consumer index for this purpose.
TEST_P(CqEvents, ArmingBehindAnUnpolledCompletionRaisesOneAtOnce) {
  deliver();
  ASSERT_FALSE(event_is_pending());
  arm(WakeOn::Any);
  expect_event();
}

TEST_P(CqEvents, ASolicitedArmWaitsForASolicitedMessage) {
  for (const Request& request :
       {Request::send({}), Request::write({}, receiver_.buffer.remote()).with_immediate(1)}) {
    arm(WakeOn::Solicited);
    deliver(request);
    EXPECT_FALSE(event_is_pending());
    deliver(request.solicited());
    expect_event(2);
  }
}

TEST_P(CqEvents, AnErrorCountsAsSolicited) {
  receiver_.post_receive(receiver_.buffer.sge());
  arm(WakeOn::Solicited);
  receiver_.move_to(IBV_QPS_ERR);
  expect_event();
}

TEST_P(CqEvents, ManyCqsArmedThroughOneRegisterEachRaiseTheirs) {
  std::vector<Endpoint> endpoints;
  std::set<ibv_cq*> armed;
  for (int i = 0; i < 100; ++i) {
    Endpoint& endpoint =
        endpoints.emplace_back(context_, options({.buffer_size = 8, .channel = channel_.get()}));
    endpoint.connect(endpoint.address());
    endpoint.post_receive({});
    armed.insert(endpoint.receive_cq());
  }
  for (Endpoint& endpoint : endpoints) arm(endpoint, WakeOn::Any, 0);
  for (Endpoint& endpoint : endpoints) endpoint.post(Request::send({}));
  while (!armed.empty()) ASSERT_EQ(armed.erase(wait_for_cq_event(channel_.get())), 1U);
  EXPECT_FALSE(event_is_pending());
}

TEST_P(CqEvents, ACqHoldsAsManyEntriesAsItReports) {
  const int capacity = receiver_.receive_cq()->cqe;
  for (int lap = 0; lap < 2; ++lap) {
    for (int i = 0; i < capacity; ++i) deliver();
    for (int i = 0; i < capacity; ++i) EXPECT_TRUE(succeeded(receiver_.next_receive()));
  }
  EXPECT_FALSE(is_readable(context_->get()->async_fd));
}

TEST_P(CqEvents, MoreEntriesThanSlotsIsAnOverrun) {
  for (int i = 0; i < receiver_.receive_cq()->cqe + 2; ++i) {
    receiver_.post_receive({});
    sender_.post(Request::send({}));
  }
  const ibv_async_event event = wait_for_async_event(context_->get());
  EXPECT_EQ(event.event_type, IBV_EVENT_CQ_ERR);
  EXPECT_EQ(event.element.cq, receiver_.receive_cq());
}

}  // namespace
}  // namespace hcasim::test
