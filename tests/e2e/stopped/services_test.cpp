// XRC and DC requests to a process that is stopped.

#include "tests/e2e/notes/notes.hpp"
#include "tests/e2e/processes/peers.hpp"
#include "tests/support/dc.hpp"
#include "tests/support/xrc.hpp"

namespace hcasim::test {
namespace {

class StoppedXrcTarget : public DeviceTest {};
HCASIM_TEST_THROUGH_VERBS(StoppedXrcTarget);

struct Destination {
  uint32_t number;
  Remote buffer;
};

TEST_P(StoppedXrcTarget, IsReachedInTheDomainOfTheSrq) {
  Child peer([](Channel& test) {
    const auto context = open_context(device());
    const Owned<ibv_xrcd> domain = own(open_domain(*context));
    const std::array receivers{XrcReceiver(domain.get()), XrcReceiver(domain.get())};
    Endpoint target(context, {.type = IBV_QPT_XRC_RECV, .xrcd = domain.get()});
    for (const XrcReceiver& each : receivers)
      test.tell(Destination{each.number, each.buffer.remote()});
    target.connect(test.trade(target.address()));
    test.meet();
    test.await();
    EXPECT_EQ(receivers[0].buffer.word(0), 3U);
    EXPECT_TRUE(receivers[1].buffer.holds(1, 0, 5000));
  });
  const auto first = peer.hear<Destination>();
  const auto second = peer.hear<Destination>();
  Connected sender(peer, device(), {.type = IBV_QPT_XRC_SEND});
  peer.stop();
  sender.buffer.fill(1, 8, 5000);
  sender.post(Request::write(sender.buffer.sge(8, 5000), second.buffer).to_srq(second.number));
  const Request add = Request::fetch_add(sender.buffer.sge(0, 8), first.buffer, 3);
  sender.post(add.to_srq(first.number));
  sender.post(add.to_srq(second.number));
  EXPECT_TRUE(succeeded(sender.next_send()));
  EXPECT_TRUE(succeeded(sender.next_send()));
  peer.resume();
  EXPECT_TRUE(has_status(sender.next_send(), IBV_WC_REM_ACCESS_ERR));
  peer.notify();
  EXPECT_TRUE(peer.succeeds());
  hcasim_clear_reports();
}

/// Two DC targets in a child, which share a buffer, and initiators here.
class StoppedDcTarget : public testing::Test {
 protected:
  static constexpr size_t kSize = kMiB;

  Child peer_{[](Channel& test) {
    const DcQueues queues(open_context(kConnectX6));
    const std::array targets{queues.make_target(), queues.make_target()};
    const Buffer buffer(queues.pd(), kSize);
    post_to_srq(queues.srq(), {});
    for (const Owned<ibv_qp>& each : targets) test.tell(Destination{each->qp_num, buffer.remote()});
    test.await();
    test.tell(buffer.word(0));
  }};
  std::array<Destination, 2> targets_{peer_.hear<Destination>(), peer_.hear<Destination>()};
  const Remote remote_ = targets_[0].buffer;
  DcQueues queues_{open_context(kConnectX6)};
  Buffer local_{queues_.pd(), 2 * kSize};
  std::array<Owned<ibv_qp>, 2> initiators_{queues_.make_initiator(), queues_.make_initiator()};

  void post(size_t from, size_t to, const Request& request, uint64_t key = kDcAccessKey) const {
    queues_.post_along(request, {initiators_[from].get(), targets_[to].number, key});
  }
  Completion next() const { return wait_for_completion(queues_.send_cq()); }
  uint64_t final_count() {
    peer_.notify();
    return peer_.hear<uint64_t>();
  }
};

TEST_F(StoppedDcTarget, IsReachedOverOldAndNewConnections) {
  const Request add = Request::fetch_add(local_.sge(0, 8), remote_, 1);
  post(0, 0, add);
  ASSERT_TRUE(succeeded(next()));
  peer_.stop();
  uint64_t count = 1;
  for (const auto& [from, to] : {std::pair(0, 0), {1, 0}, {0, 1}, {0, 0}, {1, 1}, {1, 0}}) {
    for (int i = 0; i < 3; ++i) post(from, to, add);
    for (int i = 0; i < 3; ++i) ASSERT_TRUE(succeeded(next()));
    count += 3;
    EXPECT_EQ(local_.word(0), count - 1);
  }
  local_.fill(1, 8, kSize - 8);
  post(0, 0, Request::write(local_.sge(8, kSize - 8), remote_ + 8));
  post(0, 0, Request::read(local_.sge(kSize, kSize - 8), remote_ + 8));
  for (int i = 0; i < 2; ++i) ASSERT_TRUE(succeeded(next()));
  EXPECT_TRUE(local_.holds(1, kSize, kSize - 8));

  peer_.resume();
  // Each connection goes on from where the visits left it.
  post(0, 0, Request::send({}));
  post(1, 0, add);
  post(0, 1, add);
  for (int i = 0; i < 3; ++i) ASSERT_TRUE(succeeded(next()));
  EXPECT_EQ(final_count(), count + 2);
}

TEST_F(StoppedDcTarget, IsNotReachedWithAnotherAccessKey) {
  peer_.stop();
  post(0, 0, Request::fetch_add(local_.sge(0, 8), remote_, 1), kDcAccessKey + 1);
  EXPECT_TRUE(eventually([] { return hcasim_report_count() > 0; }, kDeadline));
  expect_note("peer-stopped", "is not connected to this one");
  EXPECT_FALSE(poll_once(queues_.send_cq()));
  peer_.resume();
  EXPECT_EQ(final_count(), 0U);
}

}  // namespace
}  // namespace hcasim::test
