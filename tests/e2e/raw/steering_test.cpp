// The switch, flow rules, work queues and RSS.

#include <endian.h>

#include <bit>

#include <infiniband/mlx4dv.h>
#include <infiniband/mlx5dv.h>

#include "tests/e2e/raw/fixture.hpp"
#include "tests/support/wqe_parts.hpp"

namespace hcasim::test {
namespace {

using gtest::Broke;
using testing::IsEmpty;

constexpr ibv_flow_attr_type kNormal = IBV_FLOW_ATTR_NORMAL;

class Steering : public RawTest {
 protected:
  /// Whether the receiver gets such a frame.
  bool gets(const FrameParts& parts) {
    const Bytes frame = send(parts);
    const Frames frames = receiver_.frames();
    EXPECT_THAT(frames, testing::AnyOf(IsEmpty(), Frames{frame}));
    return !frames.empty();
  }

  void steer_only(const Flow& flow) {
    receiver_.forget_flows();
    receiver_.steer(flow);
  }

  /// On the receiver's port, in a context of its own.
  Station neighbour_{device()};
};
HCASIM_TEST_THROUGH_VERBS(Steering);
class Mlx5Steering : public Steering {};
HCASIM_TEST_ON_MLX5(Mlx5Steering);
class Mlx4Steering : public Steering {};
HCASIM_TEST_ON_MLX4(Mlx4Steering);

TEST_P(Steering, NothingArrivesWithoutARule) {
  EXPECT_FALSE(gets({.to = receiver_.mac()}));
  receiver_.steer(Flow().to(receiver_.mac()));
  EXPECT_TRUE(gets({.to = receiver_.mac()}));
  EXPECT_FALSE(gets({}));
  EXPECT_EQ(ibv_destroy_qp(receiver_.qp()), EBUSY);
  receiver_.forget_flows();
  EXPECT_FALSE(gets({.to = receiver_.mac()}));
}

TEST_P(Steering, TheSwitchFloodsAllButItsPortsOwnAddresses) {
  Station third(is_mlx5() ? kConnectX3 : kConnectX6);
  for (Station* const station : {&third, &receiver_}) station->steer(Flow().ethernet({}, {}));
  EXPECT_FALSE(gets({.to = third.mac()}));
  for (const Mac& mac : {kNobody, kGroup, kBroadcast}) EXPECT_TRUE(gets({.to = mac}));
  EXPECT_EQ(third.frames().size(), 4);
}

TEST_P(Steering, APortLoopsBackOnlyMulticastAndItsOwnAddress) {
  receiver_.steer(Flow().ethernet({}, {}));
  for (const Mac& mac : {kNobody, kGroup, receiver_.mac()}) neighbour_.send(frame_of({.to = mac}));
  EXPECT_EQ(receiver_.frames(),
            (Frames{frame_of({.to = kGroup}), frame_of({.to = receiver_.mac()})}));
}

TEST_P(Mlx5Steering, AContextGetsItsOwnFramesOnlyIfItAsks) {
  const Frames frames{frame_of({.to = kGroup}), frame_of({.to = receiver_.mac()})};
  for (const auto& [flags, expected] :
       {std::pair<uint32_t, Frames>{0, {}},
        {MLX5DV_QP_CREATE_TIR_ALLOW_SELF_LOOPBACK_MC, {frames[0]}},
        {MLX5DV_QP_CREATE_TIR_ALLOW_SELF_LOOPBACK_UC, {frames[1]}}}) {
    Station sibling(neighbour_.context(), {.mlx5_flags = flags});
    sibling.steer(Flow().ethernet({}, {}));
    for (const Bytes& frame : frames) neighbour_.send(frame);
    EXPECT_EQ(sibling.frames(), expected);
  }
}

TEST_P(Mlx4Steering, AQpGetsItsOwnMulticastUnlessItBlocksIt) {
  for (const uint32_t flags : {0U, uint32_t{IBV_QP_CREATE_BLOCK_SELF_MCAST_LB}}) {
    Station station(device(), {.create_flags = flags});
    station.steer(Flow().to(kGroup));
    station.send(frame_of({.to = kGroup}));
    EXPECT_EQ(station.frames().size(), flags == 0 ? 1 : 0);
  }
}

TEST_P(Steering, RulesMatchVlansAddressesAndPortsUnderTheirMasks) {
  steer_only(Flow().ethernet({.vlan_tag = htobe16(5)}, {.vlan_tag = htobe16(0xfff)}));
  EXPECT_TRUE(gets({.vlan = 0xe005}));
  EXPECT_FALSE(gets({.vlan = 6}));
  EXPECT_FALSE(gets({}));

  steer_only(Flow().to(kNobody).from_ip("192.0.2.0", 24));
  EXPECT_TRUE(gets({.vlan = 1, .source = "192.0.2.77"}));
  EXPECT_FALSE(gets({.source = "192.0.3.1"}));
  EXPECT_FALSE(gets({.source = "c000:200::", .destination = "::1"}));

  for (const bool is_tcp : {false, true}) {
    steer_only(Flow().to(kNobody).from_ip("0.0.0.0", 0).port(is_tcp, 2000));
    EXPECT_TRUE(gets({.is_tcp = is_tcp}));
    EXPECT_FALSE(gets({.is_tcp = !is_tcp}));
    EXPECT_FALSE(gets({.is_tcp = is_tcp, .source_port = 2000, .destination_port = 1000}));
  }
}

TEST_P(Steering, OnlyMlx5MatchesTheSourceMacAndTheType) {
  steer_only(Flow().ethernet({.src_mac = {4}}, {.src_mac = {0xff}}));
  EXPECT_TRUE(gets({.from = {4}}));
  EXPECT_EQ(gets({}), !is_mlx5());
  steer_only(Flow().ethernet({.ether_type = htobe16(0x86dd)}, {.ether_type = 0xffff}));
  EXPECT_TRUE(gets({.vlan = 1, .source = "::1", .destination = "::2"}));
  EXPECT_EQ(gets({}), !is_mlx5());
}

TEST_P(Mlx5Steering, RulesMatchIpv6AndTheTrafficClass) {
  steer_only(Flow().from_ip("2001:db8::", 32).port(false, 2000));
  EXPECT_TRUE(gets({.source = "2001:db8::5", .destination = "::1"}));
  EXPECT_FALSE(gets({.source = "2001:db9::5", .destination = "::1"}));
  steer_only(Flow().with(ibv_flow_spec_ipv4_ext{
      .type = IBV_FLOW_SPEC_IPV4_EXT, .val = {.tos = 0xb8}, .mask = {.tos = 0xfc}}));
  EXPECT_TRUE(gets({.traffic_class = 0xb9}));
  EXPECT_FALSE(gets({}));
}

TEST_P(Steering, TheLowestPriorityNumberTakesTheFrame) {
  receiver_.steer(Flow(kNormal, 2).to(kNobody));
  neighbour_.steer(Flow(kNormal, 1).to(kNobody).from_ip("0.0.0.0", 0).port(true, 2000));
  EXPECT_TRUE(gets({}));
  EXPECT_FALSE(gets({.is_tcp = true}));
  EXPECT_EQ(neighbour_.frames(), Frames{frame_of({.is_tcp = true})});
}

TEST_P(Steering, QpsWithTheSameRuleGetOneCopyEach) {
  for (Station* const station : {&receiver_, &neighbour_, &receiver_})
    station->steer(Flow().to(kGroup));
  EXPECT_TRUE(gets({.to = kGroup}));
  EXPECT_EQ(neighbour_.frames().size(), 1);
}

TEST_P(Steering, ARuleThatDoesNotTrapLeavesTheFrameToOthers) {
  neighbour_.steer(Flow(kNormal, 0, IBV_FLOW_ATTR_FLAGS_DONT_TRAP));
  receiver_.steer(Flow().to(kNobody));
  EXPECT_TRUE(gets({}));
  EXPECT_EQ(neighbour_.frames().size(), 1);
}

TEST_P(Steering, DefaultRulesGetWhatNobodyElseTakes) {
  neighbour_.steer(Flow().to(kNobody));
  receiver_.steer(Flow(IBV_FLOW_ATTR_ALL_DEFAULT));
  EXPECT_FALSE(gets({}));
  EXPECT_FALSE(gets({.to = receiver_.mac()})) << "the net device takes it";
  EXPECT_TRUE(gets({.to = {2, 9}}));
  EXPECT_TRUE(gets({.to = kGroup}));
  steer_only(Flow(IBV_FLOW_ATTR_MC_DEFAULT));
  EXPECT_FALSE(gets({.to = {2, 9}}));
  EXPECT_TRUE(gets({.to = kGroup}));
}

TEST_P(Steering, ASnifferSeesBothDirectionsAndTakesNothing) {
  Station sniffer(receiver_.context());
  sniffer.steer(Flow(IBV_FLOW_ATTR_SNIFFER));
  receiver_.steer(Flow().to(kNobody));
  EXPECT_TRUE(gets({}));
  receiver_.send(frame_of({.to = sender_.mac()}));
  EXPECT_EQ(sniffer.frames(), (Frames{frame_of(), frame_of({.to = sender_.mac()})}));
}

TEST_P(Mlx5Steering, ATagGoesIntoTheCqe) {
  Station station(device(), {.receive_wc_flags = IBV_WC_EX_WITH_FLOW_TAG});
  station.steer(Flow().to(kNobody).tag(0xabcdef));
  send();
  auto* const cq = reinterpret_cast<ibv_cq_ex*>(station.receive_cq().get());
  ibv_poll_cq_attr attributes{};
  ASSERT_EQ(ibv_start_poll(cq, &attributes), 0);
  EXPECT_EQ(ibv_wc_read_flow_tag(cq), 0xabcdef);
  ibv_end_poll(cq);
}

TEST_P(Mlx5Steering, RulesDropInEitherDirection) {
  receiver_.steer(Flow(kNormal, 1).to(kNobody));
  neighbour_.steer(Flow().port(true, 2000).drop());
  sender_.steer(Flow(kNormal, 0, IBV_FLOW_ATTR_FLAGS_EGRESS).port(false, 53).drop());
  EXPECT_TRUE(gets({}));
  EXPECT_FALSE(gets({.is_tcp = true}));
  EXPECT_FALSE(gets({.destination_port = 53}));
  EXPECT_THAT(neighbour_.frames(), IsEmpty());
}

TEST_P(Mlx5Steering, RulesAreRefusedAsLinuxRefusesThem) {
  EXPECT_EQ(receiver_.try_flow(Flow(kNormal, 16)), ENOMEM);
  EXPECT_EQ(receiver_.try_flow(Flow().tag(1 << 24)), EINVAL);
  EXPECT_EQ(receiver_.try_flow(Flow().port(true, 1).port(false, 1)), EINVAL);
  EXPECT_EQ(
      receiver_.try_flow(Flow()
                             .ethernet({.ether_type = htobe16(0x0800)}, {.ether_type = 0xffff})
                             .from_ip("::", 0)),
      EINVAL);
  EXPECT_EQ(receiver_.try_flow(Flow().with(
                ibv_flow_spec_ipv4_ext{.type = IBV_FLOW_SPEC_IPV4_EXT, .mask = {.ttl = 1}})),
            EOPNOTSUPP);
  EXPECT_EQ(receiver_.try_flow(Flow(IBV_FLOW_ATTR_ALL_DEFAULT, 0, IBV_FLOW_ATTR_FLAGS_DONT_TRAP)),
            EINVAL);
  receiver_.steer(Flow().to(kNobody));
  EXPECT_EQ(neighbour_.try_flow(Flow().to(kNobody).drop()), EEXIST);
  EXPECT_EQ(
      receiver_.try_flow(Flow().with(ibv_flow_spec_tunnel{.type = IBV_FLOW_SPEC_VXLAN_TUNNEL})),
      EOPNOTSUPP);
  expect_report(Broke("not-modelled", "tunnel"));
}

TEST_P(Mlx4Steering, RulesAreRefusedAsLinuxRefusesThem) {
  for (const Flow& flow :
       {Flow(kNormal, 4096), Flow().tag(1), Flow().drop(), Flow().from_ip("::", 0)}) {
    EXPECT_EQ(receiver_.try_flow(flow), EINVAL);
  }
  EXPECT_EQ(receiver_.try_flow(Flow(kNormal, 0, IBV_FLOW_ATTR_FLAGS_EGRESS)), EOPNOTSUPP);
  EXPECT_EQ(receiver_.try_flow(Flow(kNormal, 1, IBV_FLOW_ATTR_FLAGS_DONT_TRAP)), EOPNOTSUPP);
}

TEST_P(Steering, FaultsDropAndDelayFramesInOrder) {
  receiver_.steer(Flow().to(kNobody));
  ASSERT_EQ(hcasim_inject("drop:nth=1,count=1"), 0);
  ASSERT_EQ(hcasim_inject("delay:nth=2,count=1,time=5ms"), 0);
  const uint64_t start = hcasim_now();
  for (const size_t length : {100, 200, 300}) {
    sender_.post({.opcode = IBV_WR_SEND}, sender_.stage(frame_of({.length = length})));
  }
  EXPECT_EQ(receiver_.frames(), (Frames{frame_of({.length = 200}), frame_of({.length = 300})}));
  EXPECT_GE(hcasim_now() - start, 5'000'000);
  ASSERT_EQ(hcasim_inject("port-down"), 0);
  EXPECT_FALSE(gets({}));
}

// Work queues

class WorkQueues : public RawTest {
 protected:
  static constexpr size_t kSlot = 2048;
  using Wq = std::shared_ptr<ibv_wq>;

  const Context& context() const { return *receiver_.context(); }

  static int move(const Wq& wq, ibv_wq_state state) {
    ibv_wq_attr attributes{.attr_mask = IBV_WQ_ATTR_STATE, .wq_state = state};
    return ibv_modify_wq(wq.get(), &attributes);
  }

  Wq new_wq(uint32_t flags = 0, mlx5dv_wq_init_attr* mlx5 = nullptr) {
    ibv_wq_init_attr attributes{.wq_type = IBV_WQT_RQ,
                                .max_wr = 16,
                                .max_sge = 1,
                                .pd = context().pd(),
                                .cq = cq_.get(),
                                .comp_mask = IBV_WQ_INIT_ATTR_FLAGS,
                                .create_flags = flags};
    ibv_wq* const wq = mlx5 != nullptr ? mlx5dv_create_wq(context().get(), &attributes, mlx5)
                                       : ibv_create_wq(context().get(), &attributes);
    check(wq != nullptr ? 0 : -1, "ibv_create_wq");
    return {wq, ibv_destroy_wq};
  }

  void add_ready_wqs(uint8_t count_log2, uint32_t flags = 0) {
    if (!is_mlx5()) {
      check(mlx4dv_set_context_attr(context().get(), MLX4DV_SET_CTX_ATTR_LOG_WQS_RANGE_SZ,
                                    &count_log2),
            "mlx4dv_set_context_attr");
    }
    for (int i = 0; i < 1 << count_log2; ++i) {
      check(move(wqs_.emplace_back(new_wq(flags)), IBV_WQS_RDY), "ibv_modify_wq");
    }
  }

  void post_receive(size_t index) {
    ibv_sge room = buffer_.sge(index * kSlot, kSlot);
    ibv_recv_wr request{.wr_id = index, .sg_list = &room, .num_sge = 1};
    ibv_recv_wr* refused = nullptr;
    check(ibv_post_wq_recv(wqs_[index].get(), &request, &refused), "ibv_post_wq_recv");
  }

  /// These two return 0 or an errno value.
  int make_table(std::vector<ibv_wq*> entries = {}) {
    if (entries.empty()) {
      for (const Wq& wq : wqs_) entries.push_back(wq.get());
    }
    ibv_rwq_ind_table_init_attr attributes{static_cast<uint32_t>(std::countr_zero(entries.size())),
                                           entries.data()};
    ibv_rwq_ind_table* const table = ibv_create_rwq_ind_table(context().get(), &attributes);
    if (table == nullptr) return errno;
    table_ = {table, ibv_destroy_rwq_ind_table};
    return 0;
  }

  int spread_by(uint64_t fields) {
    flow_.reset();
    std::array key = kPublishedKey;
    ibv_qp_init_attr_ex attributes{
        .qp_type = IBV_QPT_RAW_PACKET,
        .comp_mask = IBV_QP_INIT_ATTR_PD | IBV_QP_INIT_ATTR_IND_TABLE | IBV_QP_INIT_ATTR_RX_HASH,
        .pd = context().pd(),
        .rwq_ind_tbl = table_.get(),
        .rx_hash_conf = {IBV_RX_HASH_FUNC_TOEPLITZ, key.size(), key.data(), fields}};
    ibv_qp* const qp = ibv_create_qp_ex(context().get(), &attributes);
    if (qp == nullptr) return errno;
    qp_.reset(qp);
    if (!is_mlx5()) {
      ibv_qp_attr state{.qp_state = IBV_QPS_INIT, .port_num = kPort};
      check(ibv_modify_qp(qp, &state, IBV_QP_STATE | IBV_QP_PORT), "ibv_modify_qp");
      state.qp_state = IBV_QPS_RTR;
      check(ibv_modify_qp(qp, &state, IBV_QP_STATE), "ibv_modify_qp");
    }
    ibv_flow* const flow = Flow().to(kNobody).create(qp);
    if (flow == nullptr) return errno;
    flow_ = {flow, ibv_destroy_flow};
    return 0;
  }

  /// Sends a frame, and sees that it lands whole in the queue that the CQE's hash names.
  uint32_t hash_of(const FrameParts& parts) {
    const Bytes frame = send(parts);
    const Arrival arrival = cq_.poll().value();
    const uint32_t hash = arrival.word(is_mlx5() ? 12 : offsetof(mlx4_cqe, immed_rss_invalid));
    const size_t index = arrival.completion.wr_id;
    EXPECT_EQ(index, hash % wqs_.size());
    EXPECT_EQ(buffer_.bytes(index * kSlot, arrival.completion.byte_len), frame);
    post_receive(index);
    return hash;
  }

  Buffer buffer_{context().pd(), 8 * kSlot};
  OpenCq cq_{context()};
  std::vector<Wq> wqs_;
  std::shared_ptr<ibv_rwq_ind_table> table_;
  Owned<ibv_qp> qp_;
  std::shared_ptr<ibv_flow> flow_;
};
HCASIM_TEST_THROUGH_VERBS(WorkQueues);
class Mlx5WorkQueues : public WorkQueues {
 protected:
  mlx5dv_rwq expose_wq() {
    mlx5dv_rwq exposed{};
    mlx5dv_obj object{.rwq = {wqs_[0].get(), &exposed}};
    check(mlx5dv_init_obj(&object, MLX5DV_OBJ_RWQ), "mlx5dv_init_obj");
    return exposed;
  }
};
HCASIM_TEST_ON_MLX5(Mlx5WorkQueues);
class Mlx4WorkQueues : public WorkQueues {};
HCASIM_TEST_ON_MLX4(Mlx4WorkQueues);

constexpr uint64_t kIpv4 = IBV_RX_HASH_SRC_IPV4 | IBV_RX_HASH_DST_IPV4;
constexpr uint64_t kIpv6 = IBV_RX_HASH_SRC_IPV6 | IBV_RX_HASH_DST_IPV6;
constexpr uint64_t kTcp = IBV_RX_HASH_SRC_PORT_TCP | IBV_RX_HASH_DST_PORT_TCP;
constexpr uint64_t kUdp = IBV_RX_HASH_SRC_PORT_UDP | IBV_RX_HASH_DST_PORT_UDP;

TEST_P(WorkQueues, TheHashMatchesThePublishedVectorsAndPicksTheQueue) {
  add_ready_wqs(3);
  for (size_t i = 0; i < wqs_.size(); ++i) post_receive(i);
  ASSERT_EQ(make_table(), 0);
  for (const HashVector& vector : kPublishedHashes) {
    const uint64_t addresses = vector.is_ipv6() ? kIpv6 : kIpv4;
    ASSERT_EQ(spread_by(addresses), 0);
    EXPECT_EQ(hash_of(vector.parts(true)), vector.of_addresses);
    for (const bool is_tcp : {true, false}) {
      ASSERT_EQ(spread_by(addresses | (is_tcp ? kTcp : kUdp)), 0);
      EXPECT_EQ(hash_of(vector.parts(is_tcp)), vector.with_ports);
      EXPECT_EQ(hash_of(vector.parts(!is_tcp)), vector.of_addresses);
    }
    ASSERT_EQ(spread_by((addresses ^ kIpv4 ^ kIpv6) | kTcp), 0);
    EXPECT_EQ(hash_of(vector.parts(true)), 0);
  }
}

TEST_P(WorkQueues, EachFamilyHasItsOwnLimitsOnTheFields) {
  add_ready_wqs(1);
  ASSERT_EQ(make_table(), 0);
  EXPECT_EQ(spread_by(kIpv4 | kIpv6), is_mlx5() ? EINVAL : 0);
  EXPECT_EQ(spread_by(kIpv4 | kTcp | kUdp), is_mlx5() ? EINVAL : 0);
  EXPECT_EQ(spread_by(0), is_mlx5() ? EINVAL : 0);
  EXPECT_EQ(spread_by(IBV_RX_HASH_SRC_IPV4), is_mlx5() ? 0 : EOPNOTSUPP);
  EXPECT_EQ(spread_by(kTcp), is_mlx5() ? 0 : EOPNOTSUPP);
}

TEST_P(WorkQueues, WhatIsInUseCannotBeDestroyed) {
  add_ready_wqs(0);
  ASSERT_EQ(make_table(), 0);
  ASSERT_EQ(spread_by(0), 0);
  EXPECT_EQ(ibv_destroy_wq(wqs_[0].get()), EBUSY);
  EXPECT_EQ(ibv_destroy_rwq_ind_table(table_.get()), EBUSY);
  EXPECT_EQ(ibv_destroy_cq(cq_.get()), EBUSY);
}

TEST_P(WorkQueues, AQueueInErrorFlushesAndRecoversByWayOfReset) {
  add_ready_wqs(0);
  ASSERT_EQ(make_table(), 0);
  ASSERT_EQ(spread_by(0), 0);
  post_receive(0);
  ASSERT_EQ(move(wqs_[0], IBV_WQS_ERR), 0);
  EXPECT_EQ(cq_.poll().value().completion.status, IBV_WC_WR_FLUSH_ERR);
  EXPECT_EQ(move(wqs_[0], IBV_WQS_RDY), EINVAL);
  ASSERT_EQ(move(wqs_[0], IBV_WQS_RESET), 0);
  ASSERT_EQ(move(wqs_[0], IBV_WQS_RDY), 0);
  post_receive(0);
  EXPECT_EQ(hash_of({}), 0);
}

TEST_P(Mlx4WorkQueues, ATableIsAnAlignedRunOfNumbers) {
  add_ready_wqs(0);
  add_ready_wqs(2);
  EXPECT_EQ(make_table({wqs_[2].get(), wqs_[3].get()}), EINVAL);
  EXPECT_EQ(make_table({wqs_[1].get(), wqs_[3].get()}), EINVAL);
  EXPECT_EQ(make_table({wqs_[1].get(), wqs_[2].get(), wqs_[3].get(), wqs_[4].get()}), 0);
}

TEST_P(Mlx4WorkQueues, ReceivesArePostedByHand) {
  add_ready_wqs(0, IBV_WQ_FLAGS_SCATTER_FCS);
  ASSERT_EQ(make_table(), 0);
  ASSERT_EQ(spread_by(0), 0);
  mlx4dv_rwq exposed{};
  mlx4dv_obj object{.rwq = {wqs_[0].get(), &exposed}};
  ASSERT_EQ(mlx4dv_init_obj(&object, MLX4DV_OBJ_RWQ), 0);
  mlx4dv_set_data_seg(reinterpret_cast<mlx4_wqe_data_seg*>(static_cast<uint8_t*>(exposed.buf.buf) +
                                                           exposed.rq.offset),
                      kSlot, buffer_.mr()->lkey, buffer_.sge().addr);
  publish(exposed.rdb, 1);
  const Bytes frame = send();
  EXPECT_EQ(cq_.take_by_hand().word(offsetof(mlx4_cqe, byte_cnt)), frame.size() + 4);
  EXPECT_EQ(buffer_.bytes(0, frame.size()), frame);
}

TEST_P(Mlx5WorkQueues, VlanStrippingCanBeTurnedOn) {
  add_ready_wqs(0);
  ASSERT_EQ(make_table(), 0);
  ASSERT_EQ(spread_by(0), 0);
  post_receive(0);
  EXPECT_EQ(hash_of({.vlan = 3}), 0);
  ibv_wq_attr attributes{.attr_mask = IBV_WQ_ATTR_FLAGS,
                         .flags = IBV_WQ_FLAGS_CVLAN_STRIPPING,
                         .flags_mask = IBV_WQ_FLAGS_CVLAN_STRIPPING};
  ASSERT_EQ(ibv_modify_wq(wqs_[0].get(), &attributes), 0);
  send({.vlan = 3});
  EXPECT_EQ(buffer_.bytes(0, cq_.poll().value().completion.byte_len), frame_of());
}

TEST_P(Mlx5WorkQueues, AStridingQueuePacksFramesIntoOneWqe) {
  mlx5dv_wq_init_attr striding{.comp_mask = MLX5DV_WQ_INIT_ATTR_MASK_STRIDING_RQ,
                               .striding_rq_attrs = {.single_stride_log_num_of_bytes = 8,
                                                     .single_wqe_log_num_of_strides = 3,
                                                     .two_byte_shift_en = 1}};
  ASSERT_EQ(move(wqs_.emplace_back(new_wq(0, &striding)), IBV_WQS_RDY), 0);
  ASSERT_EQ(make_table(), 0);
  ASSERT_EQ(spread_by(0), 0);
  const mlx5dv_rwq exposed = expose_wq();
  for (size_t i = 0; i < 4; ++i) {
    mlx5dv_set_data_seg(&static_cast<mlx5_mprq_wqe*>(exposed.buf)[i].dseg, kSlot,
                        buffer_.mr()->lkey, buffer_.sge(i * kSlot, 0).addr);
  }
  publish(exposed.dbrec, 4);

  const auto expect_cqe = [&](uint32_t wqe, uint32_t stride, uint32_t byte_count) {
    const Arrival arrival = cq_.take_by_hand();
    EXPECT_EQ(arrival.half(offsetof(mlx5_cqe64, wqe_id)), wqe);
    EXPECT_EQ(arrival.half(offsetof(mlx5_cqe64, wqe_counter)), stride);
    EXPECT_EQ(arrival.word(offsetof(mlx5_cqe64, byte_cnt)), byte_count);
  };
  const auto expect_frame = [&](uint32_t size, uint32_t wqe, uint32_t stride, uint32_t strides) {
    expect_cqe(wqe, stride, strides << 16 | size);
    EXPECT_EQ(buffer_.bytes(wqe * kSlot + size_t{stride} * 256 + 2, size),
              frame_of({.length = size - 42}));
  };
  for (const size_t size : {254, 255, 1000, 300, 1500, 60, 2047}) send({.length = size - 42});
  expect_frame(254, 0, 0, 1);
  expect_frame(255, 0, 1, 2);
  expect_frame(1000, 0, 3, 4);
  constexpr uint32_t kFiller = 1U << 31;
  expect_cqe(0, 7, kFiller | 1 << 16);
  expect_frame(300, 1, 0, 2);
  expect_frame(1500, 1, 2, 6);
  expect_frame(60, 2, 0, 1);
  expect_cqe(2, 1, kFiller | 7 << 16);
  EXPECT_EQ(cq_.take_by_hand().cqe.back() >> 4, MLX5_CQE_RESP_ERR);
  expect_report(Broke("receive-too-small", "needs 9 strides, but a WQE has 8"));
}

}  // namespace
}  // namespace hcasim::test
