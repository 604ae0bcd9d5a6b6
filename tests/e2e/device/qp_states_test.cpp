// ibv_modify_qp and ibv_query_qp on an RC QP.

#include <algorithm>
#include <cerrno>
#include <functional>

#include "tests/support/fixture.hpp"

namespace hcasim::test {
namespace {

constexpr std::array kWayUp{IBV_QPS_INIT, IBV_QPS_RTR, IBV_QPS_RTS};

class QpStates : public DeviceTest {
 protected:
  /// By way of RESET.
  void bring_to(ibv_qp_state state) {
    endpoint_.move_to(IBV_QPS_RESET);
    for (const ibv_qp_state step : kWayUp) {
      if (step <= state) endpoint_.move_to(step, endpoint_.address());
    }
    if (state == IBV_QPS_ERR) endpoint_.move_to(IBV_QPS_ERR);
  }

  void bring_to_before(ibv_qp_state state) { bring_to(static_cast<ibv_qp_state>(state - 1)); }

  Transition step_to(ibv_qp_state state) const {
    return transition_to(state, IBV_QPT_RC, endpoint_.address());
  }

  int modify(Transition step) { return ibv_modify_qp(endpoint_.qp(), &step.attributes, step.mask); }

  /// The result of the step up to `state` after `change` has been made to it.
  int step_with(ibv_qp_state state, const std::function<void(ibv_qp_attr&)>& change) {
    bring_to_before(state);
    Transition step = step_to(state);
    change(step.attributes);
    return modify(step);
  }

  Endpoint endpoint_{device()};
};
HCASIM_TEST_THROUGH_VERBS(QpStates);

TEST_P(QpStates, AQpStartsInResetAndReportsEachState) {
  EXPECT_EQ(endpoint_.state(), IBV_QPS_RESET);
  for (const ibv_qp_state state :
       {IBV_QPS_INIT, IBV_QPS_RTR, IBV_QPS_RTS, IBV_QPS_ERR, IBV_QPS_RESET}) {
    ASSERT_EQ(modify(step_to(state)), 0);
    EXPECT_EQ(endpoint_.state(), state);
  }
}

TEST_P(QpStates, OnlyTheTransitionsOfTheSpecificationAreAllowed) {
  const std::vector<std::pair<ibv_qp_state, std::vector<ibv_qp_state>>> allowed{
      {IBV_QPS_RESET, {IBV_QPS_RESET, IBV_QPS_INIT}},
      {IBV_QPS_INIT, {IBV_QPS_RESET, IBV_QPS_INIT, IBV_QPS_RTR, IBV_QPS_ERR}},
      {IBV_QPS_RTR, {IBV_QPS_RESET, IBV_QPS_RTS, IBV_QPS_ERR}},
      {IBV_QPS_RTS, {IBV_QPS_RESET, IBV_QPS_RTS, IBV_QPS_ERR}},
      {IBV_QPS_ERR, {IBV_QPS_RESET, IBV_QPS_ERR}}};
  for (const auto& [from, targets] : allowed) {
    for (const ibv_qp_state to :
         {IBV_QPS_RESET, IBV_QPS_INIT, IBV_QPS_RTR, IBV_QPS_RTS, IBV_QPS_SQE, IBV_QPS_ERR}) {
      SCOPED_TRACE(testing::Message() << "from state " << from << " to " << to);
      bring_to(from);
      Transition step = step_to(to);
      if (from == to) step.mask = IBV_QP_STATE;
      const bool is_allowed = std::find(targets.begin(), targets.end(), to) != targets.end();
      EXPECT_EQ(modify(step), is_allowed ? 0 : EINVAL);
      EXPECT_EQ(endpoint_.state(), is_allowed ? to : from);
    }
  }
}

TEST_P(QpStates, EachRequiredAttributeIsRequiredAndOnlyTheOptionalOnesMayBeAdded) {
  const std::vector<std::pair<ibv_qp_state, int>> optional{
      {IBV_QPS_INIT, 0},
      {IBV_QPS_RTR, IBV_QP_ACCESS_FLAGS | IBV_QP_PKEY_INDEX},
      {IBV_QPS_RTS, IBV_QP_CUR_STATE | IBV_QP_ACCESS_FLAGS | IBV_QP_MIN_RNR_TIMER}};
  // Path migration is optional for an adapter.
  constexpr int kUnchecked = IBV_QP_ALT_PATH | IBV_QP_PATH_MIG_STATE;
  for (const auto& [state, may_add] : optional) {
    for (int bit = IBV_QP_CUR_STATE; bit <= IBV_QP_DEST_QPN; bit <<= 1) {
      if (bit & kUnchecked) continue;
      SCOPED_TRACE(testing::Message() << "to state " << state << ", bit 0x" << std::hex << bit);
      bring_to_before(state);
      Transition step = step_to(state);
      step.attributes.cur_qp_state = endpoint_.state();
      step.mask ^= bit;
      EXPECT_EQ(modify(step), bit & may_add ? 0 : EINVAL);
    }
  }
}

TEST_P(QpStates, AStateThatDoesNotExistIsRefused) {
  EXPECT_EQ(modify({{.qp_state = IBV_QPS_UNKNOWN}, IBV_QP_STATE}), EINVAL);
}

TEST_P(QpStates, APortOrPkeyIndexThatDoesNotExistIsRefused) {
  EXPECT_EQ(step_with(IBV_QPS_INIT, [](ibv_qp_attr& qp) { qp.port_num = 0; }), EINVAL);
  EXPECT_EQ(step_with(IBV_QPS_INIT, [](ibv_qp_attr& qp) { qp.port_num = 2; }), EINVAL);
  EXPECT_EQ(step_with(IBV_QPS_INIT, [](ibv_qp_attr& qp) { qp.pkey_index = 128; }), EINVAL);
  EXPECT_EQ(step_with(IBV_QPS_RTR, [](ibv_qp_attr& qp) { qp.ah_attr.port_num = 0; }), EINVAL);
}

TEST_P(QpStates, AnMtuThatDoesNotExistIsRefused) {
  for (const int code : {0, IBV_MTU_4096 + 1}) {
    const auto set_mtu = [code](ibv_qp_attr& qp) { qp.path_mtu = static_cast<ibv_mtu>(code); };
    EXPECT_EQ(step_with(IBV_QPS_RTR, set_mtu), EINVAL);
  }
}

TEST_P(QpStates, ASourceGidOutsideTheTableIsRefused) {
  const auto route_globally = [](ibv_qp_attr& qp) {
    qp.ah_attr.is_global = 1;
    qp.ah_attr.grh.sgid_index = 255;
  };
  EXPECT_EQ(step_with(IBV_QPS_RTR, route_globally), EINVAL);
}

TEST_P(QpStates, OutstandingReadsAreLimitedAsReported) {
  const ibv_device_attr limits = endpoint_.context().device_attributes().orig_attr;
  for (const int excess : {0, 1}) {
    const auto as_responder = [&](ibv_qp_attr& qp) {
      qp.max_dest_rd_atomic = limits.max_qp_rd_atom + excess;
    };
    const auto as_requester = [&](ibv_qp_attr& qp) {
      qp.max_rd_atomic = limits.max_qp_init_rd_atom + excess;
    };
    EXPECT_EQ(step_with(IBV_QPS_RTR, as_responder), excess == 0 ? 0 : EINVAL);
    EXPECT_EQ(step_with(IBV_QPS_RTS, as_requester), excess == 0 ? 0 : EINVAL);
  }
}

TEST_P(QpStates, AQueryReturnsWhatWasSet) {
  const Endpoint peer(device());
  endpoint_.connect(peer.address(), {.mtu = IBV_MTU_2048,
                                     .send_psn = 0xab'cdef,
                                     .receive_psn = 0x12'3456,
                                     .timeout = 18,
                                     .retry_count = 5,
                                     .rnr_retry = 3,
                                     .min_rnr_timer = 12,
                                     .access = IBV_ACCESS_REMOTE_READ,
                                     .max_rd_atomic = 4,
                                     .max_dest_rd_atomic = 8,
                                     .service_level = 2});
  const ibv_qp_attr qp = endpoint_.query();
  EXPECT_EQ(qp.path_mtu, IBV_MTU_2048);
  EXPECT_EQ(qp.sq_psn, 0xab'cdefU);
  EXPECT_EQ(qp.rq_psn, 0x12'3456U);
  EXPECT_EQ(qp.timeout, 18);
  EXPECT_EQ(qp.retry_cnt, 5);
  EXPECT_EQ(qp.rnr_retry, 3);
  EXPECT_EQ(qp.min_rnr_timer, 12);
  EXPECT_EQ(qp.qp_access_flags, IBV_ACCESS_REMOTE_READ);
  EXPECT_EQ(qp.max_rd_atomic, 4);
  EXPECT_EQ(qp.max_dest_rd_atomic, 8);
  EXPECT_EQ(qp.dest_qp_num, peer.qp()->qp_num);
  EXPECT_EQ(qp.ah_attr.dlid, peer.address().lid);
  EXPECT_EQ(qp.ah_attr.sl, 2);
  EXPECT_EQ(qp.port_num, kPort);
  EXPECT_EQ(qp.cap.max_recv_wr, endpoint_.capabilities().max_recv_wr);
}

TEST_P(QpStates, PsnsAreCutTo24BitsAndReadLimitsRoundedUpToAPowerOfTwo) {
  endpoint_.connect(endpoint_.address(), {.send_psn = 0xff00'0001,
                                          .receive_psn = 0xff00'0002,
                                          .max_rd_atomic = 3,
                                          .max_dest_rd_atomic = 5});
  const ibv_qp_attr qp = endpoint_.query();
  EXPECT_EQ(qp.sq_psn, 1U);
  EXPECT_EQ(qp.rq_psn, 2U);
  EXPECT_EQ(qp.max_rd_atomic, 4);
  EXPECT_EQ(qp.max_dest_rd_atomic, 8);
}

TEST_P(QpStates, AQpMayBeConnectedToItself) {
  bring_to(IBV_QPS_RTS);
  Buffer& buffer = endpoint_.buffer;
  buffer.fill(1, 0, 100);
  ASSERT_TRUE(succeeded(endpoint_.run(Request::write(buffer.sge(0, 100), buffer.remote(100)))));
  EXPECT_TRUE(buffer.holds(1, 100, 100));
}

}  // namespace
}  // namespace hcasim::test
