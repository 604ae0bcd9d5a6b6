// The fabric in a /dev/shm of its own, as small as a container's.

#include <array>
#include <fstream>
#include <list>

#include <gmock/gmock.h>

#include "tests/e2e/processes/peers.hpp"

namespace hcasim::test {
namespace {

const std::filesystem::path kShm = "/dev/shm";

class Container : public DeviceTest {
 protected:
  /// `test` must use devices only in children, so that it can see what they leave behind.
  static void run_inside(const std::function<void()>& test) {
    if (!can_mount_tmpfs()) GTEST_SKIP() << "this system lets us mount no tmpfs";
    EXPECT_TRUE(Child([&](Channel&) {
                  mount_private_tmpfs(kShm, 64 * kMiB);
                  test();
                  EXPECT_TRUE(std::filesystem::is_empty(kShm));
                }).succeeds());
  }

  /// Talks to a peer, which it kills, and then calls `end` with the connection open.
  static Child start_client(const std::function<void(Channel&)>& end) {
    return Child([&](Channel& test) {
      Child peer = passive_peer(device());
      Connected endpoint(peer, device());
      EXPECT_TRUE(endpoint.reaches_peer(1));
      peer.kill();
      end(test);
    });
  }
};
HCASIM_TEST_THROUGH_VERBS(Container);

TEST_P(Container, NothingIsLeftWhenTheLastProcessExitsWithoutCleaningUp) {
  run_inside([] {
    EXPECT_TRUE(start_client([](Channel&) {
                  EXPECT_FALSE(std::filesystem::is_empty(kShm));
                  std::exit(HasFailure() ? 1 : 0);
                }).succeeds());
  });
}

TEST_P(Container, WhatKilledProcessesLeftGoesWithTheNext) {
  run_inside([] {
    start_client([](Channel& test) {
      test.notify();
      idle();
    }).await();
    EXPECT_FALSE(std::filesystem::is_empty(kShm));
    EXPECT_TRUE(Child([](Channel&) {
                  setenv("HCASIM_FABRIC", "another", 1);
                  open_device(device());
                }).succeeds());
  });
}

TEST_P(Container, AFullSharedMemoryIsNamedAsTheCause) {
  run_inside([] {
    std::ofstream(kShm / "filler") << std::string(64 * kMiB, 'x');
    EXPECT_TRUE(Child([](Channel&) {
                  testing::internal::CaptureStderr();
                  EXPECT_ANY_THROW(open_device(device()));
                  EXPECT_THAT(testing::internal::GetCapturedStderr(),
                              testing::HasSubstr("shared memory is full"));
                }).succeeds());
    std::filesystem::remove(kShm / "filler");
  });
}

constexpr uint32_t kRanks = 64;
constexpr size_t kMessageSize = 20'000;
using Addresses = std::array<Address, kRanks>;

/// Trades one message with every other rank, each over a QP of its own.
void exchange_with_all(Channel& test, std::string_view device, uint32_t rank) {
  const auto context = open_context(device);
  const auto cq = own(ibv_create_cq(context->get(), 2 * kRanks, nullptr, nullptr, 0));
  const EndpointOptions options{
      .buffer_size = 2 * kMessageSize, .send_depth = 1, .receive_depth = 1, .shared_cq = cq.get()};
  std::vector<std::unique_ptr<Endpoint>> endpoints;
  Addresses own_addresses;
  for (Address& address : own_addresses) {
    address = endpoints.emplace_back(std::make_unique<Endpoint>(context, options))->address();
  }

  const Addresses peers = test.trade(own_addresses);
  for (uint32_t peer = 0; peer < kRanks; ++peer) {
    Endpoint& endpoint = *endpoints[peer];
    endpoint.connect(peers[peer], {.mtu = IBV_MTU_4096});
    endpoint.post_receive(endpoint.buffer.sge(kMessageSize, kMessageSize));
    endpoint.buffer.fill(rank * kRanks + peer, 0, kMessageSize);
  }
  test.meet();
  for (auto& endpoint : endpoints) {
    endpoint->post(Request::send(endpoint->buffer.sge(0, kMessageSize)));
  }
  for (uint32_t count = 0; count < 2 * kRanks; ++count) {
    ASSERT_TRUE(succeeded(wait_for_completion(cq.get())));
  }
  for (uint32_t peer = 0; peer < kRanks; ++peer) {
    EXPECT_TRUE(endpoints[peer]->buffer.holds(peer * kRanks + rank, kMessageSize)) << peer;
  }
  test.meet();
}

TEST_P(Container, Takes64ProcessesAllToAll) {
  run_inside([] {
    std::list<Child> ranks;
    for (uint32_t rank = 0; rank < kRanks; ++rank) {
      ranks.emplace_back([rank](Channel& test) {
        setenv("HCASIM_HOST", ("node" + std::to_string(rank % 8)).c_str(), 1);
        exchange_with_all(test, device(), rank);
      });
    }
    std::vector<Addresses> peers(kRanks);
    uint32_t index = 0;
    for (Child& rank : ranks) {
      const auto offered = rank.hear<Addresses>();
      for (uint32_t peer = 0; peer < kRanks; ++peer) peers[peer][index] = offered[peer];
      ++index;
    }
    index = 0;
    for (Child& rank : ranks) rank.tell(peers[index++]);
    for (int barrier = 0; barrier < 2; ++barrier) {
      for (Child& rank : ranks) rank.await();
      for (Child& rank : ranks) rank.notify();
    }
    for (Child& rank : ranks) EXPECT_TRUE(rank.succeeds());
  });
}

}  // namespace
}  // namespace hcasim::test
