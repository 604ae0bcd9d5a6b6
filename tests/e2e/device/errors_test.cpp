// Error completions, with the vendor syndromes and the order that ConnectX adapters give.

#include "tests/support/fixture.hpp"

namespace hcasim::test {
namespace {

/// Too long for mlx5 to put into a CQE, where no key would be checked.
constexpr uint32_t kMessageLength = 256;
constexpr uint32_t kWrongKeyBits = 0x5a5a00;
constexpr uint32_t kFlushed = 0xf9;

ibv_sge with_wrong_key(ibv_sge entry) {
  return {entry.addr, entry.length, entry.lkey ^ kWrongKeyBits};
}
Remote with_wrong_key(Remote remote) { return {remote.address, remote.key ^ kWrongKeyBits}; }

class Errors : public PairTest {
 protected:
  /// The vendor syndromes of mlx4 are not published.
  static void expect_error(const Completion& completion, ibv_wc_status status,
                           std::optional<uint32_t> mlx5_syndrome = std::nullopt) {
    EXPECT_TRUE(has_status(completion, status));
    if (is_mlx5() && mlx5_syndrome) {
      EXPECT_EQ(completion.vendor_err, *mlx5_syndrome);
    }
  }

  static void expect_flushed(const Completion& completion, uint64_t id) {
    EXPECT_TRUE(has_status(completion, IBV_WC_WR_FLUSH_ERR));
    EXPECT_EQ(completion.vendor_err, kFlushed);
    EXPECT_EQ(completion.wr_id, id);
  }

  void expect_failure(const Request& request, ibv_wc_status status,
                      std::optional<uint32_t> mlx5_syndrome = std::nullopt) {
    const Completion completion = requester_.run(request.with_id(77));
    expect_error(completion, status, mlx5_syndrome);
    EXPECT_EQ(completion.wr_id, 77U);
    EXPECT_EQ(completion.qp_num, requester_.qp()->qp_num);
    EXPECT_EQ(requester_.state(), IBV_QPS_ERR);
  }

  void expect_responder_to_fail() {
    EXPECT_TRUE(eventually([&] { return responder_.state() == IBV_QPS_ERR; }, kDeadline));
  }

  void reconnect(const ConnectOptions& connection = {}) { reconnect(connection, connection); }

  void reconnect(const ConnectOptions& of_requester, const ConnectOptions& of_responder) {
    requester_.move_to(IBV_QPS_RESET);
    responder_.move_to(IBV_QPS_RESET);
    requester_.connect(responder_.address(), of_requester);
    responder_.connect(requester_.address(), of_responder);
  }

  /// A WRITE, a READ and an atomic at `target`.
  std::vector<Request> accesses_to(Remote target) const {
    return {Request::write(local_.sge(0, kMessageLength), target),
            Request::read(local_.sge(0, kMessageLength), target),
            Request::fetch_add(local_.sge(0, 8), target, 1)};
  }

  Request good_write() const {
    return Request::write(local_.sge(0, kMessageLength), remote_.remote());
  }
};
HCASIM_TEST_BOTH_PATHS(Errors);

TEST_P(Errors, AWrongLocalKey) {
  local_.fill(1);
  expect_failure(Request::write(with_wrong_key(local_.sge(0, kMessageLength)), remote_.remote()),
                 IBV_WC_LOC_PROT_ERR, 0x52);
  EXPECT_TRUE(remote_.is_zero());
  EXPECT_EQ(responder_.state(), IBV_QPS_RTS);
}

TEST_P(Errors, ALocalKeyThatWasDeregistered) {
  const Request write = good_write();
  ASSERT_TRUE(succeeded(requester_.run(write)));
  local_.deregister();
  const Buffer successor(requester_.context().pd(), kMessageLength);
  expect_failure(write, IBV_WC_LOC_PROT_ERR, 0x52);
}

TEST_P(Errors, ALocalKeyOfAnotherPd) {
  const Owned<ibv_pd> pd = own(ibv_alloc_pd(requester_.context().get()));
  const Buffer foreign(pd.get(), kMessageLength);
  expect_failure(Request::write(foreign.sge(), remote_.remote()), IBV_WC_LOC_PROT_ERR);
}

TEST_P(Errors, AnEntryThatLeavesItsRegionByOneByte) {
  local_.fill(1);
  for (const size_t offset : {local_.size() - kMessageLength + 1, SIZE_MAX}) {
    reconnect();
    expect_failure(Request::write(local_.sge(offset, kMessageLength), remote_.remote()),
                   IBV_WC_LOC_PROT_ERR, 0x53);
  }
  EXPECT_TRUE(remote_.is_zero());
}

TEST_P(Errors, AnOverlongEntryIsNoticedOnlyAfterPacketsHaveGoneOut) {
  Buffer small(requester_.context().pd(), 16'384);
  small.fill(1);
  expect_failure(Request::write(small.sge(0, 2 * small.size()), remote_.remote()),
                 IBV_WC_LOC_PROT_ERR, 0x53);
  EXPECT_TRUE(eventually([&] { return remote_.holds(1, 0, 2048); }, kDeadline));
  EXPECT_TRUE(remote_.is_zero(small.size()));
}

TEST_P(Errors, AReadIntoARegionWithoutLocalWrite) {
  const Buffer read_only(requester_.context().pd(), kMessageLength, 0);
  remote_.fill(1);
  expect_failure(Request::read(read_only.sge(), remote_.remote()), IBV_WC_LOC_PROT_ERR, 0x33);
  EXPECT_TRUE(read_only.is_zero());
}

TEST_P(Errors, AMessageOverOneGibibyte) {
  Pair pair(device(), options({.max_sge = 17}));
  const Buffer piece(pair.requester.context().pd(), size_t{64} << 20, 0);
  SgeList list;
  list.assign(16, piece.sge());
  list.push_back(piece.sge(0, 1));
  expect_error(pair.requester.run(Request::write(list, pair.responder.buffer.remote())),
               IBV_WC_LOC_LEN_ERR);
}

TEST_P(Errors, AWrongRemoteKey) {
  for (const Request& request : accesses_to(with_wrong_key(remote_.remote()))) {
    reconnect();
    expect_failure(request, IBV_WC_REM_ACCESS_ERR, 0x88);
    expect_responder_to_fail();
    const ibv_async_event event = wait_for_async_event(responder_.context().get());
    EXPECT_EQ(event.event_type, IBV_EVENT_QP_ACCESS_ERR);
    EXPECT_EQ(event.element.qp, responder_.qp());
  }
}

TEST_P(Errors, ARemoteAddressOutsideItsRegion) {
  local_.fill(1);
  for (const size_t offset : {remote_.size(), -size_t{8}}) {
    for (const Request& request : accesses_to(remote_.remote(offset))) {
      reconnect();
      expect_failure(request, IBV_WC_REM_ACCESS_ERR, 0x88);
    }
  }
  EXPECT_TRUE(remote_.is_zero() && remote_.canaries_intact());
  EXPECT_TRUE(local_.holds(1));
}

TEST_P(Errors, ARemoteKeyOfAnotherPd) {
  const Owned<ibv_pd> pd = own(ibv_alloc_pd(responder_.context().get()));
  const Buffer foreign(pd.get(), kMessageLength);
  for (const Request& request : accesses_to(foreign.remote())) {
    reconnect();
    expect_failure(request, IBV_WC_REM_ACCESS_ERR, 0x88);
  }
}

TEST_P(Errors, EachRemoteAccessNeedsItsRightOnTheRegionAndOnTheQp) {
  constexpr std::array<unsigned, 3> kRights{IBV_ACCESS_REMOTE_WRITE, IBV_ACCESS_REMOTE_READ,
                                            IBV_ACCESS_REMOTE_ATOMIC};
  local_.fill(1);
  for (size_t i = 0; i < kRights.size(); ++i) {
    SCOPED_TRACE(testing::Message() << "without right " << kRights[i]);
    const Buffer limited(responder_.context().pd(), kMessageLength, kFullAccess & ~kRights[i]);
    reconnect();
    expect_failure(accesses_to(limited.remote())[i], IBV_WC_REM_ACCESS_ERR);
    EXPECT_TRUE(limited.is_zero());

    reconnect({.access = kRemoteAccess & ~kRights[i]});
    expect_failure(accesses_to(remote_.remote())[i], IBV_WC_REM_INV_REQ_ERR, 0x8a);
    expect_responder_to_fail();
    EXPECT_TRUE(remote_.is_zero());
  }
}

TEST_P(Errors, AWriteThatLeavesItsRegionLandsItsEarlierPackets) {
  local_.fill(1);
  const size_t start = remote_.size() - 2048;
  expect_failure(Request::write(local_.sge(0, 4096), remote_.remote(start)), IBV_WC_REM_ACCESS_ERR,
                 0x88);
  EXPECT_TRUE(remote_.holds(1, start, 2048));
  EXPECT_TRUE(remote_.canaries_intact());
}

TEST_P(Errors, ASinglePacketThatLeavesItsRegionLandsNothing) {
  local_.fill(1);
  expect_failure(
      Request::write(local_.sge(0, kMessageLength), remote_.remote(remote_.size() - 100)),
      IBV_WC_REM_ACCESS_ERR, 0x88);
  EXPECT_TRUE(remote_.is_zero() && remote_.canaries_intact());
}

TEST_P(Errors, AnUnalignedAtomic) {
  expect_failure(Request::fetch_add(local_.sge(0, 8), remote_.remote(4), 1),
                 IBV_WC_REM_INV_REQ_ERR);
  EXPECT_TRUE(remote_.is_zero());
}

TEST_P(Errors, PathMtusThatDiffer) {
  reconnect({.mtu = IBV_MTU_4096}, {.mtu = IBV_MTU_1024});
  ASSERT_TRUE(succeeded(requester_.run(good_write())));
  expect_failure(Request::write(local_.sge(0, 8192), remote_.remote()), IBV_WC_REM_INV_REQ_ERR,
                 0x8a);
}

TEST_P(Errors, AReceiveThatIsTooShort) {
  local_.fill(1);
  responder_.post_receive(remote_.sge(0, kMessageLength - 1), 1);
  responder_.post_receive(remote_.sge(), 2);
  expect_failure(Request::send(local_.sge(0, kMessageLength)), IBV_WC_REM_INV_REQ_ERR, 0x8a);
  const Completion refused = responder_.next_receive();
  expect_error(refused, IBV_WC_LOC_LEN_ERR);
  EXPECT_EQ(refused.wr_id, 1U);
  expect_flushed(responder_.next_receive(), 2);
  EXPECT_TRUE(remote_.is_zero(kMessageLength - 1));
}

TEST_P(Errors, AReceiveWithAWrongKey) {
  local_.fill(1);
  responder_.post_receive(with_wrong_key(remote_.sge()));
  expect_failure(Request::send(local_.sge(0, kMessageLength)), IBV_WC_REM_OP_ERR, 0x89);
  expect_error(responder_.next_receive(), IBV_WC_LOC_PROT_ERR, 0x32);
  EXPECT_TRUE(remote_.is_zero());
}

TEST_P(Errors, NoReceiveLeavesTheResponderWorking) {
  reconnect({.rnr_retry = 2});
  expect_failure(Request::send(local_.sge(0, kMessageLength)), IBV_WC_RNR_RETRY_EXC_ERR, 0x87);
  EXPECT_TRUE(stays_quiet(responder_));
  EXPECT_EQ(responder_.state(), IBV_QPS_RTS);
}

TEST_P(Errors, APeerInError) {
  reconnect({.retry_count = 0});
  responder_.move_to(IBV_QPS_ERR);
  expect_failure(good_write(), IBV_WC_RETRY_EXC_ERR, 0x81);
}

TEST_P(Errors, APeerThatIsGone) {
  const Address departed = Endpoint(device()).address();
  requester_.move_to(IBV_QPS_RESET);
  requester_.connect(departed, {.retry_count = 0});
  expect_failure(good_write(), IBV_WC_RETRY_EXC_ERR, 0x81);
}

TEST_P(Errors, SuccessesThenTheCauseThenAFlushForEveryLaterRequest) {
  const Request local_fault = Request::write(with_wrong_key(local_.sge(0, 8)), remote_.remote());
  const Request remote_fault = Request::write(local_.sge(0, 8), with_wrong_key(remote_.remote()));
  local_.fill(1);
  for (const auto& [fault, status] : {std::pair{local_fault, IBV_WC_LOC_PROT_ERR},
                                      std::pair{remote_fault, IBV_WC_REM_ACCESS_ERR}}) {
    reconnect();
    requester_.post(good_write().with_id(1));
    requester_.post(good_write().with_id(2).unsignaled());
    requester_.post(fault.with_id(3).unsignaled());
    const Request late =
        Request::write(local_.sge(0, kMessageLength), remote_.remote(kMessageLength));
    for (uint64_t id = 4; id < 20; ++id) {
      requester_.post((id % 3 == 0 ? late : late.unsignaled()).with_id(id));
    }

    const Completion first = requester_.next_send();
    EXPECT_TRUE(succeeded(first));
    EXPECT_EQ(first.wr_id, 1U);
    const Completion cause = requester_.next_send();
    EXPECT_TRUE(has_status(cause, status));
    EXPECT_EQ(cause.wr_id, 3U);
    for (uint64_t id = 4; id < 20; ++id) expect_flushed(requester_.next_send(), id);
    EXPECT_TRUE(stays_quiet(requester_));
    EXPECT_TRUE(remote_.is_zero(kMessageLength));
  }
}

TEST_P(Errors, AFailedSendFlushesTheReceivesToo) {
  for (const uint64_t id : {1, 2, 3}) requester_.post_receive(local_.sge(), id);
  expect_failure(Request::send(with_wrong_key(local_.sge())), IBV_WC_LOC_PROT_ERR);
  for (const uint64_t id : {1, 2, 3}) expect_flushed(requester_.next_receive(), id);
}

TEST_P(Errors, MovingABusyQpToErrorMarksItsOldestRequest) {
  // With no receive posted, the first SEND is retried for ever.
  for (const uint64_t id : {1, 2, 3}) requester_.post(Request::send(local_.sge(0, 8)).with_id(id));
  ASSERT_TRUE(stays_quiet(requester_));
  requester_.move_to(IBV_QPS_ERR);
  const Completion oldest = requester_.next_send();
  expect_error(oldest, IBV_WC_WR_FLUSH_ERR, 0xf5);
  EXPECT_EQ(oldest.wr_id, 1U);
  for (const uint64_t id : {2, 3}) expect_flushed(requester_.next_send(), id);
}

TEST_P(Errors, MovingAnIdleQpToErrorCompletesNothing) {
  ASSERT_TRUE(succeeded(requester_.run(good_write())));
  requester_.move_to(IBV_QPS_ERR);
  EXPECT_TRUE(stays_quiet(requester_));
}

TEST_P(Errors, WhatIsPostedInErrorIsFlushed) {
  requester_.move_to(IBV_QPS_ERR);
  for (const uint64_t id : {1, 2}) {
    expect_error(requester_.run(good_write().unsignaled()), IBV_WC_WR_FLUSH_ERR);
    requester_.post_receive(local_.sge(), id);
    expect_flushed(requester_.next_receive(), id);
  }
}

class Mlx5Errors : public Errors {};
HCASIM_TEST_ON(Mlx5Errors, {kConnectX6, Path::ByHand});

TEST_P(Mlx5Errors, FlushingStopsAtTheDoorbellRecordUntilItIsRaised) {
  DirectQueues& queues = requester_.direct();
  queues.write(Request::send(with_wrong_key(local_.sge())));
  queues.write(good_write().with_id(1));
  queues.ring();
  queues.write(good_write().with_id(2));
  queues.write(good_write().with_id(3));

  expect_error(requester_.next_send(), IBV_WC_LOC_PROT_ERR);
  expect_flushed(requester_.next_send(), 1);
  EXPECT_TRUE(stays_quiet(requester_));
  queues.update_record();
  for (const uint64_t id : {2, 3}) expect_flushed(requester_.next_send(), id);
}

// The last 12 bytes of the CQE, as in the dumps that people paste into bug reports.
TEST_P(Mlx5Errors, TheCqeNamesTheWqeAndItsOpcode) {
  ASSERT_TRUE(succeeded(requester_.run(good_write())));
  const Completion completion = requester_.run(
      Request::read(local_.sge(0, kMessageLength), with_wrong_key(remote_.remote())));
  const auto& cqe = completion.slot;
  EXPECT_EQ(cqe[52], 0);
  EXPECT_EQ(cqe[54], 0x88);
  EXPECT_EQ(cqe[55], 0x13);
  EXPECT_EQ(cqe[56], 0x10);
  EXPECT_EQ(completion.wqe_counter, 1);
  EXPECT_EQ(cqe[63] & 0xf1, 0xd0);
}

}  // namespace
}  // namespace hcasim::test
