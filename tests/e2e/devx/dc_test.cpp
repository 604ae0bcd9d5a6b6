// The dynamically connected transport, through libmlx5 and through DEVX.

#include "tests/support/dc.hpp"

#include "tests/e2e/devx/queues.hpp"

namespace hcasim::test {
namespace {

using gtest::Broke;

class Dc : public DevxTest, protected DcQueues {
 protected:
  explicit Dc(Time time = Time::Simulated) : DevxTest(kConnectX6, time), DcQueues(context_) {}

  using Route = DcRoute;
  void post(const Request& request, Route route = {}) const {
    if (route.from == nullptr) route.from = initiator_.get();
    if (route.to == 0) route.to = target_->qp_num;
    post_along(request, route);
  }

  void post_receive(ibv_sge into) const { post_to_srq(srq(), into); }

  static std::vector<ibv_wc_status> statuses(ibv_cq* cq) {
    settle();
    std::vector<ibv_wc_status> all;
    while (const std::optional<Completion> completion = poll_once(cq))
      all.push_back(completion->status);
    return all;
  }
  std::vector<ibv_wc_status> sent() const { return statuses(send_cq()); }

  Request good_write() const { return Request::write(local_.sge(0, 8), remote_.remote()); }
  Request bad_write() const { return Request::write(local_.sge(0, 8), {0, 0xdead}); }

  Owned<ibv_qp> target_ = make_target();
  Owned<ibv_qp> initiator_ = make_initiator();
};

constexpr ibv_wc_status kOk = IBV_WC_SUCCESS;
constexpr ibv_wc_status kFlush = IBV_WC_WR_FLUSH_ERR;
constexpr ibv_wc_status kRefused = IBV_WC_REM_ACCESS_ERR;
using testing::ElementsAre;

TEST_F(Dc, CarriesEachOperation) {
  local_.fill(1, 0, 3000);
  remote_.set_word(7000, 40);
  post_receive(remote_.sge(3000, 3000));
  post(Request::write(local_.sge(0, 3000), remote_.remote()));
  post(Request::send(local_.sge(0, 3000)));
  post(Request::read(local_.sge(3000, 3000), remote_.remote()));
  post(Request::fetch_add(local_.sge(7000, 8), remote_.remote(7000), 2));
  EXPECT_THAT(sent(), ElementsAre(kOk, kOk, kOk, kOk));
  EXPECT_TRUE(remote_.holds(1, 0, 3000) && remote_.holds(1, 3000, 3000) &&
              local_.holds(1, 3000, 3000));
  EXPECT_EQ(local_.word(7000), 40);
  EXPECT_EQ(remote_.word(7000), 42);

  const Completion received = poll_once(receive_cq()).value();
  EXPECT_EQ(received.qp_num, target_->qp_num);
  EXPECT_EQ(received.src_qp, initiator_->qp_num);
  EXPECT_EQ(received.byte_len, 3000);
}

TEST_F(Dc, InitiatorsAndTargetsMixFreely) {
  const Owned<ibv_qp> second_target = make_target();
  const Owned<ibv_qp> second_initiator = make_initiator();
  for (int i = 0; i < 16; ++i) {
    post(Request::fetch_add(local_.sge(0, 8), remote_.remote(), 1),
         {.from = (i % 2 ? initiator_ : second_initiator).get(),
          .to = (i % 3 ? target_ : second_target)->qp_num});
  }
  EXPECT_EQ(sent(), std::vector(16, kOk));
  EXPECT_EQ(remote_.word(0), 16);
}

TEST_F(Dc, LostPacketsAreSentAgainAndAtomicsRunOnce) {
  ASSERT_EQ(hcasim_inject("drop:nth=3"), 0) << hcasim_last_error();
  for (int i = 0; i < 4; ++i) {
    post(Request::fetch_add(local_.sge(0, 8), remote_.remote(), 1));
    EXPECT_THAT(sent(), ElementsAre(kOk));
    if (i == 1) {
      ASSERT_EQ(hcasim_inject("drop:nth=2"), 0);
    }
  }
  EXPECT_EQ(remote_.word(0), 4);
}

TEST_F(Dc, AWrongAccessKeyIsCountedAndGetsNoAnswer) {
  local_.fill(1);
  post(good_write(), {.key = kDcAccessKey + 1});
  EXPECT_THAT(sent(), ElementsAre(IBV_WC_RETRY_EXC_ERR));
  expect_report(Broke("retry-exceeded", "another access key"));
  EXPECT_TRUE(remote_.is_zero());

  const Mailbox in(kQueryDct, target_->qp_num);
  Mailbox out;
  ASSERT_EQ(mlx5dv_devx_qp_query(target_.get(), in.bytes.data(), in.bytes.size(), out.bytes.data(),
                                 out.bytes.size()),
            0);
  EXPECT_EQ(out[context_bits(0x180, 32)], 4) << "one try and three retries";
}

TEST_F(Dc, AnErrorEndsTheInitiatorButNotTheTarget) {
  post(bad_write());
  post(good_write());
  EXPECT_THAT(sent(), ElementsAre(kRefused, kFlush));
  expect_report(Broke("rkey-invalid"));
  const Owned<ibv_qp> other = make_initiator();
  post(good_write(), {.from = other.get()});
  EXPECT_THAT(sent(), ElementsAre(kOk));

  ASSERT_EQ(modify_dc(initiator_.get(), IBV_QPS_RESET, 0), 0);
  start_initiator(initiator_.get());
  post(good_write());
  EXPECT_THAT(sent(), ElementsAre(kOk));
}

TEST_F(Dc, AMessageThatItsInitiatorGaveUpIsAborted) {
  post_receive(remote_.sge());
  post(Request::send(local_.sge(5000, 4000)));
  EXPECT_THAT(sent(), ElementsAre(IBV_WC_LOC_PROT_ERR));
  expect_report(Broke("lkey-range"));
  ASSERT_EQ(modify_dc(initiator_.get(), IBV_QPS_RESET, 0), 0);
  start_initiator(initiator_.get());
  post(good_write());
  EXPECT_THAT(sent(), ElementsAre(kOk));
  EXPECT_THAT(statuses(receive_cq()), ElementsAre(IBV_WC_REM_ABORT_ERR));
}

TEST_F(Dc, AnErrorEndsOnlyItsStreamUntilThatIsReset) {
  const Owned<ibv_qp> qp = make_initiator({.log_num_concurent = 2, .log_num_errored = 1});
  const auto on = [&](uint16_t stream) { return Route{.from = qp.get(), .stream = stream}; };
  post(bad_write(), on(1));
  post(good_write(), on(1));
  post(good_write(), on(2));
  post(good_write(), on(1));
  EXPECT_THAT(sent(), ElementsAre(kRefused, kFlush, kOk, kFlush));
  expect_report(Broke("rkey-invalid"));

  EXPECT_NE(mlx5dv_dci_stream_id_reset(qp.get(), 2), 0);
  expect_report(Broke("devx-command", "that stream is not in error"));
  ASSERT_EQ(mlx5dv_dci_stream_id_reset(qp.get(), 1), 0);
  post(good_write(), on(1));
  EXPECT_THAT(sent(), ElementsAre(kOk));

  // The second stream in error is one too many.
  for (const uint16_t stream : {1, 2}) post(bad_write(), on(stream));
  post(good_write(), on(3));
  EXPECT_THAT(sent(), ElementsAre(kRefused, kRefused, kFlush));
}

TEST_F(Dc, ASendThatWaitsForAReceiveIsExplained) {
  ASSERT_EQ(modify_dc(initiator_.get(), IBV_QPS_RESET, 0), 0);
  start_initiator(initiator_.get(), 7);
  post(Request::send(local_.sge(0, 8)));
  check(hcasim_advance(1'100'000'000), "hcasim_advance");
  expect_report(Broke("receive-awaited", "has had no receive posted for over a second"));
  post_receive(remote_.sge());
  EXPECT_THAT(sent(), testing::ElementsAre(IBV_WC_SUCCESS));
}

TEST_F(Dc, HasTransitionsOfItsOwn) {
  EXPECT_EQ(modify_dc(target_.get(), IBV_QPS_ERR, 0), EINVAL);
  expect_report(Broke("qp-modify", "RTR to ERR is no transition"));
  ASSERT_EQ(modify_dc(initiator_.get(), IBV_QPS_RESET, 0), 0);
  EXPECT_EQ(modify_dc(initiator_.get(), IBV_QPS_INIT,
                      IBV_QP_PKEY_INDEX | IBV_QP_PORT | IBV_QP_ACCESS_FLAGS),
            EINVAL);
  expect_report(Broke("verb-refused", "does not take IBV_QP_ACCESS_FLAGS"));
}

TEST_F(Dc, DevxQueuesTalkToVerbsOnes) {
  DevxCq cq = make_cq();
  DevxSrq srq = make_srq(kCreateRmp);
  const DevxObject target = create(Mailbox(kCreateDct)
                                       .set({{context_bits(0x48, 24), cq.number},
                                             {context_bits(0xa8, 24), srq.number},
                                             {context_bits(0xc8, 24), pd_number_},
                                             {context_bits(0x100, 64), kDcAccessKey},
                                             {context_bits(0x145, 3), IBV_MTU_1024},
                                             {context_bits(0x148, 8), kPort}}));
  local_.fill(2, 0, 100);
  srq.post(remote_.sge(0, 100));
  post(Request::send(local_.sge(0, 100)), {.to = target.number});
  EXPECT_EQ(cq.next_syndrome(), 0);
  EXPECT_TRUE(remote_.holds(2, 0, 100));
  EXPECT_EQ(target.query(kQueryDct)[context_bits(0x100, 64)], kDcAccessKey);
  EXPECT_EQ(target.modify(Mailbox(kArmDct, target.number)).error, 0);

  DevxQp initiator = make_qp(cq.number, {{kQpType, 5}, {kReceiveQueueType, 3}});
  start(initiator, 0);
  const Bytes short_vector = big_endian_words({uint32_t(kDcAccessKey >> 32), uint32_t(kDcAccessKey),
                                               target_->qp_num, context_->port_attributes().lid});
  initiator.post(Request::write(local_.sge(0, 100), remote_.remote(200)), short_vector);
  EXPECT_EQ(cq.next_syndrome(), 0);
  EXPECT_TRUE(remote_.holds(2, 200, 100));
}

class FuzzedDc : public Dc {
 protected:
  FuzzedDc() : Dc(Time::Fuzzed) {}
};

TEST_F(FuzzedDc, InputsReplay) {
  const Owned<ibv_qp> other = make_target();
  // The mark has a connection open.
  post(good_write());
  ASSERT_THAT(sent(), testing::ElementsAre(IBV_WC_SUCCESS));
  for (size_t i = 0; i < 12; ++i) post_receive(remote_.sge(64 * (i + 1), 64));
  must(hcasim_mark());

  expect_replays([&](std::minstd_rand& chance) {
    Transcript transcript;
    for (uint64_t id = 0; id < 12; ++id) {
      const Request request =
          chance() % 2 == 0 ? good_write() : Request::send(local_.sge(0, 1 + chance() % 64));
      post(request.with_id(id), {.to = chance() % 3 == 0 ? other->qp_num : 0});
      for (ibv_cq* const cq : {send_cq(), receive_cq()}) {
        if (const auto completion = poll_once(cq)) add_completion(transcript, *completion);
      }
    }
    return transcript;
  });
}

}  // namespace
}  // namespace hcasim::test
