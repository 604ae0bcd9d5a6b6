// Doorbells, and the registers that they are written to.

#include <unistd.h>

#include <cstdlib>
#include <future>
#include <set>
#include <thread>

#include <infiniband/mlx5dv.h>

#include "tests/support/fixture.hpp"

namespace hcasim::test {
namespace {

/// Adds one to the first word of the endpoint's peer, so a WQE that ran twice or not at all shows.
Request increment(const Endpoint& endpoint, const Buffer& counter) {
  return Request::fetch_add(endpoint.buffer.sge(0, 8), counter.remote(), 1);
}

class Doorbells : public PairTest {
 protected:
  static std::vector<Doorbell> kinds() {
    if (is_mlx5()) return {Doorbell::Plain, Doorbell::BlueFlame, Doorbell::MadeUp};
    return {Doorbell::Plain, Doorbell::BlueFlame};
  }

  DirectQueues& queues_ = requester_.direct();
};
HCASIM_TEST_BY_HAND(Doorbells);

TEST_P(Doorbells, EachKindRunsAWqeOnce) {
  uint64_t count = 0;
  for (const Doorbell kind : kinds()) {
    for (int round = 0; round < 4; ++round) {
      queues_.write(increment(requester_, remote_));
      queues_.ring(kind);
      ASSERT_TRUE(succeeded(requester_.next_send()));
      ASSERT_EQ(remote_.word(0), ++count);
    }
  }
  EXPECT_TRUE(stays_quiet(requester_));
}

TEST_P(Doorbells, OneOfAnyKindRunsAWholeBatch) {
  uint64_t count = 0;
  for (const Doorbell kind : kinds()) {
    for (int i = 0; i < 40; ++i) queues_.write(increment(requester_, remote_).unsignaled());
    queues_.write(increment(requester_, remote_));
    queues_.ring(kind);
    ASSERT_TRUE(succeeded(requester_.next_send()));
    ASSERT_EQ(remote_.word(0), count += 41);
  }
}

TEST_P(Doorbells, BlueFlameCarriesWqesOfSeveralBlocks) {
  for (const uint32_t length : {1, 28, 29, 100, 128}) {
    local_.fill(length, 0, length);
    queues_.write(Request::write(local_.sge(0, length), remote_.remote()).inlined());
    queues_.ring(Doorbell::BlueFlame);
    ASSERT_TRUE(succeeded(requester_.next_send()));
    EXPECT_TRUE(remote_.holds(length, 0, length));
  }
}

TEST_P(Doorbells, AWqeThatNobodyRangForWaits) {
  for (const uint64_t count : {0, 1}) {
    let_device_run(device());
    queues_.write(increment(requester_, remote_));
    queues_.update_record();
    EXPECT_TRUE(stays_quiet(requester_));
    EXPECT_EQ(remote_.word(0), count);
    queues_.ring();
    EXPECT_TRUE(succeeded(requester_.next_send()));
  }
}

TEST_P(Doorbells, RingingAgainRunsNothingTwice) {
  ASSERT_TRUE(succeeded(requester_.run(increment(requester_, remote_))));
  for (const Doorbell kind : kinds()) {
    queues_.ring(kind);
    EXPECT_TRUE(stays_quiet(requester_));
  }
  EXPECT_EQ(remote_.word(0), 1U);
}

TEST_P(Doorbells, OneIsHeardByADeviceThatHasLongBeenIdle) {
  for (int round = 0; round < 2; ++round) {
    // The idle time is what is being tested, and not a wait for something.
    usleep(100'000);
    EXPECT_TRUE(succeeded(requester_.run(increment(requester_, remote_))));
  }
}

/// A requester on a given context, with a responder and a counter of its own.
struct Link {
  Link(const std::shared_ptr<Context>& near, const std::shared_ptr<Context>& far,
       const EndpointOptions& options)
      : requester(near, options),
        responder(far, {.buffer_size = 8, .send_depth = 1, .cq_depth = 1}) {
    connect(requester, responder);
  }

  Endpoint requester;
  Endpoint responder;
};

/// Rings for every link before it polls any, so that doorbells overwrite each other.
void count_on_each(std::span<Link> links, uint64_t rounds,
                   std::optional<Doorbell> by_hand = std::nullopt) {
  for (uint64_t round = 0; round < rounds; ++round) {
    for (auto& [requester, responder] : links) {
      const Request request = increment(requester, responder.buffer);
      if (by_hand) {
        requester.direct().write(request);
        requester.direct().ring(*by_hand);
      } else {
        requester.post(request);
      }
    }
    for (Link& link : links) ASSERT_TRUE(succeeded(link.requester.next_send()));
  }
  for (Link& link : links) ASSERT_EQ(link.responder.buffer.word(0), rounds);
}

class ManyQps : public DeviceTest {
 protected:
  void add_links(size_t count, ibv_pd* pd = nullptr) {
    const EndpointOptions small =
        options({.buffer_size = 8, .send_depth = 4, .receive_depth = 1, .cq_depth = 7, .pd = pd});
    for (size_t i = 0; i < count; ++i) links_.emplace_back(near_, far_, small);
  }

  size_t distinct_registers() const {
    std::set<void*> registers;
    for (const Link& link : links_) registers.insert(link.requester.direct().doorbell_register());
    return registers.size();
  }

  void count_from_threads(size_t threads, std::optional<Doorbell> by_hand = std::nullopt) {
    const size_t share = links_.size() / threads;
    std::vector<std::future<void>> running;
    for (size_t i = 0; i < threads; ++i) {
      const std::span<Link> own_links = std::span(links_).subspan(i * share, share);
      running.push_back(std::async(std::launch::async, count_on_each, own_links, 50, by_hand));
    }
    for (std::future<void>& thread : running) thread.get();
  }

  std::shared_ptr<Context> near_ = open_context(device());
  std::shared_ptr<Context> far_ = open_context(device());
  std::vector<Owned<ibv_td>> thread_domains_;
  std::vector<Owned<ibv_pd>> parent_domains_;
  std::vector<Link> links_;
};
HCASIM_TEST_BOTH_PATHS(ManyQps);

TEST_P(ManyQps, LoseNoDoorbell) {
  add_links(400);
  count_on_each(links_, 20);
}

TEST_P(ManyQps, LoseNoDoorbellFromSeveralThreads) {
  add_links(256);
  count_from_threads(4);
}

// The long search for lost doorbells slows down while one QP is busy, but must not stop.
TEST_P(ManyQps, LoseNoDoorbellBesideOneThatNeverRests) {
  add_links(600);
  const std::jthread busy([&](const std::stop_token& stop) {
    auto& [requester, responder] = links_.front();
    while (!stop.stop_requested()) requester.run(increment(requester, responder.buffer));
  });
  count_on_each(std::span(links_).last(8), 10);
}

class SharedRegisters : public ManyQps {};
HCASIM_TEST_BY_HAND(SharedRegisters);

TEST_P(SharedRegisters, LoseNoBlueFlameWrite) {
  add_links(200);
  EXPECT_LE(distinct_registers(), 16U);
  count_on_each(links_, 20, Doorbell::BlueFlame);
}

class Uars : public ManyQps {
 protected:
  ibv_pd* new_thread_domain() {
    ibv_td_init_attr plain{};
    thread_domains_.push_back(own(ibv_alloc_td(near_->get(), &plain), "ibv_alloc_td"));
    ibv_parent_domain_init_attr parent{.pd = near_->pd(), .td = thread_domains_.back().get()};
    return parent_domains_.emplace_back(own(ibv_alloc_parent_domain(near_->get(), &parent))).get();
  }
};
HCASIM_TEST_ON(Uars, {kConnectX6, Path::ByHand});

TEST_P(Uars, AreStaticOrDynamicAsChosen) {
  add_links(1);
  mlx5dv_qp qp{.comp_mask = MLX5DV_QP_MASK_UAR_MMAP_OFFSET};
  mlx5dv_obj object{.qp = {links_[0].requester.qp(), &qp}};
  ASSERT_EQ(mlx5dv_init_obj(&object, MLX5DV_OBJ_QP), 0);
  const off_t command = qp.uar_mmap_offset / getpagesize() >> 8 & 0xff;
  const char* setting = std::getenv("HCASIM_MLX5_UARS");
  EXPECT_EQ(command <= MLX5_MMAP_GET_NC_PAGES_CMD, setting && setting == std::string("static"));
}

TEST_P(Uars, EachThreadDomainHasARegisterOfItsOwnAlsoPastTheFirstPages) {
  constexpr size_t kDomains = 100;
  add_links(32);
  const size_t shared = distinct_registers();
  for (size_t i = 0; i < kDomains; ++i) add_links(2, new_thread_domain());
  EXPECT_EQ(distinct_registers(), shared + kDomains);
  count_on_each(links_, 4, Doorbell::BlueFlame);
}

TEST_P(Uars, ThreadDomainsNeedNoLockForBlueFlame) {
  constexpr size_t kThreads = 4;
  for (size_t i = 0; i < kThreads; ++i) add_links(8, new_thread_domain());
  count_from_threads(kThreads, Doorbell::BlueFlame);
}

TEST_P(Uars, MadeUpDoorbellsAreNotLostOnSharedRegisters) {
  add_links(200);
  count_on_each(links_, 20, Doorbell::MadeUp);
}

}  // namespace
}  // namespace hcasim::test
