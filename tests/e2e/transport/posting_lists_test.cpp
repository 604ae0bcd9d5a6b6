// A list that ibv_post_send refuses in the middle is not undone: the requests before `bad_wr` run.
// A batch of ibv_wr_* calls is all or nothing.

#include <algorithm>
#include <array>
#include <span>

#include "tests/e2e/transport/helpers.hpp"

namespace hcasim::test {
namespace {

constexpr size_t kListLength = 128;
constexpr size_t kMiddle = kListLength / 2;
constexpr size_t kPiece = 16;

/// WRITEs of one piece each, of which only the last is signaled.
std::vector<Request> list_of_writes(const Pair& pair) {
  std::vector<Request> list;
  list.reserve(kListLength);
  for (size_t index = 0; index < kListLength; ++index) {
    list.push_back(write_at(pair, index * kPiece, kPiece).with_id(index).unsignaled());
  }
  list.back().flags = IBV_SEND_SIGNALED;
  return list;
}

void add_too_many_entries(Request& request, const Endpoint& poster) {
  request.list.resize(poster.capabilities().max_send_sge + 1, request.list.front());
}

/// The first `count` pieces arrive, and no other.
testing::AssertionResult lands_only(const Pair& pair, size_t count) {
  const Buffer& target = pair.responder.buffer;
  if (!eventually([&] { return target.holds(1, 0, count * kPiece); })) {
    return testing::AssertionFailure() << "an accepted request did not run";
  }
  let_device_run(ibv_get_device_name(pair.requester.context().get()->device));
  return testing::AssertionResult(target.is_zero(count * kPiece)) << "a refused request ran";
}

class PostingLists : public DeviceTest {
 protected:
  explicit PostingLists(uint32_t depth = kListLength, uint64_t send_ops = 0)
      : pair_(device(), {.send_depth = depth, .receive_depth = depth, .send_ops = send_ops}) {
    requester_.buffer.fill(1);
  }

  ListResult post(size_t from = 0) {
    return post_list(requester_.qp(), std::span(list_).subspan(from));
  }

  void expect_cut_at(size_t index, int error) {
    const ListResult result = post();
    EXPECT_EQ(result.error, error);
    EXPECT_EQ(result.accepted, index);
    EXPECT_TRUE(lands_only(pair_, index));
    EXPECT_TRUE(stays_quiet(requester_));
    EXPECT_EQ(requester_.state(), IBV_QPS_RTS);
  }

  void expect_mended_rest_to_complete(size_t from) {
    list_ = list_of_writes(pair_);
    ASSERT_EQ(post(from).error, 0);
    const Completion completion = requester_.next_send();
    EXPECT_TRUE(succeeded(completion));
    EXPECT_EQ(completion.wr_id, kListLength - 1);
    EXPECT_TRUE(lands_only(pair_, kListLength));
  }

  Pair pair_;
  Endpoint& requester_ = pair_.requester;
  std::vector<Request> list_ = list_of_writes(pair_);
};
HCASIM_TEST_THROUGH_VERBS(PostingLists);

TEST_P(PostingLists, WholeListRunsAndCompletesOnce) {
  expect_mended_rest_to_complete(0);
  EXPECT_TRUE(stays_quiet(requester_));
}

TEST_P(PostingLists, TooManyEntriesCutTheList) {
  add_too_many_entries(list_[kMiddle], requester_);
  expect_cut_at(kMiddle, ENOMEM);
  expect_mended_rest_to_complete(kMiddle);
}

TEST_P(PostingLists, TooMuchInlineDataCutsTheList) {
  list_[kMiddle] = write_at(pair_, kMiddle * kPiece, 2048).with_id(kMiddle).unsignaled().inlined();
  expect_cut_at(kMiddle, ENOMEM);
  expect_mended_rest_to_complete(kMiddle);
}

TEST_P(PostingLists, BadOpcodeCutsTheList) {
  // Beyond the opcode tables of both providers.
  list_[kMiddle].opcode = static_cast<ibv_wr_opcode>(15);
  expect_cut_at(kMiddle, EINVAL);
  expect_mended_rest_to_complete(kMiddle);
}

TEST_P(PostingLists, RefusalOfTheFirstRequestPostsNothing) {
  add_too_many_entries(list_[0], requester_);
  expect_cut_at(0, ENOMEM);
  expect_mended_rest_to_complete(0);
}

TEST_P(PostingLists, ErrorStateFlushesNoneOfTheRequestsThatRan) {
  add_too_many_entries(list_[kMiddle], requester_);
  expect_cut_at(kMiddle, ENOMEM);
  requester_.move_to(IBV_QPS_ERR);
  EXPECT_TRUE(stays_quiet(requester_));
}

TEST_P(PostingLists, ReceivesBeforeTheCutArePosted) {
  Endpoint& responder = pair_.responder;
  std::vector entries(responder.capabilities().max_recv_sge + 1, responder.buffer.sge());
  std::array<ibv_recv_wr, kListLength> list{};
  for (size_t index = 0; index < kListLength; ++index) {
    list[index] = {.wr_id = index,
                   .next = index + 1 < kListLength ? &list[index + 1] : nullptr,
                   .sg_list = entries.data(),
                   .num_sge = index == kMiddle ? static_cast<int>(entries.size()) : 1};
  }
  ibv_recv_wr* refused = nullptr;
  EXPECT_EQ(ibv_post_recv(responder.qp(), list.data(), &refused), is_mlx5() ? EINVAL : ENOMEM);
  EXPECT_EQ(refused, &list[kMiddle]);

  for (size_t index = 0; index < kMiddle; ++index) {
    ASSERT_TRUE(succeeded(requester_.run(Request::send({}))));
    EXPECT_EQ(responder.next_receive().wr_id, index);
  }
  requester_.post(Request::send({}));
  EXPECT_TRUE(stays_quiet(responder));
}

class ShortQueue : public PostingLists {
 protected:
  ShortQueue() : PostingLists(48) {}

  const size_t depth_ = requester_.capabilities().max_send_wr;
};
HCASIM_TEST_THROUGH_VERBS(ShortQueue);

TEST_P(ShortQueue, CutsTheListAndStaysFullForWantOfACompletion) {
  ASSERT_LT(depth_, kListLength);
  expect_cut_at(depth_, ENOMEM);

  const ListResult again = post(depth_);
  EXPECT_EQ(again.error, ENOMEM);
  EXPECT_EQ(again.accepted, 0U);
}

TEST_P(ShortQueue, TakesTheRestAsCompletionsArePolled) {
  for (Request& request : list_) request.flags = IBV_SEND_SIGNALED;
  for (size_t done = 0; done < kListLength;) {
    const size_t accepted = post(done).accepted;
    ASSERT_EQ(accepted, std::min(depth_, kListLength - done));
    for (const size_t end = done + accepted; done < end; ++done) {
      ASSERT_EQ(requester_.next_send().wr_id, done);
    }
  }
  EXPECT_TRUE(lands_only(pair_, kListLength));
}

class Batches : public PostingLists {
 protected:
  Batches()
      : PostingLists(kListLength, IBV_QP_EX_WITH_RDMA_WRITE | IBV_QP_EX_WITH_RDMA_READ |
                                      IBV_QP_EX_WITH_SEND_WITH_IMM |
                                      IBV_QP_EX_WITH_ATOMIC_CMP_AND_SWP |
                                      IBV_QP_EX_WITH_ATOMIC_FETCH_AND_ADD) {}

  /// The WQEs of a dropped batch stay in the ring, and must not run with the next doorbell.
  void expect_nothing_left_over() {
    EXPECT_TRUE(lands_only(pair_, 0));
    ASSERT_EQ(post_batch(requester_.qp(), {write_at(pair_, 0, kPiece)}), 0);
    EXPECT_TRUE(succeeded(requester_.next_send()));
    EXPECT_TRUE(lands_only(pair_, 1));
  }
};
HCASIM_TEST_ON(Batches, {kConnectX6});

TEST_P(Batches, RunEveryOperationInOrder) {
  Endpoint& responder = pair_.responder;
  const Buffer& local = requester_.buffer;
  const Remote counter = responder.buffer.remote(8192);
  responder.post_receive(responder.buffer.sge(4096, 4096));
  const std::vector batch{
      write_at(pair_, 0, 3000),
      Request::read(local.sge(4096, 3000), responder.buffer.remote()),
      Request::fetch_add(local.sge(8192, 8), counter, 5),
      Request::compare_swap(local.sge(8200, 8), counter, 5, 9),
      Request::send(local.sge(4096, 3000)).with_immediate(7).fenced(),
  };
  ASSERT_EQ(post_batch(requester_.qp(), batch), 0);

  for (const ibv_wc_opcode opcode :
       {IBV_WC_RDMA_WRITE, IBV_WC_RDMA_READ, IBV_WC_FETCH_ADD, IBV_WC_COMP_SWAP, IBV_WC_SEND}) {
    const Completion completion = requester_.next_send();
    ASSERT_TRUE(succeeded(completion));
    EXPECT_EQ(completion.opcode, opcode);
  }
  EXPECT_EQ(responder.next_receive().immediate(), 7U);
  EXPECT_TRUE(responder.buffer.holds(1, 4096, 3000));
  EXPECT_EQ(local.word(8200), 5U);
  EXPECT_EQ(responder.buffer.word(8192), 9U);
}

TEST_P(Batches, WithARefusedRequestAreDroppedWhole) {
  add_too_many_entries(list_[kMiddle], requester_);
  EXPECT_EQ(post_batch(requester_.qp(), list_), ENOMEM);
  expect_nothing_left_over();
}

TEST_P(Batches, LongerThanTheQueueAreDroppedWhole) {
  list_.resize(requester_.capabilities().max_send_wr + 1, list_.back());
  EXPECT_EQ(post_batch(requester_.qp(), list_), ENOMEM);
  expect_nothing_left_over();
}

TEST_P(Batches, CanBeAborted) {
  ibv_qp_ex* qp = ibv_qp_to_qp_ex(requester_.qp());
  ibv_wr_start(qp);
  for (const Request& request : list_) build(qp, request);
  ibv_wr_abort(qp);
  expect_nothing_left_over();
}

}  // namespace
}  // namespace hcasim::test
