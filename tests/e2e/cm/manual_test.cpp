// rdma_cm in manual mode. Simulated time also shows the timeouts, which take minutes.

#include <hcasim/hcasim.h>

#include "tests/e2e/cm/on_host.hpp"

namespace hcasim::test {
namespace {

using namespace std::chrono_literals;

class Manual : public testing::TestWithParam<CmAdapter> {
 protected:
  static const std::string& ip() { return GetParam().ipv4; }

  static void run_manually(const std::function<void()>& body) {
    EXPECT_TRUE(on_host(1, [&](Channel&) {
                  check(hcasim_begin_manual(1), "hcasim_begin_manual");
                  body();
                }).succeeds());
  }

  static void advance(std::chrono::nanoseconds span) {
    check(hcasim_advance(span.count()), "advance");
  }

  /// Linux's, which follow from the path's packet lifetime.
  static std::chrono::milliseconds retry_period() { return is_roce() ? 4608ms : 6144ms; }
  static std::chrono::milliseconds time_wait() { return is_roce() ? 1024ms : 2048ms; }
  static bool is_roce() { return GetParam().name == all_adapters()[2].name; }
};
INSTANTIATE_TEST_SUITE_P(, Manual, testing::Values(all_adapters()[1], all_adapters()[2]),
                         testing::PrintToStringParamName());

TEST_P(Manual, ConnectsWithoutStepsAndWaitsForTheProgram) {
  run_manually([] {
    const uint64_t start = hcasim_now();
    Peer listener;
    listener.listen(ip());
    Peer client;
    client.connect(ip());
    EXPECT_EQ(hcasim_run_until_idle(), 0);
    Peer server(listener.expect(RDMA_CM_EVENT_CONNECT_REQUEST));
    server.accept();
    client.expect(RDMA_CM_EVENT_ESTABLISHED);
    EXPECT_EQ(hcasim_now(), start);
    client.send("stepped");
    EXPECT_EQ(server.receive(), "stepped");
  });
}

TEST_P(Manual, TimesOutADisconnectThatIsNotAnswered) {
  run_manually([] {
    Link link(ip());
    check(rdma_disconnect(link.client.id), "rdma_disconnect");
    advance(16 * retry_period() - 100ms);
    EXPECT_FALSE(link.client.channel.has_event());
    advance(200ms);
    link.client.expect(RDMA_CM_EVENT_DISCONNECTED, -ETIMEDOUT);
    advance(time_wait() - 200ms);
    EXPECT_FALSE(link.client.channel.has_event());
    advance(200ms);
    link.client.expect(RDMA_CM_EVENT_TIMEWAIT_EXIT);
  });
}

TEST_P(Manual, TimesOutARequestThatIsNotAnswered) {
  run_manually([] {
    Peer listener;
    listener.listen(ip());
    Peer client;
    client.connect(ip());
    advance(16min);
    EXPECT_FALSE(client.channel.has_event());
    advance(2min);
    client.expect(RDMA_CM_EVENT_UNREACHABLE, -ETIMEDOUT);
  });
}

TEST_P(Manual, RetriesWhatTheBacklogHadNoRoomFor) {
  run_manually([] {
    Peer listener;
    listener.listen(ip(), 1);
    std::array<Peer, 3> clients;
    for (Peer& client : clients) client.connect(ip());
    const Peer first(listener.expect(RDMA_CM_EVENT_CONNECT_REQUEST));
    advance(retry_period() - 500ms);
    EXPECT_FALSE(listener.channel.has_event());
    advance(1s);
    EXPECT_TRUE(listener.channel.has_event());
    advance(15 * retry_period() - 1s);
    EXPECT_FALSE(clients[2].channel.has_event());
    advance(1s);
    clients[2].expect(RDMA_CM_EVENT_UNREACHABLE, -ETIMEDOUT);
    EXPECT_FALSE(clients[1].channel.has_event());
  });
}

TEST_P(Manual, RetriesWhileThePortIsDown) {
  run_manually([] {
    Peer listener;
    listener.listen(ip());
    Peer client;
    client.resolve(ip());
    client.create_qp();
    check(hcasim_inject("port-down:for=13s"), "hcasim_inject");
    check(rdma_connect(client.id, nullptr), "rdma_connect");
    advance(3 * retry_period() - 500ms);
    EXPECT_FALSE(listener.channel.has_event());
    advance(1s);
    const Peer server(listener.expect(RDMA_CM_EVENT_CONNECT_REQUEST));
  });
}

}  // namespace
}  // namespace hcasim::test
