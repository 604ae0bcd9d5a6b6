// Each kind of fault and each of its keys, through hcasim_inject in manual mode.

#include <fcntl.h>

#include "tests/e2e/api/manual_fixture.hpp"

namespace hcasim::test {
namespace {

using gtest::Broke;

class Faults : public ManualPairTest {
 protected:
  static void inject(const std::string& fault) { must(hcasim_inject(fault.c_str())); }
  static std::string qp_of(const Endpoint& endpoint) {
    return "qp=" + std::to_string(endpoint.qp()->qp_num);
  }

  /// How a WRITE ends on each of `count` new pairs: '.' for success, 'x' for failure.
  static std::string outcomes(int count) {
    std::string marks;
    for (int i = 0; i < count; ++i) {
      Pair pair = new_pair();
      marks += run(pair.requester, write_of(pair, 8)).status == IBV_WC_SUCCESS ? '.' : 'x';
    }
    return marks;
  }

  std::optional<ibv_event_type> pending_event() const {
    ibv_context* const context = requester_.context().get();
    if (!is_readable(context->async_fd)) return std::nullopt;
    return wait_for_async_event(context).event_type;
  }
  ibv_port_state port_state() const { return requester_.context().port_attributes().state; }
};
HCASIM_TEST_THROUGH_VERBS(Faults);

TEST_P(Faults, FailTheNthWqeAndFlushTheRest) {
  inject("wqe:nth=3");
  local_.fill(1);
  for (size_t i = 0; i < 4; ++i) {
    requester_.post(Request::write(local_.sge(i * 8, 8), remote_.remote(i * 8)));
  }
  for (const ibv_wc_status status :
       {IBV_WC_SUCCESS, IBV_WC_SUCCESS, IBV_WC_LOC_PROT_ERR, IBV_WC_WR_FLUSH_ERR}) {
    EXPECT_TRUE(has_status(sent(requester_), status));
  }
  EXPECT_TRUE(remote_.holds(1, 0, 16));
  EXPECT_TRUE(remote_.is_zero(16));
  expect_report(Broke("fault-injected", "WQE 2: WRITE"));
}

TEST_P(Faults, GiveAWqeAnyStatus) {
  for (const auto& [name, status] : {std::pair{"loc-prot", IBV_WC_LOC_PROT_ERR},
                                     {"loc-len", IBV_WC_LOC_LEN_ERR},
                                     {"loc-qp-op", IBV_WC_LOC_QP_OP_ERR},
                                     {"mw-bind", IBV_WC_MW_BIND_ERR},
                                     {"bad-resp", IBV_WC_BAD_RESP_ERR},
                                     {"rem-inv-req", IBV_WC_REM_INV_REQ_ERR},
                                     {"rem-access", IBV_WC_REM_ACCESS_ERR},
                                     {"rem-op", IBV_WC_REM_OP_ERR},
                                     {"retry-exc", IBV_WC_RETRY_EXC_ERR},
                                     {"rnr-retry-exc", IBV_WC_RNR_RETRY_EXC_ERR}}) {
    inject(std::string("wqe:status=") + name);
    Pair pair = new_pair();
    EXPECT_TRUE(has_status(run(pair.requester, write_of(pair, 8)), status)) << name;
  }
}

TEST_P(Faults, MatchAnOpcode) {
  const std::vector<std::string> names{"send", "write", "read", "compare-swap", "fetch-add", "nop"};
  for (size_t chosen = 0; chosen < names.size(); ++chosen) {
    inject("wqe:opcode=" + names[chosen]);
    auto [sender, receiver] = Pair(device(), {.path = Path::ByHand});
    const ibv_sge word = sender.buffer.sge(0, 8);
    const Remote target = receiver.buffer.remote();
    const std::vector requests{Request::send(word),
                               Request::write(word, target),
                               Request::read(word, target),
                               Request::compare_swap(word, target, 0, 1),
                               Request::fetch_add(word, target, 1),
                               Request::nop()};
    receiver.post_receive(receiver.buffer.sge());
    for (size_t i = 0; i < requests.size(); ++i) {
      EXPECT_TRUE(i == chosen || succeeded(run(sender, requests[i]))) << names[chosen];
    }
    EXPECT_TRUE(has_status(run(sender, requests[chosen]), IBV_WC_LOC_PROT_ERR));
  }
}

TEST_P(Faults, MatchTheOpcodesOfWindows) {
  const Buffer region(requester_.context().pd(), 8, IBV_ACCESS_MW_BIND);
  const Owned<ibv_mw> window = own(ibv_alloc_mw(requester_.context().pd(), IBV_MW_TYPE_1));
  inject("wqe:opcode=local-inv,status=rem-op; wqe:opcode=bind-mw,status=loc-len");
  ibv_mw_bind bind{.bind_info = {region.mr(), region.sge().addr, 8, IBV_ACCESS_REMOTE_READ}};
  ASSERT_EQ(ibv_bind_mw(requester_.qp(), window.get(), &bind), 0);
  EXPECT_TRUE(has_status(sent(requester_), IBV_WC_LOC_LEN_ERR));
  EXPECT_TRUE(has_status(run(responder_, {.opcode = IBV_WR_LOCAL_INV}), IBV_WC_REM_OP_ERR));
}

TEST_P(Faults, MatchAQpOrADevice) {
  inject("wqe:count=all," + qp_of(requester_));
  inject("wqe:count=all,device=" + std::string(kConnectX7));
  EXPECT_EQ(outcomes(2), "..");
  EXPECT_FALSE(succeeded(run(requester_, write_of(pair_, 8))));
  inject("wqe:device=" + std::string(device()));
  EXPECT_EQ(outcomes(2), "x.");
}

TEST_P(Faults, HitByCountAndByChanceUntilCleared) {
  inject("wqe:nth=2,count=3");
  EXPECT_EQ(outcomes(6), ".xxx..");
  inject("wqe:rate=0.25");
  EXPECT_NEAR(std::ranges::count(outcomes(80), 'x'), 20, 10);
  hcasim_clear_faults();
  inject("wqe:rate=50%,count=2");
  EXPECT_EQ(std::ranges::count(outcomes(20), 'x'), 2);
}

TEST_P(Faults, AreReadAsPeopleTypeThem) {
  for (const char* fault :
       {"wqe:nth=2,status=rem-access", " WQE : Nth = 2 , status = REM_ACCESS \r\n",
        "wqe nth=2 status=IBV_WC_REM_ACCESS_ERR", "wqe,nth=0x2;status=rem_access_err,",
        "wqe:nth=02:status=rem-access:rate=100 %:count=1"}) {
    inject(fault);
    Pair pair = new_pair();
    EXPECT_TRUE(succeeded(run(pair.requester, write_of(pair, 8)))) << fault;
    EXPECT_TRUE(has_status(run(pair.requester, write_of(pair, 8)), IBV_WC_REM_ACCESS_ERR)) << fault;
  }
  const uint64_t usual = time_of(requester_, write_of(pair_, 8));
  for (const char* time :
       {"1.5ms", "1500 us", "1500µs", "1500μs", "1.5e6ns", "0.0015S", "+1.5ms"}) {
    inject(std::string("delay:nth=1,time=") + time);
    EXPECT_EQ(time_of(requester_, write_of(pair_, 8)), usual + 1500 * kMicrosecond) << time;
  }
}

TEST_P(Faults, AreAllOrNothingInAList) {
  EXPECT_EQ(hcasim_inject("wqe; drop:rate=2"), EINVAL);
  EXPECT_EQ(outcomes(1), ".");
}

// The timeout is a third of a second or so, and a NAK takes microseconds.
constexpr uint64_t kTimedOut = 100 * kMillisecond;

TEST_P(Faults, DropAPacketThatANakOrATimeoutRecovers) {
  inject("drop:nth=2");
  EXPECT_LT(time_of(requester_, write_of(pair_, 3000)), kTimedOut);
  inject("drop:nth=3");
  EXPECT_GT(time_of(requester_, write_of(pair_, 3000)), kTimedOut);
  inject("drop:" + qp_of(requester_));
  local_.fill(1);
  requester_.post(write_of(pair_, 8));
  must(hcasim_advance(kMillisecond));
  EXPECT_TRUE(remote_.holds(1, 0, 8));
  EXPECT_FALSE(requester_.poll_send());
  EXPECT_TRUE(succeeded(sent(requester_)));
}

TEST_P(Faults, DropEverythingUntilTheRetriesRunOut) {
  inject("drop:count=all");
  EXPECT_TRUE(has_status(run(requester_, write_of(pair_, 8)), IBV_WC_RETRY_EXC_ERR));
  expect_report(Broke("fault-injected", "its packets are being dropped"));
}

TEST_P(Faults, DropADatagramForGood) {
  auto [sender, receiver] = Pair(device(), {.type = IBV_QPT_UD});
  const Owned<ibv_ah> path = sender.path_to(receiver.address());
  inject("drop");
  receiver.post_receive(receiver.buffer.sge());
  for (const uint32_t number : {1, 2}) {
    const Request datagram = Request::send({}).with_immediate(number);
    EXPECT_TRUE(succeeded(run(sender, datagram.to(path.get(), receiver.qp()->qp_num, kQkey))));
  }
  EXPECT_EQ(received(receiver).immediate(), 2U);
}

class LossyFaults : public Faults {
 protected:
  static constexpr uint32_t kLength = 3500;

  /// Five requests in flight together, each of which has to take effect exactly once.
  void run_a_round(uint32_t round) {
    for (uint32_t i = 0; i < 2; ++i) local_.fill(round + i, size_t{i} * 4096, kLength);
    remote_.fill(round + 2, 8192, kLength);
    responder_.post_receive(remote_.sge(0, 4096));
    requester_.post(Request::send(local_.sge(0, kLength)).with_immediate(round));
    requester_.post(Request::fetch_add(local_.sge(12288, 8), remote_.remote(12288), 1));
    requester_.post(Request::read(local_.sge(8192, kLength), remote_.remote(8192)));
    requester_.post(Request::write(local_.sge(4096, kLength), remote_.remote(4096)));
    requester_.post(
        Request::compare_swap(local_.sge(12296, 8), remote_.remote(12296), round, round + 1));
    for (int i = 0; i < 5; ++i) ASSERT_TRUE(succeeded(sent(requester_)));

    ASSERT_EQ(received(responder_).immediate(), round);
    ASSERT_FALSE(responder_.poll_receive());
    for (uint32_t i = 0; i < 2; ++i)
      ASSERT_TRUE(remote_.holds(round + i, size_t{i} * 4096, kLength));
    ASSERT_TRUE(local_.holds(round + 2, 8192, kLength));
    for (const size_t counter : {12288, 12296}) {
      ASSERT_EQ(local_.word(counter), round);
      ASSERT_EQ(remote_.word(counter), round + 1);
    }
  }
};
HCASIM_TEST_THROUGH_VERBS(LossyFaults);

TEST_P(LossyFaults, LeaveDataIntactWhicheverPacketIsLost) {
  uint32_t round = 0;
  for (int nth = 1; nth <= 25; ++nth) {
    for (const std::string kind : {"drop:", "drop:count=3,", "delay:time=1s,"}) {
      inject(kind + "nth=" + std::to_string(nth));
      ASSERT_NO_FATAL_FAILURE(run_a_round(round++)) << kind << nth;
      hcasim_clear_faults();
      must(hcasim_run_until_idle());
    }
  }
}

TEST_P(LossyFaults, LeaveDataIntactUnderRandomLossAndChaos) {
  inject("drop:rate=5%; delay:time=200us,rate=5%; rnr:rate=10%");
  for (uint32_t round = 0; round < 400; ++round) {
    if (round == 200) must(hcasim_begin_chaos(5));
    ASSERT_NO_FATAL_FAILURE(run_a_round(round)) << round;
  }
  EXPECT_GT(hcasim_now(), 10 * kSecond);
}

TEST_P(Faults, DelayEveryPacket) {
  const uint64_t usual = time_of(requester_, write_of(pair_, 8));
  inject("delay:time=5ms");
  for (int i = 0; i < 2; ++i) {
    EXPECT_EQ(time_of(requester_, write_of(pair_, 8)), usual + 10 * kMillisecond);
  }
}

TEST_P(Faults, DelayWhatFollowsToTheSameQpOnly) {
  Pair other = new_pair();
  inject("delay:time=5ms,nth=1");
  for (int i = 0; i < 2; ++i) requester_.post(write_of(pair_, 8));
  must(hcasim_advance(kMicrosecond));
  EXPECT_LT(time_of(other.requester, write_of(other, 8)), kMillisecond);
  EXPECT_FALSE(requester_.poll_send());
  for (int i = 0; i < 2; ++i) EXPECT_TRUE(succeeded(sent(requester_)));
  EXPECT_NEAR(hcasim_now(), kSecond + 5 * kMillisecond, 2 * kMicrosecond);
}

TEST_P(Faults, DelayPastTheLastRetry) {
  inject("delay:time=10s");
  EXPECT_TRUE(has_status(run(requester_, write_of(pair_, 8)), IBV_WC_RETRY_EXC_ERR));
  must(hcasim_run_until_idle());
  expect_report(Broke("fault-injected"));
}

TEST_P(Faults, WithholdAReceive) {
  auto [sender, receiver] = new_pair({.rnr_retry = 3, .min_rnr_timer = 12});
  const Request send = Request::send(sender.buffer.sge(0, 8));
  for (const uint64_t id : {1, 2}) receiver.post_receive(receiver.buffer.sge(), id);
  inject("rnr:count=3," + qp_of(receiver));
  EXPECT_EQ(time_of(sender, send) / (640 * kMicrosecond), 3U);
  EXPECT_EQ(received(receiver).wr_id, 1U);

  inject("rnr:count=4");
  EXPECT_TRUE(has_status(run(sender, send), IBV_WC_RNR_RETRY_EXC_ERR));
  EXPECT_FALSE(receiver.poll_receive());
  expect_report(Broke("fault-injected"));
}

template <class T>
int error_of(T* created) {
  const int error = created != nullptr ? 0 : errno;
  const Owned<T> owner(created);
  return error;
}

TEST_P(Faults, FailEachAllocationAlone) {
  ibv_context* const context = requester_.context().get();
  ibv_pd* const pd = requester_.context().pd();
  ibv_cq* const cq = requester_.send_cq();
  ibv_xrcd_init_attr xrcd{IBV_XRCD_INIT_ATTR_FD | IBV_XRCD_INIT_ATTR_OFLAGS, -1, O_CREAT};
  const auto create_srq = [&] {
    ibv_srq_init_attr srq{.attr = {1, 1}};
    return error_of(ibv_create_srq(pd, &srq));
  };
  const auto create_qp = [&] {
    ibv_qp_init_attr qp{.send_cq = cq, .recv_cq = cq, .cap = {1, 1, 1, 1}, .qp_type = IBV_QPT_RC};
    return error_of(ibv_create_qp(pd, &qp));
  };
  const std::vector<std::pair<std::string, std::function<int()>>> verbs{
      {"alloc_pd", [&] { return error_of(ibv_alloc_pd(context)); }},
      {"ibv_reg_mr", [&] { return error_of(ibv_reg_mr(pd, local_.data(), 8, 0)); }},
      {"alloc_mw", [&] { return error_of(ibv_alloc_mw(pd, IBV_MW_TYPE_1)); }},
      {"open_xrcd", [&] { return error_of(ibv_open_xrcd(context, &xrcd)); }},
      {"create_comp_channel", [&] { return error_of(ibv_create_comp_channel(context)); }},
      {"create_cq", [&] { return error_of(ibv_create_cq(context, 1, nullptr, nullptr, 0)); }},
      {"create_srq", create_srq},
      {"create_qp", create_qp}};

  for (const auto& [failing, unused] : verbs) {
    inject("alloc:nth=2,errno=EAGAIN,verb=" + failing);
    for (int call = 1; call <= 3; ++call) {
      for (const auto& [name, verb] : verbs) {
        EXPECT_EQ(verb(), call == 2 && name == failing ? EAGAIN : 0) << failing << " " << name;
      }
    }
  }
  inject("alloc:count=all");
  for (const auto& [name, verb] : verbs) EXPECT_EQ(verb(), ENOMEM) << name;
}

TEST_P(Faults, TakeThePortDownForAWhile) {
  inject("port-down:after=1ms,for=500ms");
  must(hcasim_advance(kMillisecond - 1));
  EXPECT_EQ(port_state(), IBV_PORT_ACTIVE);
  must(hcasim_advance(1));
  EXPECT_EQ(port_state(), IBV_PORT_DOWN);
  EXPECT_EQ(pending_event(), IBV_EVENT_PORT_ERR);

  EXPECT_GT(time_of(requester_, write_of(pair_, 8)), 500 * kMillisecond);
  EXPECT_EQ(port_state(), IBV_PORT_ACTIVE);
  EXPECT_EQ(pending_event(), IBV_EVENT_PORT_ACTIVE);
  EXPECT_EQ(pending_event(), std::nullopt);
}

TEST_P(Faults, KeepThePortDownUntilItIsBroughtUp) {
  inject("port-down:device=" + std::string(kConnectX7));
  EXPECT_EQ(outcomes(1), ".");
  inject("port-down; port-up:after=60s");
  EXPECT_EQ(outcomes(1), "x");
  expect_report(Broke("fault-injected", "a port has been taken down"));
  must(hcasim_run_until_idle());
  EXPECT_EQ(outcomes(1), ".");

  inject("port-down");
  hcasim_clear_faults();
  EXPECT_EQ(port_state(), IBV_PORT_ACTIVE);
}

TEST_P(Faults, KillTheDevice) {
  Pair elsewhere(kConnectX7);
  inject("fatal:after=500ns,device=" + std::string(device()));
  responder_.post_receive(remote_.sge());
  requester_.post(Request::send(local_.sge(0, 8)));
  must(hcasim_run_until_idle());
  EXPECT_EQ(pending_event(), IBV_EVENT_DEVICE_FATAL);
  requester_.post(write_of(pair_, 8));
  must(hcasim_advance(10 * kSecond));
  EXPECT_FALSE(requester_.poll_send());
  EXPECT_FALSE(responder_.poll_receive());
  EXPECT_EQ(error_of(ibv_alloc_pd(requester_.context().get())), EIO);
  EXPECT_TRUE(succeeded(run(elsewhere.requester, write_of(elsewhere, 8))));
}

}  // namespace
}  // namespace hcasim::test
