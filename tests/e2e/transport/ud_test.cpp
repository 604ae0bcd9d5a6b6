// Unreliable datagrams: address vectors, Q_Keys, the room for the GRH, and multicast.

#include <endian.h>

#include <cstring>

#include <infiniband/mlx5dv.h>

#include "tests/e2e/transport/helpers.hpp"
#include "tests/support/wqe_parts.hpp"

namespace hcasim::test {
namespace {

constexpr size_t kPortMtu = 4096;

/// The next receive succeeds with the sender's first `length` bytes, at the start of the buffer.
testing::AssertionResult receives(Endpoint& receiver, const Endpoint& sender,
                                  size_t length = kMessage) {
  const Completion completion = receiver.next_receive();
  if (!succeeded(completion)) return succeeded(completion);
  if (completion.byte_len != kGrhRoom + length || completion.src_qp != sender.qp()->qp_num) {
    return testing::AssertionFailure()
           << completion.byte_len << " bytes came from QP " << completion.src_qp;
  }
  return testing::AssertionResult(receiver.buffer.bytes(kGrhRoom, length) ==
                                  sender.buffer.bytes(0, length))
         << "the data differs";
}

ibv_grh grh_in(const Buffer& buffer) {
  ibv_grh grh;
  std::memcpy(&grh, buffer.data(), sizeof grh);
  return grh;
}

Bytes bytes_of(const ibv_gid& gid) { return {std::begin(gid.raw), std::end(gid.raw)}; }

class Ud : public DeviceTest {
 protected:
  Ud() { sender_.buffer.fill(1); }

  Request datagram(size_t length = kMessage) const {
    return Request::send(sender_.buffer.sge(0, length))
        .to(path_.get(), receiver_.qp()->qp_num, kQkey);
  }

  void post_receive() { receiver_.post_receive(receiver_.buffer.sge()); }

  /// The request succeeds at the sender, and the receive that it missed serves the next one.
  void expect_lost(const Request& request) {
    post_receive();
    EXPECT_TRUE(succeeded(sender_.run(request)));
    EXPECT_TRUE(stays_quiet(receiver_));
    EXPECT_TRUE(succeeded(sender_.run(datagram(300))));
    EXPECT_TRUE(receives(receiver_, sender_, 300));
  }

  Pair pair_{device(), options({.type = IBV_QPT_UD})};
  Endpoint& sender_ = pair_.requester;
  Endpoint& receiver_ = pair_.responder;
  Owned<ibv_ah> path_ = sender_.path_to(receiver_.address());
};
HCASIM_TEST_BOTH_PATHS(Ud);

TEST_P(Ud, DataFollowsFortyBytesOfRoom) {
  for (const size_t length : {size_t{1}, size_t{24}, kMessage, kPortMtu}) {
    post_receive();
    ASSERT_TRUE(succeeded(sender_.run(datagram(length))));
    EXPECT_TRUE(receives(receiver_, sender_, length));
    EXPECT_TRUE(receiver_.buffer.is_zero(kGrhRoom + length));
  }
}

TEST_P(Ud, CarriesInlineAndEmptyMessages) {
  post_receive();
  ASSERT_TRUE(succeeded(sender_.run(datagram(100).inlined())));
  EXPECT_TRUE(receives(receiver_, sender_, 100));

  Request empty = datagram();
  empty.list.clear();
  post_receive();
  ASSERT_TRUE(succeeded(sender_.run(empty)));
  EXPECT_TRUE(receives(receiver_, sender_, 0));
}

TEST_P(Ud, RoomMayHaveAScatterEntryOfItsOwn) {
  receiver_.post_receive({receiver_.buffer.sge(8192, kGrhRoom), receiver_.buffer.sge(0, kMessage)});
  ASSERT_TRUE(succeeded(sender_.run(datagram())));
  EXPECT_TRUE(succeeded(receiver_.next_receive()));
  EXPECT_TRUE(receiver_.buffer.holds(1, 0, kMessage));
}

TEST_P(Ud, CompletionNamesTheSender) {
  path_ = sender_.path_to(receiver_.address(), {.service_level = 5});
  post_receive();
  ASSERT_TRUE(succeeded(sender_.run(datagram().with_immediate(7))));

  const Completion completion = receiver_.next_receive();
  EXPECT_EQ(completion.qp_num, receiver_.qp()->qp_num);
  EXPECT_EQ(completion.src_qp, sender_.qp()->qp_num);
  EXPECT_EQ(completion.slid, sender_.address().lid);
  EXPECT_EQ(completion.sl, 5);
  EXPECT_EQ(completion.wc_flags, unsigned{IBV_WC_WITH_IMM});
  EXPECT_EQ(completion.immediate(), 7U);
}

TEST_P(Ud, GlobalRoutePutsItsHeaderInTheRoom) {
  Endpoint far(is_mlx5() ? kConnectX3 : kConnectX6, options({.type = IBV_QPT_UD}));
  far.connect();
  far.post_receive(far.buffer.sge());
  ibv_ah_attr route{.grh = {.dgid = far.address().gid,
                            .flow_label = 0xabcde,
                            .hop_limit = 9,
                            .traffic_class = 0x24},
                    .dlid = far.address().lid,
                    .is_global = 1,
                    .port_num = kPort};
  const Owned<ibv_ah> path = own(ibv_create_ah(sender_.context().pd(), &route));
  ASSERT_TRUE(succeeded(sender_.run(datagram(201).to(path.get(), far.qp()->qp_num, kQkey))));

  EXPECT_EQ(far.next_receive().wc_flags, unsigned{IBV_WC_GRH});
  EXPECT_TRUE(far.buffer.holds(1, kGrhRoom, 201));
  const ibv_grh grh = grh_in(far.buffer);
  EXPECT_EQ(be32toh(grh.version_tclass_flow), 0x624a'bcdeU);
  // BTH, DETH, the data padded to four bytes, and the invariant CRC.
  EXPECT_EQ(be16toh(grh.paylen), 12 + 8 + 204 + 4);
  EXPECT_EQ(grh.next_hdr, 0x1b);
  EXPECT_EQ(grh.hop_limit, 9);
  EXPECT_EQ(bytes_of(grh.sgid), bytes_of(sender_.address().gid));
  EXPECT_EQ(bytes_of(grh.dgid), bytes_of(far.address().gid));
}

TEST_P(Ud, ReplyFindsItsWayFromTheCompletion) {
  for (const bool global : {false, true}) {
    Endpoint server(is_mlx5() ? kConnectX3 : kConnectX6, options({.type = IBV_QPT_UD}));
    server.connect();
    server.post_receive(server.buffer.sge());
    const Owned<ibv_ah> out = sender_.path_to(server.address(), {.global_route = global});
    ASSERT_TRUE(succeeded(sender_.run(datagram().to(out.get(), server.qp()->qp_num, kQkey))));

    Completion request = server.next_receive();
    ibv_grh grh = grh_in(server.buffer);
    const Owned<ibv_ah> back =
        own(ibv_create_ah_from_wc(server.context().pd(), &request, &grh, kPort));
    sender_.post_receive(sender_.buffer.sge(4096, 4096));
    ASSERT_TRUE(succeeded(server.run(Request::send(server.buffer.sge(kGrhRoom, kMessage))
                                         .to(back.get(), request.src_qp, kQkey))));

    EXPECT_EQ((sender_.next_receive().wc_flags & IBV_WC_GRH) != 0, global);
    EXPECT_TRUE(sender_.buffer.holds(1, 4096 + kGrhRoom, kMessage));
  }
}

TEST_P(Ud, WrongQkeyIsDroppedAndCounted) {
  const auto violations = [this] { return receiver_.context().port_attributes().qkey_viol_cntr; };
  const uint32_t before = violations();
  expect_lost(datagram().to(path_.get(), receiver_.qp()->qp_num, kQkey + 1));
  EXPECT_EQ(violations(), before + 1);
}

TEST_P(Ud, WrongQpNumberIsDropped) {
  expect_lost(datagram().to(path_.get(), receiver_.qp()->qp_num + 0x1'0000, kQkey));
}

TEST_P(Ud, WrongLidIsDropped) {
  const Owned<ibv_ah> nowhere = sender_.path_to({.lid = 0xbeef});
  expect_lost(datagram().to(nowhere.get(), receiver_.qp()->qp_num, kQkey));
}

TEST_P(Ud, WrongGidIsDropped) {
  Address wrong = receiver_.address();
  wrong.gid.raw[12] ^= 0x55;
  const Owned<ibv_ah> nowhere = sender_.path_to(wrong, {.global_route = true});
  expect_lost(datagram().to(nowhere.get(), wrong.qpn, kQkey));
}

TEST_P(Ud, QkeyWithTheHighBitStandsForTheSendersOwn) {
  const Request controlled = datagram().to(path_.get(), receiver_.qp()->qp_num, 0x8000'0000);
  post_receive();
  ASSERT_TRUE(succeeded(sender_.run(controlled)));
  EXPECT_TRUE(receives(receiver_, sender_));

  ASSERT_EQ(modify(sender_, {.qkey = kQkey + 1}, IBV_QP_QKEY), 0);
  expect_lost(controlled);
}

TEST_P(Ud, DatagramThatFindsNoReceiveIsNotKept) {
  ASSERT_TRUE(succeeded(sender_.run(datagram())));
  let_device_run(device());

  post_receive();
  ASSERT_TRUE(succeeded(sender_.run(datagram(300))));
  EXPECT_TRUE(receives(receiver_, sender_, 300));
}

TEST_P(Ud, ReceiveWithoutTheRoomIsTooShort) {
  receiver_.post_receive(receiver_.buffer.sge(0, kMessage + kGrhRoom - 1));
  EXPECT_TRUE(succeeded(sender_.run(datagram())));
  EXPECT_TRUE(has_status(receiver_.next_receive(), IBV_WC_LOC_LEN_ERR));
  EXPECT_TRUE(receiver_.buffer.is_zero(kMessage + kGrhRoom - 1));
}

TEST_P(Ud, TooLongAMessageStopsTheSendQueueUntilItIsResumed) {
  // The longest message that each driver writes into the context of a UD QP.
  const size_t longest = is_mlx5() ? kPortMtu : 2 * kPortMtu;
  post_receive();
  sender_.post(datagram(longest + 1));
  sender_.post(datagram().with_id(1));
  EXPECT_TRUE(has_status(sender_.next_send(), IBV_WC_LOC_LEN_ERR));
  EXPECT_TRUE(flushes_sends(sender_, 1, 1));
  EXPECT_EQ(sender_.state(), IBV_QPS_SQE);
  EXPECT_TRUE(stays_quiet(receiver_));

  sender_.post_receive(sender_.buffer.sge(4096, 4096));
  const Owned<ibv_ah> back = receiver_.path_to(sender_.address());
  ASSERT_TRUE(
      succeeded(receiver_.run(Request::send({}).to(back.get(), sender_.qp()->qp_num, kQkey))));
  EXPECT_TRUE(succeeded(sender_.next_receive()));

  ASSERT_EQ(modify(sender_, {.qp_state = IBV_QPS_RTS}, IBV_QP_STATE), 0);
  ASSERT_TRUE(succeeded(sender_.run(datagram())));
  EXPECT_TRUE(receives(receiver_, sender_));
}

TEST_P(Ud, HasNoWrites) {
  Request write = datagram();
  write.opcode = IBV_WR_RDMA_WRITE;
  EXPECT_TRUE(has_status(sender_.run(write), IBV_WC_LOC_QP_OP_ERR));
}

class Mlx5ShortVector : public Ud {
 protected:
  /// Without the extension bit a vector ends after 16 bytes, before the fields of the GRH.
  Bytes shortened(const Request& request) const {
    constexpr size_t kVector = sizeof(mlx5_wqe_ctrl_seg);
    Bytes wqe = sender_.direct().encode(request);
    wqe.erase(wqe.begin() + kVector + offsetof(mlx5_wqe_av, reserved0),
              wqe.begin() + kVector + sizeof(mlx5_wqe_av));
    wqe[kVector + offsetof(mlx5_wqe_av, dqp_dct)] &= ~(MLX5_EXTENDED_UD_AV >> 24);
    wqe[kWqeSizeByte] = wqe.size() / kSegmentSize;
    return wqe;
  }
};
HCASIM_TEST_ON(Mlx5ShortVector, {kConnectX6, Path::ByHand});

TEST_P(Mlx5ShortVector, MixesWithExtendedOnesAcrossLapsOfTheRing) {
  DirectQueues& queues = sender_.direct();
  for (uint32_t round = 0; queues.next_index() < 3 * queues.send_ring().slots; ++round) {
    const size_t length = 1 + round % 100;
    const Request request = round % 2 ? datagram(length).inlined() : datagram(length);
    sender_.buffer.fill(round, 0, length);
    post_receive();
    queues.write(round % 3 ? shortened(request) : queues.encode(request), request);
    queues.ring(Doorbell::BlueFlame);
    ASSERT_TRUE(succeeded(sender_.next_send()));
    ASSERT_TRUE(receives(receiver_, sender_, length));
  }
}

TEST(UdWorkRequestApi, AddressesEachDatagramOfABatch) {
  Endpoint sender(kConnectX6, {.type = IBV_QPT_UD, .send_ops = IBV_QP_EX_WITH_SEND});
  Endpoint first(kConnectX6, {.type = IBV_QPT_UD});
  Endpoint second(kConnectX3, {.type = IBV_QPT_UD});
  sender.connect();
  sender.buffer.fill(1);
  for (Endpoint* receiver : {&first, &second}) {
    receiver->connect();
    receiver->post_receive(receiver->buffer.sge());
  }
  const Owned<ibv_ah> to_first = sender.path_to(first.address());
  const Owned<ibv_ah> to_second = sender.path_to(second.address());

  const Request send = Request::send(sender.buffer.sge(0, 100));
  ASSERT_EQ(post_batch(sender.qp(), {send.to(to_first.get(), first.qp()->qp_num, kQkey).inlined(),
                                     send.to(to_second.get(), second.qp()->qp_num, kQkey)}),
            0);
  EXPECT_TRUE(receives(first, sender, 100));
  EXPECT_TRUE(receives(second, sender, 100));
}

constexpr uint32_t kMulticastQpn = 0xff'ffff;
constexpr Address kGroup{.lid = 0xc001, .gid = {.raw = {0xff, 0x12, 0x40, 0x1b, 0, 0, 0, 1}}};
constexpr Address kOtherGroup{.lid = 0xc001, .gid = {.raw = {0xff, 0x12, 0x40, 0x1b, 0, 0, 0, 2}}};

int attach(ibv_qp* qp, const Address& group) { return ibv_attach_mcast(qp, &group.gid, group.lid); }
int detach(ibv_qp* qp, const Address& group) { return ibv_detach_mcast(qp, &group.gid, group.lid); }

/// Keeps a QP attached, which it has to stop being before it can be destroyed.
class Membership {
 public:
  explicit Membership(ibv_qp* qp, const Address& group = kGroup) : qp_(qp), group_(group) {
    check(attach(qp, group), "ibv_attach_mcast");
  }
  Membership(const Membership&) = delete;
  Membership& operator=(const Membership&) = delete;
  ~Membership() { EXPECT_EQ(detach(qp_, group_), 0); }

 private:
  ibv_qp* qp_;
  Address group_;
};

class Multicast : public Ud {
 protected:
  Request to_group() const { return datagram().to(group_path_.get(), kMulticastQpn, kQkey); }

  Owned<ibv_ah> group_path_ = sender_.path_to(kGroup, {.global_route = true});
};
HCASIM_TEST_BOTH_PATHS(Multicast);

TEST_P(Multicast, ReachesEachMemberOnEachAdapter) {
  Endpoint far(is_mlx5() ? kConnectX3 : kConnectX6, options({.type = IBV_QPT_UD}));
  far.connect();
  const Membership near_member(receiver_.qp());
  const Membership far_member(far.qp());
  post_receive();
  far.post_receive(far.buffer.sge());

  ASSERT_TRUE(succeeded(sender_.run(to_group())));
  for (Endpoint* member : {&receiver_, &far}) {
    EXPECT_TRUE(receives(*member, sender_));
    EXPECT_EQ(bytes_of(grh_in(member->buffer).dgid), bytes_of(kGroup.gid));
  }
}

TEST_P(Multicast, SkipsAMemberOfAnotherGroupWithTheSameLid) {
  const Membership member(receiver_.qp(), kOtherGroup);
  expect_lost(to_group());
}

TEST_P(Multicast, SkipsAMemberWithAnotherQkey) {
  const Membership member(receiver_.qp());
  expect_lost(datagram().to(group_path_.get(), kMulticastQpn, kQkey + 1));
}

TEST_P(Multicast, AttachingTwiceGivesOneCopyAndTakesOneDetach) {
  ASSERT_EQ(attach(receiver_.qp(), kGroup), 0);
  ASSERT_EQ(attach(receiver_.qp(), kGroup), 0);
  post_receive();
  post_receive();
  ASSERT_TRUE(succeeded(sender_.run(to_group())));
  EXPECT_TRUE(receives(receiver_, sender_));
  EXPECT_TRUE(stays_quiet(receiver_));

  EXPECT_EQ(detach(receiver_.qp(), kGroup), 0);
  EXPECT_EQ(detach(receiver_.qp(), kGroup), EINVAL);
  expect_lost(to_group());
}

TEST_P(Multicast, LoopsBackToASenderThatIsAMember) {
  const Membership member(sender_.qp());
  sender_.post_receive(sender_.buffer.sge(4096, 4096));
  ASSERT_TRUE(succeeded(sender_.run(to_group())));
  EXPECT_EQ(sender_.next_receive().src_qp, sender_.qp()->qp_num);
  EXPECT_TRUE(sender_.buffer.holds(1, 4096 + kGrhRoom, kMessage));
}

class MulticastThroughVerbs : public Multicast {};
HCASIM_TEST_THROUGH_VERBS(MulticastThroughVerbs);

TEST_P(MulticastThroughVerbs, LoopbackBlockHidesOnlyAQpsOwnMessages) {
  ibv_qp_init_attr_ex attributes = attributes_beside(sender_, IBV_QPT_UD);
  attributes.comp_mask |= IBV_QP_INIT_ATTR_CREATE_FLAGS;
  attributes.create_flags = IBV_QP_CREATE_BLOCK_SELF_MCAST_LB;
  const Owned<ibv_qp> blocked = own(ibv_create_qp_ex(sender_.context().get(), &attributes));
  connect(blocked.get());
  const Membership blocked_member(blocked.get());
  const Membership other_member(receiver_.qp());
  test::post_receive(blocked.get(), sender_.buffer.sge(4096, 4096));
  post_receive();

  const Request request = to_group();
  ASSERT_EQ(post_list(blocked.get(), {&request, 1}).error, 0);
  EXPECT_TRUE(succeeded(sender_.next_send()));
  EXPECT_EQ(receiver_.next_receive().src_qp, blocked->qp_num);
  EXPECT_TRUE(stays_quiet(sender_));

  ASSERT_TRUE(succeeded(sender_.run(request)));
  const Completion heard = sender_.next_receive();
  EXPECT_EQ(heard.qp_num, blocked->qp_num);
  EXPECT_EQ(heard.src_qp, sender_.qp()->qp_num);
}

TEST_P(MulticastThroughVerbs, AttachedQpCannotBeDestroyed) {
  const Membership member(receiver_.qp());
  ASSERT_EQ(ibv_destroy_qp(receiver_.qp()), EBUSY);

  post_receive();
  ASSERT_TRUE(succeeded(sender_.run(to_group())));
  EXPECT_TRUE(receives(receiver_, sender_));
}

TEST_P(MulticastThroughVerbs, AttachTakesAUdQpAndMulticastAddresses) {
  EXPECT_EQ(attach(Endpoint(device()).qp(), kGroup), EINVAL);
  EXPECT_EQ(attach(receiver_.qp(), {.lid = kGroup.lid, .gid = receiver_.address().gid}), EINVAL);
  EXPECT_EQ(attach(receiver_.qp(), {.lid = 0xbfff, .gid = kGroup.gid}), EINVAL);
  EXPECT_EQ(attach(receiver_.qp(), {.lid = 0xffff, .gid = kGroup.gid}), EINVAL);
}

}  // namespace
}  // namespace hcasim::test
