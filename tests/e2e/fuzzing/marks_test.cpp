// What hcasim/fuzz_queues.h brings back for each input, what it refuses, and what an input finds.

#include <poll.h>

#include <cstring>
#include <thread>

#include <infiniband/mlx4dv.h>
#include <infiniband/mlx5dv.h>

#include "tests/e2e/raw/station.hpp"
#include "tests/support/inputs.hpp"

namespace hcasim::test {
namespace {

using gtest::Broke;
using testing::HasSubstr;

void begin_calm_input() { must(hcasim_rewind(nullptr, 0)); }

/// A pair that is driven through verbs, and has not been marked.
class Marks : public gtest::ManualTest, public testing::WithParamInterface<Target> {
 protected:
  static bool is_mlx5() { return family_of(GetParam().device) == Family::Mlx5; }
  static Pair new_pair(EndpointOptions options = {}) {
    options.buffer_size = 4096;
    return Pair(GetParam().device, options);
  }
  Request write() const { return Request::write(local_.sge(0, 8), remote_.remote()); }
  static void expect_refusal(const char* words) {
    EXPECT_EQ(hcasim_rewind(nullptr, 0), ENOTRECOVERABLE);
    EXPECT_THAT(hcasim_last_error(), HasSubstr(words));
  }

  const bool is_fuzzing_ = (switch_to_fuzzing(0), true);
  Pair pair_ = new_pair();
  Endpoint& requester_ = pair_.requester;
  Endpoint& responder_ = pair_.responder;
  Buffer& local_ = requester_.buffer;
  Buffer& remote_ = responder_.buffer;
  ibv_pd* pd_ = responder_.context().pd();
};
HCASIM_TEST_THROUGH_VERBS(Marks);

TEST_P(Marks, UndoWhatTheDeviceWroteAndWhatWasKept) {
  int kept = 1;
  int unkept = 1;
  local_.fill(1);
  must(hcasim_keep(&kept, sizeof kept));
  must(hcasim_mark());
  begin_calm_input();
  kept = unkept = 2;
  ASSERT_TRUE(succeeded(requester_.run(write())));
  ASSERT_TRUE(remote_.holds(1, 0, 8));

  begin_calm_input();
  EXPECT_TRUE(remote_.is_zero());
  EXPECT_EQ(std::pair(kept, unkept), std::pair(1, 2));
}

TEST_P(Marks, UndoAnErrorAChangeOfStateAndTheirEvents) {
  must(hcasim_mark());
  const auto has_event = [&] {
    pollfd events{.fd = responder_.context().get()->async_fd, .events = POLLIN};
    return poll(&events, 1, 0) == 1;
  };
  for (int round = 0; round < 2; ++round) {
    begin_calm_input();
    EXPECT_FALSE(has_event());
    EXPECT_TRUE(has_status(requester_.run(Request::write(local_.sge(0, 8), {0, 0xdead})),
                           IBV_WC_REM_ACCESS_ERR));
    EXPECT_TRUE(has_event());
    requester_.move_to(IBV_QPS_RESET);
    // Also the second time, when the report is a repeat.
    EXPECT_EQ(hcasim_end_input(), EPROTO);
    EXPECT_THAT(hcasim_last_error(), HasSubstr("[rkey-invalid]"));
  }
  begin_calm_input();
  EXPECT_TRUE(succeeded(requester_.run(write())));
  EXPECT_EQ(hcasim_end_input(), 0);
  hcasim_clear_reports();
}

TEST_P(Marks, UndoABindAndGiveTheSameKeysAgain) {
  const Buffer target(pd_, 4096, kFullAccess | IBV_ACCESS_MW_BIND);
  const Owned<ibv_mw> window = own(ibv_alloc_mw(pd_, IBV_MW_TYPE_1));
  must(hcasim_mark());
  std::set<std::pair<uint32_t, uint32_t>> keys;
  for (int round = 0; round < 3; ++round) {
    begin_calm_input();
    ibv_mw_bind bind{
        .send_flags = IBV_SEND_SIGNALED,
        .bind_info = {target.mr(), target.remote().address, 64, IBV_ACCESS_REMOTE_WRITE}};
    check(ibv_bind_mw(responder_.qp(), window.get(), &bind), "ibv_bind_mw");
    ASSERT_TRUE(succeeded(responder_.next_send()));
    keys.emplace(window->rkey, Buffer(pd_, 4096).mr()->rkey);
    EXPECT_EQ(hcasim_end_input(), 0);
  }
  EXPECT_EQ(keys.size(), 1);

  begin_calm_input();
  const Remote unbound{target.remote().address, keys.begin()->first};
  EXPECT_FALSE(succeeded(requester_.run(Request::write(local_.sge(0, 8), unbound))));
  expect_report(Broke("rkey-invalid"));
}

TEST_P(Marks, AnInputThatWasNotEndedLeavesNothing) {
  must(hcasim_mark());
  begin_calm_input();
  requester_.post(Request::send(local_.sge(0, 8)));
  for (int i = 0; i < 10; ++i) hcasim_step();
  requester_.post(write());

  begin_calm_input();
  responder_.post_receive(remote_.sge());
  EXPECT_FALSE(hcasim_step());
  EXPECT_FALSE(responder_.poll_receive());
  EXPECT_EQ(hcasim_end_input(), 0);
}

TEST_P(Marks, EachInputChoosesOne) {
  int writes = 0;
  must(hcasim_keep(&writes, sizeof writes));
  for (; writes < 3; ++writes) {
    must(hcasim_mark());
    requester_.run(write());
  }
  std::set<int> starts;
  for (uint32_t seed = 0; seed < 30; ++seed) {
    begin_input(seed);
    starts.insert(writes);
    requester_.run(write());
    hcasim_completion truth{};
    must(hcasim_next_completion(requester_.send_cq(), &truth));
    EXPECT_EQ(truth.wc.wr_id, writes);
    EXPECT_EQ(hcasim_next_completion(requester_.send_cq(), &truth), EAGAIN);
  }
  EXPECT_THAT(starts, testing::ElementsAre(0, 1, 2));
}

TEST_P(Marks, EachGivesItsOwnKeysWhicheverCameBefore) {
  const auto next_key = [&] { return Buffer(pd_, 4096).mr()->lkey; };
  must(hcasim_mark());
  const uint32_t first = next_key();
  must(hcasim_mark());
  begin_calm_input();
  const std::array<uint8_t, HCASIM_STORY_SIZE> from_second_mark{0, 0, 0, 0, 1};
  must(hcasim_rewind(from_second_mark.data(), from_second_mark.size()));
  EXPECT_EQ(next_key() >> 8, (first >> 8) + 1);
}

TEST_P(Marks, RefuseWhatIsLeftAndGoOnOnceItIsGone) {
  must(hcasim_mark());
  {
    const Buffer left(pd_, 4096);
    expect_refusal("has been created and left");
  }
  begin_calm_input();
  remote_.deregister();
  expect_refusal("has been destroyed");
}

TEST_P(Marks, RefuseANewQueue) {
  must(hcasim_mark());
  own(ibv_create_cq(pd_->context, 1, nullptr, nullptr, 0));
  expect_refusal("a queue has been created");
  EXPECT_EQ(hcasim_mark(), ENOTRECOVERABLE);
}

TEST_P(Marks, RefuseAResizedCq) {
  must(hcasim_mark());
  check(ibv_resize_cq(requester_.send_cq(), 4000), "ibv_resize_cq");
  expect_refusal("cannot be undone");
}

TEST_P(Marks, RefuseAClosedDeviceAndALostAddressHandle) {
  Owned<ibv_ah> path = requester_.path_to(responder_.address());
  auto other = open_context(GetParam().device);
  must(hcasim_mark());
  path.reset();
  expect_refusal("has been destroyed");
  other.reset();
  expect_refusal("cannot be undone");
}

TEST_P(Marks, NameCallsThatComeOutOfOrder) {
  const auto fails = [](int result, int code, const char* words) {
    EXPECT_EQ(result, code);
    EXPECT_THAT(hcasim_last_error(), HasSubstr(words));
  };
  int kept = 0;
  fails(hcasim_rewind(nullptr, 0), EINVAL, "hcasim_mark");
  fails(hcasim_end_input(), EINVAL, "hcasim_rewind");
  fails(hcasim_begin_fuzzing(0), EALREADY, "already");
  fails(hcasim_begin_fuzzing(1 << 9), EINVAL, "0x200");
  fails(hcasim_keep(const_cast<char*>("constant"), 4), EFAULT, "cannot be written");
  fails(hcasim_next_completion_of(pd_->context, 1, nullptr), ENOENT, "no CQ 0x1");
  requester_.post(Request::send(local_.sge(0, 8)));
  fails(hcasim_mark(), EBUSY, "no receive");
  responder_.post_receive(remote_.sge());
  must(hcasim_mark());
  fails(hcasim_keep(&kept, sizeof kept), EALREADY, "first mark");
}

TEST_P(Marks, NumbersAreWideAndSomeInputsSeeTheClockWrap) {
  EXPECT_GT(requester_.qp()->qp_num, is_mlx5() ? 0xff0000U : 0x7f0000U);
  EXPECT_GT(local_.mr()->lkey, is_mlx5() ? 0xff000000U : 0x07f00000U);

  Pair timed = new_pair({.wc_flags = IBV_WC_EX_WITH_COMPLETION_TIMESTAMP});
  must(hcasim_mark());
  int wraps = 0;
  for (uint32_t seed = 0; seed < 50; ++seed) {
    begin_input(seed);
    std::array<hcasim_completion, 2> ends{};
    for (hcasim_completion& each : ends) {
      timed.requester.run(Request::write({}, {}));
      must(hcasim_next_completion(timed.requester.send_cq(), &each));
      must(hcasim_advance(10'000));
    }
    wraps += ends[1].timestamp < ends[0].timestamp;
  }
  EXPECT_THAT(wraps, testing::AllOf(testing::Gt(0), testing::Lt(25)));
}

/// The same by hand. No test here rewinds after a post, so the queues' own books need no keeping.
class Inputs : public Marks {
 protected:
  Pair by_hand_ = new_pair({.path = Path::ByHand, .cq_depth = 7});
  Endpoint& sender_ = by_hand_.requester;
  DirectQueues& queues_ = sender_.direct();
};
HCASIM_TEST_THROUGH_VERBS(Inputs);

TEST_P(Inputs, EndWithTheDoorbellsThatAreMissing) {
  must(hcasim_mark());
  begin_calm_input();
  queues_.write(Request::nop());
  queues_.update_record();
  EXPECT_EQ(hcasim_end_input(), EPROTO);
  expect_report(Broke("doorbell-missing"));
  begin_calm_input();
}

TEST_P(Inputs, SomeTrapEveryStoreAndDoSoAgain) {
  must(hcasim_mark());
  const auto is_caught = [&](uint32_t seed) {
    begin_input(seed);
    // Only a trap sees a store where no register is.
    auto* const page = reinterpret_cast<volatile uint64_t*>(
        reinterpret_cast<uintptr_t>(queues_.doorbell_register()) & ~uintptr_t{0xfff});
    page[0x80] = 1;
    return hcasim_end_input() == EPROTO;
  };
  std::vector<uint32_t> caught;
  for (uint32_t seed = 0; seed < 640; ++seed) {
    if (is_caught(seed)) caught.push_back(seed);
  }
  EXPECT_THAT(caught, testing::SizeIs(testing::AllOf(testing::Gt(2), testing::Lt(30))));
  for (const uint32_t seed : caught) EXPECT_TRUE(is_caught(seed));
  expect_report(Broke("doorbell-value", "no register"));
}

TEST_P(Inputs, AProgramThatSpinsOrSleepsOnItsCqIsServed) {
  must(hcasim_mark());
  begin_calm_input();
  for (int round = 0; round < 20; ++round) {
    sender_.post(Request::nop());
    while (!sender_.poll_send()) {
      if (round % 2 == 1) std::this_thread::sleep_for(std::chrono::microseconds(100));
    }
  }
  EXPECT_EQ(hcasim_end_input(), 0);
}

TEST_P(Inputs, AWaitThatCannotEndIsReported) {
  must(hcasim_mark());
  begin_calm_input();
  sender_.post(Request::nop().unsignaled());
  while (hcasim_report_count() == 0) {
    if (!is_mlx5()) std::this_thread::sleep_for(std::chrono::milliseconds(20));
  }
  EXPECT_EQ(hcasim_end_input(), EPROTO);
  expect_report(Broke("wait-endless", std::string(GetParam().device)));
}

TEST_P(Inputs, SoIsOneThatStepsAndOverlooksItsCqe) {
  must(hcasim_mark());
  begin_calm_input();
  sender_.post(Request::nop());
  while (hcasim_report_count() == 0) {
    for (int i = 0; i < 1000; ++i) hcasim_step();
  }
  expect_report(Broke("wait-endless", "has had 1 entries, and its consumer index is 0"));
}

TEST_P(Inputs, ButNotAWaitForASlowSymbolizer) {
  FILE* const tool = popen("sleep 2; echo", "r");
  must(hcasim_mark());
  begin_calm_input();
  char answer = 0;
  EXPECT_EQ(read(fileno(tool), &answer, 1), 1);
  EXPECT_EQ(hcasim_end_input(), 0);
  EXPECT_EQ(pclose(tool), 0);
}

TEST_P(Inputs, ACqSkipsToTheWrapOfItsIndex) {
  mlx5dv_cq of_mlx5{};
  mlx4dv_cq of_mlx4{};
  mlx5dv_obj mlx5{.cq = {sender_.send_cq(), &of_mlx5}};
  mlx4dv_obj mlx4{.cq = {sender_.send_cq(), &of_mlx4}};
  check(is_mlx5() ? mlx5dv_init_obj(&mlx5, MLX5DV_OBJ_CQ) : mlx4dv_init_obj(&mlx4, MLX4DV_OBJ_CQ),
        "");
  const uint32_t cqn = is_mlx5() ? of_mlx5.cqn : of_mlx4.cqn;
  constexpr uint32_t kSkipped = (1 << 24) - 16;
  EXPECT_EQ(hcasim_skip_completions(sender_.context().get(), cqn, 8), EINVAL);
  must(hcasim_skip_completions(sender_.context().get(), cqn, kSkipped));
  const_cast<CompletionRing&>(queues_.send_cq_ring()).consumed += kSkipped;

  for (int i = 0; i < 40; ++i) {
    sender_.post(Request::nop());
    must(hcasim_run_until_idle());
    ASSERT_TRUE(sender_.poll_send());
  }
  // The device's count has wrapped with the program's, or it would have missed this.
  for (int i = 0; i < 9; ++i) sender_.post(Request::nop());
  must(hcasim_run_until_idle());
  expect_report(Broke("cq-overrun", "entry 32 has no room"));
}

using NoDevice = gtest::ManualTest;

TEST_F(NoDevice, CannotBeMarked) {
  switch_to_fuzzing(0);
  EXPECT_EQ(hcasim_mark(), ENODEV);
}

class RawInputs : public gtest::ManualTest, public testing::WithParamInterface<Target> {};
HCASIM_TEST_ON(RawInputs, {kEthernetX6}, {kEthernetX3});

TEST_P(RawInputs, Replay) {
  switch_to_fuzzing(kAllTroubles);
  Station sender(GetParam().device == kEthernetX6 ? kEthernetX3 : kEthernetX6);
  Station receiver(GetParam().device, {.receive_size = 256});
  receiver.steer(Flow().to(kNobody));
  for (Station* const each : {&sender, &receiver}) must(hcasim_keep(each, sizeof *each));
  must(hcasim_mark());

  expect_replays([&](std::minstd_rand& chance) {
    Transcript transcript;
    for (int turn = 0; turn < 20; ++turn) {
      const Bytes frame = frame_of({.length = chance() % 100 + 20});
      transcript.push_back(sender.send(frame));
      const std::optional<Arrival> arrival = receiver.receive();
      if (!arrival) continue;
      add_completion(transcript, arrival->completion);
      if (arrival->completion.status != IBV_WC_SUCCESS) break;
      EXPECT_EQ(arrival->frame, frame);
    }
    return transcript;
  });
}

class PacedInputs : public gtest::ManualTest {};

TEST_F(PacedInputs, EachCanSetTheSameRateAnew) {
  switch_to_fuzzing(0);
  Station sender(kEthernetX6);
  must(hcasim_keep(&sender, sizeof sender));
  must(hcasim_mark());
  for (int input = 0; input < 2; ++input) {
    begin_calm_input();
    const uint64_t start = hcasim_now();
    ibv_qp_rate_limit_attr limit{.rate_limit = 8000};
    ASSERT_EQ(ibv_modify_qp_rate_limit(sender.qp(), &limit), 0);
    for (int i = 0; i < 2; ++i) sender.send(frame_of({.length = 958}));
    EXPECT_GE(hcasim_now() - start, 1'000'000);
  }
}

}  // namespace
}  // namespace hcasim::test
