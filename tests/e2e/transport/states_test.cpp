// What a QP does in each of its states. SQE is with the transports that have it, UC and UD.

#include "tests/e2e/transport/helpers.hpp"

namespace hcasim::test {
namespace {

class States : public PairTest {
 protected:
  /// Posts SENDs that the responder has no receive for, with the ids 1 to `count`.
  void post_stalled_sends(uint64_t count) {
    for (uint64_t id = 1; id <= count; ++id) {
      // On mlx5 these take one to three blocks of the ring.
      const Request send = Request::send(requester_.buffer.sge(0, 1 + 50 * (id % 3))).inlined();
      requester_.post(id % 2 ? send.with_id(id) : send.with_id(id).unsignaled());
    }
    let_device_run(device());
  }

  void post_receives(uint64_t first, uint64_t last) {
    for (uint64_t id = first; id <= last; ++id)
      requester_.post_receive(requester_.buffer.sge(), id);
  }
};
HCASIM_TEST_BOTH_PATHS(States);

TEST_P(States, InitKeepsReceivesAndRtrUsesThem) {
  responder_.move_to(IBV_QPS_RESET);
  responder_.move_to(IBV_QPS_INIT);
  responder_.post_receive(responder_.buffer.sge(), 7);
  responder_.move_to(IBV_QPS_RTR, requester_.address());

  ASSERT_TRUE(succeeded(requester_.run(Request::send({}))));
  EXPECT_EQ(responder_.next_receive().wr_id, 7U);
  responder_.buffer.fill(1);
  ASSERT_TRUE(succeeded(
      requester_.run(Request::read(requester_.buffer.sge(), responder_.buffer.remote()))));
  EXPECT_TRUE(requester_.buffer.holds(1));
  EXPECT_EQ(responder_.state(), IBV_QPS_RTR);
}

TEST_P(States, RtsTakesNewAccessRights) {
  ASSERT_TRUE(succeeded(requester_.run(write_at(pair_, 0))));
  ASSERT_EQ(modify(responder_, {.qp_access_flags = IBV_ACCESS_REMOTE_READ}, IBV_QP_ACCESS_FLAGS),
            0);
  EXPECT_TRUE(has_status(requester_.run(write_at(pair_, 0)), IBV_WC_REM_INV_REQ_ERR));
}

TEST_P(States, ErrorFlushesBothQueuesInOrder) {
  post_receives(1, 20);
  post_stalled_sends(20);
  requester_.move_to(IBV_QPS_ERR);

  EXPECT_TRUE(flushes_sends(requester_, 1, 20));
  EXPECT_TRUE(flushes_receives(requester_, 1, 20));
  EXPECT_TRUE(stays_quiet(requester_));
}

TEST_P(States, ErrorFlushesWhatIsPostedLaterForLapsOfTheRings) {
  requester_.buffer.fill(1);
  requester_.move_to(IBV_QPS_ERR);
  for (uint64_t id = 1; id <= 300; ++id) {
    post_receives(id, id);
    ASSERT_TRUE(flushes_receives(requester_, id, id));
    requester_.post(write_at(pair_, 0).with_id(id).unsignaled());
    ASSERT_TRUE(flushes_sends(requester_, id, id));
  }
  EXPECT_TRUE(responder_.buffer.is_zero());
}

TEST_P(States, ErrorFlushesReceivesPostedInInit) {
  requester_.move_to(IBV_QPS_RESET);
  requester_.move_to(IBV_QPS_INIT);
  post_receives(1, 3);
  requester_.move_to(IBV_QPS_ERR);
  EXPECT_TRUE(flushes_receives(requester_, 1, 3));
}

TEST_P(States, RefusedRequestFlushesTheRespondersQueuesToo) {
  post_receives(1, 3);
  post_stalled_sends(3);
  ASSERT_TRUE(has_status(
      responder_.run(Request::write(responder_.buffer.sge(), requester_.buffer.remote(1 << 20))),
      IBV_WC_REM_ACCESS_ERR));
  EXPECT_TRUE(flushes_sends(requester_, 1, 3));
  EXPECT_TRUE(flushes_receives(requester_, 1, 3));
}

TEST_P(States, ResetDropsRequestsWithoutCompletions) {
  post_receives(1, 5);
  post_stalled_sends(5);
  reconnect(pair_);

  EXPECT_TRUE(stays_quiet(requester_));
  EXPECT_TRUE(delivers(requester_, responder_));
  EXPECT_TRUE(delivers(responder_, requester_));
}

TEST_P(States, QpIsReusedAfterEachErrorWithANewPeer) {
  for (uint32_t life = 1; life <= 5; ++life) {
    Endpoint peer(life % 2 ? kConnectX3 : kConnectX6);
    requester_.move_to(IBV_QPS_RESET);
    connect(requester_, peer, {.send_psn = life << 20, .receive_psn = life});
    for (uint32_t round = 0; round < 37 * life; ++round) {
      ASSERT_TRUE(delivers(requester_, peer));
      ASSERT_TRUE(delivers(peer, requester_));
    }
    ASSERT_TRUE(has_status(requester_.run(Request::send(with_bad_key(requester_.buffer.sge()))),
                           IBV_WC_LOC_PROT_ERR));
    EXPECT_EQ(requester_.state(), IBV_QPS_ERR);
  }
}

class Mlx5States : public States {};
HCASIM_TEST_ON(Mlx5States, {kConnectX6});

TEST_P(Mlx5States, DriverHasNoWayIntoSqd) {
  EXPECT_EQ(modify(requester_, {.qp_state = IBV_QPS_SQD}, IBV_QP_STATE), EINVAL);
  EXPECT_EQ(requester_.state(), IBV_QPS_RTS);
  EXPECT_TRUE(delivers(requester_, responder_));
}

class Mlx4Sqd : public States {
 protected:
  void drain(bool notify) {
    check(modify(requester_, {.qp_state = IBV_QPS_SQD, .en_sqd_async_notify = notify},
                 IBV_QP_STATE | IBV_QP_EN_SQD_ASYNC_NOTIFY),
          "ibv_modify_qp");
  }
  int resume() { return modify(requester_, {.qp_state = IBV_QPS_RTS}, IBV_QP_STATE); }

  const Event drained_{IBV_EVENT_SQ_DRAINED, requester_.qp()};
};
HCASIM_TEST_ON(Mlx4Sqd, {kConnectX3}, {kConnectX3, Path::ByHand});

TEST_P(Mlx4Sqd, HoldsNewSendsAndStillReceives) {
  drain(false);
  requester_.buffer.fill(1, 4096, kMessage);
  requester_.post(write_at(pair_, 4096));
  EXPECT_TRUE(stays_quiet(requester_));
  EXPECT_TRUE(responder_.buffer.is_zero());
  EXPECT_EQ(requester_.state(), IBV_QPS_SQD);
  EXPECT_TRUE(delivers(responder_, requester_));

  ASSERT_EQ(resume(), 0);
  EXPECT_TRUE(succeeded(requester_.next_send()));
  EXPECT_TRUE(responder_.buffer.holds(1, 4096, kMessage));
}

TEST_P(Mlx4Sqd, RaisesItsEventOnlyWhenAsked) {
  drain(false);
  EXPECT_EQ(pending_events(requester_.context()), Events{});
  ASSERT_EQ(resume(), 0);
  drain(true);
  EXPECT_EQ(pending_events(requester_.context()), Events{drained_});
}

TEST_P(Mlx4Sqd, DrainsUntilTheMessageInProgressHasCompleted) {
  post_stalled_sends(1);
  drain(true);
  EXPECT_EQ(pending_events(requester_.context()), Events{});
  EXPECT_EQ(requester_.query().sq_draining, 1);

  responder_.post_receive(responder_.buffer.sge());
  EXPECT_TRUE(succeeded(requester_.next_send()));
  EXPECT_EQ(next_event(requester_.context()), drained_);
  EXPECT_EQ(requester_.query().sq_draining, 0);
  EXPECT_EQ(requester_.state(), IBV_QPS_SQD);
}

TEST_P(Mlx4Sqd, AllowsChangesThatRtsDoesNot) {
  const ibv_qp_attr impatient{.rnr_retry = 0};
  EXPECT_EQ(modify(requester_, impatient, IBV_QP_RNR_RETRY), EINVAL);
  drain(true);
  ASSERT_EQ(next_event(requester_.context()), drained_);
  ASSERT_EQ(modify(requester_, impatient, IBV_QP_RNR_RETRY), 0);
  ASSERT_EQ(resume(), 0);
  EXPECT_TRUE(has_status(requester_.run(Request::send({})), IBV_WC_RNR_RETRY_EXC_ERR));
}

TEST_P(Mlx4Sqd, ErrorFlushesTheHeldSends) {
  drain(false);
  post_stalled_sends(4);
  requester_.move_to(IBV_QPS_ERR);
  EXPECT_TRUE(flushes_sends(requester_, 1, 4));
}

// libmlx5 refuses such a request, and libmlx4 does not look.
TEST(EarlySend, NeverLeavesBeforeRts) {
  for (const std::string_view device : {kConnectX6, kConnectX3}) {
    Endpoint early(device);
    Endpoint peer(device);
    peer.connect(early.address());
    early.move_to(IBV_QPS_INIT);
    early.move_to(IBV_QPS_RTR, peer.address());
    early.buffer.fill(1);

    const Request write = Request::write(early.buffer.sge(), peer.buffer.remote());
    EXPECT_EQ(post_list(early.qp(), {&write, 1}).error, device == kConnectX6 ? ENOMEM : 0);
    let_device_run(device);
    EXPECT_TRUE(peer.buffer.is_zero());
  }
}

}  // namespace
}  // namespace hcasim::test
