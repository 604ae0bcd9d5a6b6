// A CQ that is resized or overrun, and mlx4's inline receive.

#include <infiniband/mlx4dv.h>

#include "tests/e2e/transport/helpers.hpp"

namespace hcasim::test {
namespace {

constexpr uint32_t kSlots = 8;

class SmallCq : public DeviceTest {
 protected:
  explicit SmallCq(uint32_t cq_flags = 0)
      : pair_(device(), options({.cq_depth = kSlots - 1, .cq_flags = cq_flags})) {}

  /// Completes `count` more WRITEs, with rising ids, and polls for none.
  void produce(uint64_t count) {
    while (count-- > 0) {
      requester_.buffer.set_word(0, ++posted_);
      requester_.post(write_at(pair_, 0, 8).inlined().with_id(posted_));
    }
    ASSERT_TRUE(eventually([&] { return pair_.responder.buffer.word(0) == posted_; }));
    let_device_run(device());
  }

  testing::AssertionResult consumes_all() {
    while (polled_ < posted_) {
      const Completion completion = requester_.next_send();
      if (!succeeded(completion) || completion.wr_id != ++polled_) {
        return testing::AssertionFailure()
               << succeeded(completion).message() << " in place of request " << polled_;
      }
    }
    return testing::AssertionResult(!requester_.poll_send()) << "there is one CQE too many";
  }

  ibv_cq* cq() const { return requester_.send_cq(); }

  Pair pair_;
  Endpoint& requester_ = pair_.requester;
  uint64_t posted_ = 0;
  uint64_t polled_ = 0;
};

class CqResize : public SmallCq {};
HCASIM_TEST_THROUGH_VERBS(CqResize);

TEST_P(CqResize, KeepsOutstandingEntriesWhereverTheyLieInTheRing) {
  // With its two resizes a round takes an odd number of entries, so each begins somewhere else.
  for (uint32_t round = 0; round < 2 * kSlots; ++round) {
    SCOPED_TRACE(round);
    produce(5);
    ASSERT_EQ(ibv_resize_cq(cq(), 20), 0);
    ASSERT_EQ(cq()->cqe, 31);
    produce(20);
    ASSERT_TRUE(consumes_all());

    produce(3);
    ASSERT_EQ(ibv_resize_cq(cq(), kSlots - 1), 0);
    produce(1);
    ASSERT_TRUE(consumes_all());
  }
  EXPECT_EQ(pending_events(requester_.context()), Events{});
}

TEST_P(CqResize, EmptyCqStaysEmpty) {
  for (const int size : {100, 1, 1000, 3}) {
    ASSERT_EQ(ibv_resize_cq(cq(), size), 0);
    EXPECT_FALSE(requester_.poll_send());
    produce(1);
    ASSERT_TRUE(consumes_all());
  }
}

TEST_P(CqResize, RefusesToShrinkBelowWhatIsOutstanding) {
  produce(6);
  EXPECT_EQ(ibv_resize_cq(cq(), 3), EINVAL);
  EXPECT_EQ(cq()->cqe, int{kSlots - 1});
  produce(1);
  EXPECT_TRUE(consumes_all());
}

TEST_P(CqResize, LosesNothingWhileRequestsComplete) {
  for (int round = 0; round < 100; ++round) {
    ASSERT_EQ(ibv_resize_cq(cq(), 63), 0);
    for (int count = 0; count < 40; ++count) {
      requester_.post(write_at(pair_, 0, 16384).with_id(++posted_));
    }
    ASSERT_EQ(ibv_resize_cq(cq(), 127), 0);
    ASSERT_TRUE(consumes_all());
  }
}

TEST(Mlx5CqResize, KeepsDataThatWasScatteredToLongCqes) {
  Pair pair(kConnectX6, {.cq_depth = kSlots - 1, .mlx5_cqe_size = 128});
  auto& [requester, responder] = pair;
  requester.buffer.fill(1, 0, 300);
  for (size_t offset = 0; offset < 300; offset += 60) {
    if (offset == 180) {
      let_device_run(kConnectX6);
      ASSERT_EQ(ibv_resize_cq(responder.receive_cq(), 100), 0);
    }
    responder.post_receive(responder.buffer.sge(offset, 60));
    ASSERT_TRUE(succeeded(requester.run(Request::send(requester.buffer.sge(offset, 60)))));
  }
  for (int count = 0; count < 5; ++count) ASSERT_TRUE(succeeded(responder.next_receive()));
  EXPECT_TRUE(responder.buffer.holds(1, 0, 300));
}

class CqOverrun : public SmallCq {};
HCASIM_TEST_BOTH_PATHS(CqOverrun);

TEST_P(CqOverrun, DoesNotHappenWhileEachEntryHasASlot) {
  for (int lap = 0; lap < 3; ++lap) {
    produce(kSlots);
    ASSERT_TRUE(consumes_all());
  }
  EXPECT_EQ(pending_events(requester_.context()), Events{});
}

TEST_P(CqOverrun, FailsTheCqAndTheQpThatFilledIt) {
  produce(kSlots + 1);
  EXPECT_EQ(pending_events(requester_.context()),
            (Events{{IBV_EVENT_CQ_ERR, cq()}, {IBV_EVENT_QP_FATAL, requester_.qp()}}));
  EXPECT_EQ(requester_.state(), IBV_QPS_ERR);
  EXPECT_EQ(pair_.responder.state(), IBV_QPS_RTS);
}

TEST_P(CqOverrun, HappensOnTheReceiveSideToo) {
  Endpoint& responder = pair_.responder;
  for (uint32_t count = 0; count <= kSlots; ++count) {
    responder.post_receive({});
    requester_.post(Request::send({}).unsignaled());
  }
  EXPECT_EQ(next_event(responder.context()), (Event{IBV_EVENT_CQ_ERR, responder.receive_cq()}));
  EXPECT_EQ(next_event(responder.context()), (Event{IBV_EVENT_QP_FATAL, responder.qp()}));
}

TEST_P(CqOverrun, FlushesCanCauseIt) {
  for (uint32_t count = 0; count <= kSlots; ++count) requester_.post_receive({});
  requester_.move_to(IBV_QPS_ERR);
  EXPECT_EQ(next_event(requester_.context()), (Event{IBV_EVENT_CQ_ERR, requester_.receive_cq()}));
}

TEST_P(CqOverrun, LeavesOtherQpsOfTheContextWorking) {
  Endpoint neighbour(borrowed_context(requester_), options());
  Endpoint peer(device());
  connect(neighbour, peer);
  produce(kSlots + 1);
  ASSERT_EQ(next_event(requester_.context()).type, IBV_EVENT_CQ_ERR);
  EXPECT_TRUE(delivers(neighbour, peer));
}

class CqOverrunIgnored : public SmallCq {
 protected:
  CqOverrunIgnored() : SmallCq(IBV_CREATE_CQ_ATTR_IGNORE_OVERRUN) {}
};
HCASIM_TEST_ON(CqOverrunIgnored, {kConnectX6, Path::ByHand});

TEST_P(CqOverrunIgnored, NewEntriesOverwriteOldOnes) {
  // Two laps on, the ownership bits are again those that a reader at the start expects.
  constexpr uint64_t kTwoLaps = uint64_t{2} * kSlots;
  produce(kTwoLaps + kSlots);
  polled_ = kTwoLaps;
  EXPECT_TRUE(consumes_all());
  EXPECT_EQ(pending_events(requester_.context()), Events{});
  EXPECT_EQ(requester_.state(), IBV_QPS_RTS);
}

class Mlx4InlineReceive : public testing::Test {
 protected:
  static constexpr uint32_t kInlineSize = 64;
  /// In the last byte of a CQE: the data is in the receive WQE.
  static constexpr uint8_t kInlineBit = 0x20;

  Mlx4InlineReceive() {
    sender_.buffer.fill(1);
    sender_.connect({.lid = host_.address().lid, .qpn = qp_->qp_num});
    connect(qp_.get(), sender_.address());
  }

  ibv_qp* create(uint32_t inline_size) const {
    ibv_qp_init_attr_ex attributes = attributes_beside(host_, IBV_QPT_RC);
    mlx4dv_qp_init_attr inlining{.comp_mask = MLX4DV_QP_INIT_ATTR_MASK_INL_RECV,
                                 .inl_recv_sz = inline_size};
    return mlx4dv_create_qp(host_.context().get(), &attributes, &inlining);
  }

  Completion receive(size_t length) {
    queues_->post_receive(host_.buffer.sge());
    EXPECT_TRUE(succeeded(sender_.run(Request::send(sender_.buffer.sge(0, length)))));
    return wait_for([&] { return queues_->poll_receive(); });
  }

  bool is_inline(const Completion& completion) const {
    return (completion.slot[queues_->receive_cq_ring().stride - 1] & kInlineBit) != 0;
  }

  Endpoint sender_{kConnectX3};
  Endpoint host_{kConnectX3};
  Owned<ibv_qp> qp_ = own(create(kInlineSize), "mlx4dv_create_qp");
  std::unique_ptr<DirectQueues> queues_ =
      mlx4_queues({qp_.get(), host_.send_cq(), host_.receive_cq(), false});
};

TEST_F(Mlx4InlineReceive, ShortMessageIsWrittenOverItsWqe) {
  ASSERT_EQ(queues_->receive_ring().stride, kInlineSize);
  for (uint32_t length = 1; length <= kInlineSize; ++length) {
    const Completion completion = receive(length);
    ASSERT_TRUE(succeeded(completion));
    EXPECT_TRUE(is_inline(completion));
    EXPECT_EQ(completion.byte_len, length);
    const uint8_t* wqe = queues_->receive_ring().at(length - 1);
    EXPECT_EQ(Bytes(wqe, wqe + length), pattern(1, length));
  }
  EXPECT_TRUE(host_.buffer.is_zero());
}

TEST_F(Mlx4InlineReceive, LongerMessageGoesToTheScatterList) {
  const Completion completion = receive(kInlineSize + 1);
  ASSERT_TRUE(succeeded(completion));
  EXPECT_FALSE(is_inline(completion));
  EXPECT_TRUE(host_.buffer.holds(1, 0, kInlineSize + 1));
}

TEST_F(Mlx4InlineReceive, StockLibraryDoesNotCopyTheDataOut) {
  post_receive(qp_.get(), host_.buffer.sge());
  ASSERT_TRUE(succeeded(sender_.run(Request::send(sender_.buffer.sge(0, 16)))));
  EXPECT_TRUE(succeeded(host_.next_receive()));
  EXPECT_TRUE(host_.buffer.is_zero());
}

TEST_F(Mlx4InlineReceive, SizeIsLimitedAsTheDeviceSays) {
  mlx4dv_context device{};
  ASSERT_EQ(mlx4dv_query_device(host_.context().get(), &device), 0);
  EXPECT_EQ(refusal(create(device.max_inl_recv_sz)), 0);
  EXPECT_EQ(refusal(create(2 * device.max_inl_recv_sz)), EINVAL);
}

}  // namespace
}  // namespace hcasim::test
