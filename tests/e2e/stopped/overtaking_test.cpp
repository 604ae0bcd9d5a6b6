// A request that reaches a stopped process overtakes all that lies in that process's links.

#include <algorithm>
#include <atomic>
#include <list>

#include <hcasim/gtest.hpp>

#include "tests/e2e/processes/peers.hpp"

namespace hcasim::test {
namespace {

using Overtaking = DeviceTest;
HCASIM_TEST_ON(Overtaking, {kConnectX6, Path::ByHand}, {kEthernetX3, Path::ByHand});

/// Stands between two children that each construct a `Connected`, or do as it does.
void introduce(Child& first, Child& second) {
  first.tell(second.trade(first.hear<Address>()));
  first.meet();
  second.meet();
}

/// The device serves a new QP's WRITE after all that has been rung.
void await_departure(const Endpoint& endpoint) {
  Endpoint own(endpoint.shared_context());
  own.connect(own.address());
  ASSERT_TRUE(succeeded(own.run(Request::write({}, {}))));
}

/// Behind a SEND, so that it stays in the link.
void post_waiting_write(Connected& endpoint, size_t offset) {
  endpoint.buffer.set_word(0, 1);
  endpoint.post(Request::send({}).unsignaled());
  endpoint.post(Request::write(endpoint.buffer.sge(0, 8), endpoint.peer.buffer + offset));
  await_departure(endpoint);
}

TEST_P(Overtaking, AWriteThatNobodyWaitsForNeverLandsOnANewerOne) {
  constexpr size_t kFlushed = 0;
  constexpr size_t kOrphaned = 8;
  constexpr size_t kAwaited = 16;
  Child peer([](Channel& test) {
    const auto context = std::make_shared<Context>(device());
    const Buffer shared(context->pd(), 4096);
    std::list<Endpoint> ends;
    while (ends.size() < 4) {
      Endpoint& end = ends.emplace_back(context);
      Address address = end.address();
      address.buffer = shared.remote();
      end.connect(test.trade(address));
      end.post_receive({});
      test.meet();
    }
    test.await();
    for (Endpoint& end : ends) EXPECT_TRUE(succeeded(end.next_receive()));
    EXPECT_THAT((std::array{shared.word(kFlushed), shared.word(kOrphaned), shared.word(kAwaited)}),
                testing::ElementsAre(2, 2, 1));
  });
  Child doomed([](Channel& test) {
    Connected endpoint(test, device(), options());
    test.await();
    post_waiting_write(endpoint, kOrphaned);
    test.notify();
    idle();
  });
  introduce(peer, doomed);
  Connected flushed(peer, device(), options());
  Connected awaited(peer, device(), options(), {.retry_count = 0});
  Connected visitor(peer, device(), options());
  peer.stop();

  doomed.notify();
  post_waiting_write(flushed, kFlushed);
  post_waiting_write(awaited, kAwaited);
  flushed.move_to(IBV_QPS_ERR);
  doomed.await();
  doomed.kill();
  visitor.buffer.set_word(0, 2);
  for (const size_t offset : {kFlushed, kOrphaned}) {
    const Request write = Request::write(visitor.buffer.sge(0, 8), visitor.peer.buffer + offset);
    ASSERT_TRUE(succeeded(visitor.run(write)));
  }

  peer.resume();
  EXPECT_TRUE(succeeded(awaited.next_send()));
  EXPECT_TRUE(succeeded(visitor.run(Request::send({}))));
  peer.notify();
  EXPECT_TRUE(peer.succeeds());
}

// The ACK of the SEND is still unread when the client resumes and finds the reply.
TEST_P(Overtaking, AReplyStillFreesTheSlotAndTheBufferOfItsRequest) {
  static constexpr uint64_t kRounds = 16;
  Child client([](Channel& test) {
    Connected endpoint(test, device(), options());
    const std::atomic_ref reply(*reinterpret_cast<uint64_t*>(endpoint.buffer.data()));
    for (uint64_t round = 1; round <= kRounds; ++round) {
      test.await();
      auto* const slot = endpoint.direct().send_ring().at(endpoint.direct().next_index());
      endpoint.post(Request::send(endpoint.buffer.sge(8, 8)));
      await_departure(endpoint);
      test.notify();
      while (reply.load() != round) {
      }
      endpoint.buffer.set_word(8, round);
      // As if it began the next lap's WQE, with the data segment.
      std::fill_n(slot + 16, 16, 0);
      ASSERT_TRUE(succeeded(endpoint.next_send()));
    }
    for (const gtest::Report& report : gtest::reports())
      EXPECT_EQ(report.severity, HCASIM_SEVERITY_NOTE) << testing::PrintToString(report);
  });
  Child server([](Channel& test) {
    Connected endpoint(test, device());
    for (uint64_t round = 1; round <= kRounds; ++round) {
      endpoint.post_receive({endpoint.buffer.sge(8, 8)});
      test.meet();
      ASSERT_TRUE(succeeded(endpoint.next_receive()));
      endpoint.buffer.set_word(0, round);
      endpoint.post(Request::write(endpoint.buffer.sge(0, 8), endpoint.peer.buffer));
      test.notify();
      ASSERT_TRUE(succeeded(endpoint.next_send()));
    }
  });
  introduce(client, server);
  for (uint64_t round = 1; round <= kRounds; ++round) {
    server.meet();
    server.stop();
    client.meet();
    client.stop();
    server.resume();
    server.await();
    // A client that stopped amid a request is reached only once it resumes.
    eventually([&] { return server.has_message(); }, std::chrono::seconds(1));
    client.resume();
  }
  EXPECT_TRUE(client.succeeds());
  EXPECT_TRUE(server.succeeds());
}

}  // namespace
}  // namespace hcasim::test
