// A thread of the program may be running the device at the moment that it is interrupted.

#include <pthread.h>

#include <atomic>
#include <csignal>

#include "tests/e2e/processes/peers.hpp"

namespace hcasim::test {
namespace {

constexpr int kRounds = 100;

class PollingThread : public DeviceTest {
 protected:
  struct Poller {
    ibv_cq* cq;
    std::atomic<uint32_t> polls{0};
  };

  static pthread_t start(Poller& poller) {
    const auto poll_for_ever = [](void* argument) -> void* {
      auto& self = *static_cast<Poller*>(argument);
      // NOLINTNEXTLINE(cert-pos47-c,concurrency-thread-canceltype-asynchronous): the subject
      pthread_setcanceltype(PTHREAD_CANCEL_ASYNCHRONOUS, nullptr);
      for (ibv_wc completion;; ++self.polls) ibv_poll_cq(self.cq, 1, &completion);
    };
    pthread_t thread{};
    EXPECT_EQ(pthread_create(&thread, nullptr, poll_for_ever, &poller), 0);
    EXPECT_TRUE(eventually([&] { return poller.polls > 0; }));
    return thread;
  }

  static void cancel(pthread_t thread) {
    pthread_cancel(thread);
    pthread_join(thread, nullptr);
  }

  /// A thread that is cancelled may keep its CQ's lock, so each gets a CQ that is never destroyed.
  ibv_cq* new_cq() {
    return ibv_create_cq(pair_.requester.context().get(), 1, nullptr, nullptr, 0);
  }

  testing::AssertionResult device_works() {
    Endpoint& requester = pair_.requester;
    return succeeded(
        requester.run(Request::write(requester.buffer.sge(), pair_.responder.address().buffer)));
  }

  Pair pair_{device()};
};
HCASIM_TEST_THROUGH_VERBS(PollingThread);

TEST_P(PollingThread, CanBeCancelledAtAnyMoment) {
  for (int round = 0; round < kRounds; ++round) {
    Poller poller{new_cq()};
    cancel(start(poller));
  }
  EXPECT_TRUE(device_works());
}

TEST_P(PollingThread, AVerbInItsSignalHandlerReturns) {
  static ibv_context* context = nullptr;
  static std::atomic<int> status;
  context = pair_.requester.context().get();
  const auto previous = std::signal(SIGUSR1, [](int) {
    ibv_port_attr port{};
    status = ibv_query_port(context, kPort, &port);
  });
  Poller poller{new_cq()};
  const pthread_t thread = start(poller);
  for (int round = 0; round < kRounds; ++round) {
    status = -1;
    pthread_kill(thread, SIGUSR1);
    ASSERT_TRUE(eventually([] { return status != -1; }));
    EXPECT_TRUE(status == 0 || status == EDEADLK) << status;
  }
  cancel(thread);
  std::signal(SIGUSR1, previous);
  EXPECT_TRUE(device_works());
}

}  // namespace
}  // namespace hcasim::test
