// Unreliable connections: the sender never learns what became of a message.

#include "tests/e2e/transport/helpers.hpp"

namespace hcasim::test {
namespace {

class Uc : public DeviceTest {
 protected:
  Uc() { requester_.buffer.fill(1); }

  Request send(size_t length = kMessage) const {
    return Request::send(requester_.buffer.sge(0, length));
  }

  /// The request succeeds at the sender, and leaves no trace at the receiver.
  void expect_lost(const Request& request) {
    EXPECT_TRUE(succeeded(requester_.run(request)));
    EXPECT_TRUE(stays_quiet(responder_));
    EXPECT_TRUE(responder_.buffer.is_zero());
    EXPECT_EQ(requester_.state(), IBV_QPS_RTS);
  }

  void reconnect_responder(const ConnectOptions& connection) {
    responder_.move_to(IBV_QPS_RESET);
    responder_.connect(requester_.address(), connection);
  }

  Pair pair_{device(), options({.type = IBV_QPT_UC})};
  Endpoint& requester_ = pair_.requester;
  Endpoint& responder_ = pair_.responder;
};
HCASIM_TEST_BOTH_PATHS(Uc);

TEST_P(Uc, CarriesSendsOfAnyLength) {
  for (const size_t length : {1, 32, 1024, 1025, 60'000}) {
    responder_.buffer.clear();
    responder_.post_receive(responder_.buffer.sge());
    ASSERT_TRUE(succeeded(requester_.run(send(length).with_immediate(length))));

    const Completion received = responder_.next_receive();
    ASSERT_TRUE(succeeded(received));
    EXPECT_EQ(received.opcode, IBV_WC_RECV);
    EXPECT_EQ(received.byte_len, length);
    EXPECT_EQ(received.immediate(), length);
    EXPECT_TRUE(responder_.buffer.holds(1, 0, length));
    EXPECT_TRUE(responder_.buffer.is_zero(length));
  }
}

TEST_P(Uc, CarriesWrites) {
  responder_.post_receive({});
  ASSERT_TRUE(succeeded(requester_.run(write_at(pair_, 0, 100).inlined())));
  ASSERT_TRUE(succeeded(requester_.run(write_at(pair_, 100, 5000))));
  ASSERT_TRUE(succeeded(requester_.run(write_at(pair_, 5100, 3000).with_immediate(7))));

  const Completion notice = responder_.next_receive();
  EXPECT_EQ(notice.opcode, IBV_WC_RECV_RDMA_WITH_IMM);
  EXPECT_EQ(notice.byte_len, 3000U);
  EXPECT_EQ(notice.immediate(), 7U);
  EXPECT_TRUE(responder_.buffer.holds(1, 0, 8100));
}

TEST_P(Uc, LosesASendThatFindsNoReceive) {
  expect_lost(send());
  expect_lost(send(5000));
  EXPECT_TRUE(delivers(requester_, responder_));
}

TEST_P(Uc, LosesAWriteWithABadKeyAndGoesOn) {
  Request write = write_at(pair_, 0, 5000);
  write.remote.key = with_bad_key(responder_.buffer.sge()).lkey;
  expect_lost(write);
  EXPECT_TRUE(delivers(requester_, responder_));
}

TEST_P(Uc, LosesAWriteThatThePeerForbids) {
  reconnect_responder({.access = 0});
  expect_lost(write_at(pair_, 0));
  EXPECT_TRUE(delivers(requester_, responder_));
}

TEST_P(Uc, LosesWhatIsSentBeforeThePeerIsReady) {
  responder_.move_to(IBV_QPS_RESET);
  responder_.move_to(IBV_QPS_INIT);
  responder_.post_receive(responder_.buffer.sge());
  expect_lost(send());

  responder_.move_to(IBV_QPS_RTR, requester_.address());
  EXPECT_TRUE(stays_quiet(responder_));
  ASSERT_TRUE(succeeded(requester_.run(send(300))));
  EXPECT_EQ(responder_.next_receive().byte_len, 300U);
}

TEST_P(Uc, LosesWhatIsSentToNobody) {
  Address wrong = responder_.address();
  wrong.lid = 0xbeef;
  requester_.move_to(IBV_QPS_RESET);
  requester_.connect(wrong);
  expect_lost(write_at(pair_, 0));
}

TEST_P(Uc, LosesPacketsAboveTheReceiversMtu) {
  reconnect_responder({.mtu = IBV_MTU_256});
  expect_lost(write_at(pair_, 0, 1000));
  EXPECT_TRUE(delivers(requester_, responder_));
}

TEST_P(Uc, TakesUpTheSequenceNumberOfAnyFirstPacket) {
  for (const uint32_t expected : {0U, 0x40'0000U, 0xff'ffffU}) {
    reconnect_responder({.receive_psn = expected});
    EXPECT_TRUE(delivers(requester_, responder_));
  }
}

TEST_P(Uc, HasNoReadsOrAtomics) {
  const ibv_sge into = requester_.buffer.sge(0, 8);
  const Remote remote = responder_.buffer.remote();
  for (const Request& request :
       {Request::read(into, remote), Request::fetch_add(into, remote, 1)}) {
    EXPECT_TRUE(has_status(requester_.run(request), IBV_WC_LOC_QP_OP_ERR));
    reconnect(pair_);
  }
  EXPECT_TRUE(responder_.buffer.is_zero());
}

TEST_P(Uc, LocalErrorStopsTheSendQueueAlone) {
  requester_.post(Request::send(with_bad_key(requester_.buffer.sge(0, kMessage))));
  requester_.post(write_at(pair_, 0).with_id(1).unsignaled());
  EXPECT_TRUE(has_status(requester_.next_send(), IBV_WC_LOC_PROT_ERR));
  EXPECT_TRUE(flushes_sends(requester_, 1, 1));
  EXPECT_EQ(requester_.state(), IBV_QPS_SQE);

  requester_.post(write_at(pair_, 0).with_id(2));
  EXPECT_TRUE(flushes_sends(requester_, 2, 2));
  EXPECT_TRUE(responder_.buffer.is_zero());
  EXPECT_TRUE(delivers(responder_, requester_));

  ASSERT_EQ(modify(requester_, {.qp_state = IBV_QPS_RTS}, IBV_QP_STATE), 0);
  EXPECT_TRUE(delivers(requester_, responder_));
}

TEST_P(Uc, DriverMustBeToldOfSqeBeforeItCanLeaveIt) {
  ASSERT_FALSE(succeeded(requester_.run(Request::send(with_bad_key(requester_.buffer.sge())))));

  // Until a query, the driver believes the QP to be in RTS and picks the command for that state.
  const ibv_qp_attr resume{.qp_state = IBV_QPS_RTS, .cur_qp_state = IBV_QPS_SQE};
  EXPECT_EQ(modify(requester_, resume, IBV_QP_STATE), EINVAL);
  EXPECT_EQ(modify(requester_, resume, IBV_QP_STATE | IBV_QP_CUR_STATE), 0);
  EXPECT_TRUE(delivers(requester_, responder_));
}

TEST_P(Uc, ErrorStateAfterSqeFlushesTheReceives) {
  requester_.post_receive(requester_.buffer.sge(), 1);
  ASSERT_FALSE(succeeded(requester_.run(Request::send(with_bad_key(requester_.buffer.sge())))));
  EXPECT_TRUE(stays_quiet(requester_));

  requester_.move_to(IBV_QPS_ERR);
  EXPECT_TRUE(flushes_receives(requester_, 1, 1));
}

TEST(UcWorkRequestApi, CarriesSendsAndWrites) {
  Pair pair(kConnectX6, {.type = IBV_QPT_UC,
                         .send_ops = IBV_QP_EX_WITH_SEND | IBV_QP_EX_WITH_RDMA_WRITE |
                                     IBV_QP_EX_WITH_RDMA_WRITE_WITH_IMM});
  auto& [requester, responder] = pair;
  requester.buffer.fill(1);
  responder.post_receive({});
  responder.post_receive(responder.buffer.sge(4000, 2000));

  ASSERT_EQ(post_batch(requester.qp(), {write_at(pair, 0, 100).inlined().unsignaled(),
                                        write_at(pair, 100, 3900).with_immediate(7).unsignaled(),
                                        Request::send(requester.buffer.sge(4000, 2000))}),
            0);
  EXPECT_TRUE(succeeded(requester.next_send()));
  EXPECT_EQ(responder.next_receive().immediate(), 7U);
  EXPECT_EQ(responder.next_receive().byte_len, 2000U);
  EXPECT_TRUE(responder.buffer.holds(1, 0, 6000));
}

}  // namespace
}  // namespace hcasim::test
