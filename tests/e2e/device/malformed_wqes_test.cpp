// Whatever bytes are in a ring, the result is an error CQE or a defined operation.

#include <algorithm>
#include <functional>
#include <map>
#include <random>

#include <infiniband/mlx5dv.h>

#include "tests/support/fixture.hpp"
#include "tests/support/wqe_parts.hpp"

namespace hcasim::test {
namespace {

class SpoiltQueues : public PairTest {
 protected:
  /// A plain mlx5 doorbell would repeat what is wrong with the WQE.
  void ring() { queues_.ring(is_mlx5() ? Doorbell::MadeUp : Doorbell::Plain); }

  Request good_write() const { return Request::write(local_.sge(0, 100), remote_.remote()); }

  /// Spoils the second WQE of three.
  void expect_refused(const Request& request, const std::function<void(Bytes&)>& spoil) {
    local_.fill(1);
    queues_.write(Request::nop().with_id(1));
    Bytes wqe = queues_.encode(request);
    spoil(wqe);
    queues_.write(wqe, request.with_id(2));
    queues_.write(good_write().with_id(3));
    ring();

    uint64_t id = 0;
    for (const ibv_wc_status status : {IBV_WC_SUCCESS, IBV_WC_LOC_QP_OP_ERR, IBV_WC_WR_FLUSH_ERR}) {
      const Completion completion = requester_.next_send();
      EXPECT_TRUE(has_status(completion, status));
      EXPECT_EQ(completion.wr_id, ++id);
    }
    EXPECT_EQ(requester_.state(), IBV_QPS_ERR);
    EXPECT_TRUE(remote_.is_zero());
  }

  DirectQueues& queues_ = requester_.direct();
};

class MalformedWqes : public SpoiltQueues {};
HCASIM_TEST_BY_HAND(MalformedWqes);

TEST_P(MalformedWqes, AnUnknownOpcode) {
  expect_refused(good_write(), [](Bytes& wqe) { wqe[kWqeOpcodeByte] = 0x07; });
}

TEST_P(MalformedWqes, ASizeOfZero) {
  expect_refused(good_write(), [](Bytes& wqe) { wqe[kWqeSizeByte] = 0; });
}

TEST_P(MalformedWqes, ASizeThatLeavesOutTheRemoteAddress) {
  expect_refused(good_write(), [](Bytes& wqe) { wqe[kWqeSizeByte] = 1; });
}

TEST_P(MalformedWqes, ASizeThatLeavesOutTheAtomicOperands) {
  expect_refused(Request::fetch_add(local_.sge(0, 8), remote_.remote(), 1),
                 [](Bytes& wqe) { wqe[kWqeSizeByte] = 2; });
}

TEST_P(MalformedWqes, ASizeThatForgetsTheInlineHeader) {
  expect_refused(Request::write(local_.sge(0, 16), remote_.remote()).inlined(),
                 [](Bytes& wqe) { --wqe[kWqeSizeByte]; });
}

class MalformedMlx5Wqes : public SpoiltQueues {};
HCASIM_TEST_ON(MalformedMlx5Wqes, {kConnectX6, Path::ByHand});

TEST_P(MalformedMlx5Wqes, TheIndexOfTheWqeBefore) {
  expect_refused(good_write(), [](Bytes& wqe) { --wqe[kWqeOpcodeByte - 1]; });
}

TEST_P(MalformedMlx5Wqes, TheNumberOfAnotherQp) {
  expect_refused(good_write(), [](Bytes& wqe) { wqe[kWqeSizeByte - 1] ^= 1; });
}

TEST_P(MalformedMlx5Wqes, ARecordFarAheadOfTheRingFailsOnlyItsQp) {
  queues_.write(good_write());
  const Bytes first = queues_.encode(Request::nop());
  mlx5dv_qp qp{};
  mlx5dv_obj object{.qp = {requester_.qp(), &qp}};
  ASSERT_EQ(mlx5dv_init_obj(&object, MLX5DV_OBJ_QP), 0);
  publish(&qp.dbrec[MLX5_SND_DBR], 0x7000);
  write_register(qp.bf.reg, std::span(first).first(8));

  EXPECT_TRUE(eventually([&] { return requester_.state() == IBV_QPS_ERR; }, kDeadline));
  EXPECT_TRUE(stays_quiet(responder_));
}

class RandomBytes : public SpoiltQueues {
 protected:
  static constexpr uint32_t kSeeds = 400;
  static constexpr size_t kMessage = 300;

  /// Runs `trial` for each seed on a freshly connected pair. Keys are too sparse to be hit by
  /// chance, so a region that no WQE was built from must stay as it is.
  void for_each_seed(const std::function<void()>& trial) {
    const Buffer bystander(responder_.context().pd(), 4096);
    for (uint32_t seed = 0; seed < kSeeds && !HasFailure(); ++seed) {
      SCOPED_TRACE(testing::Message() << "seed " << seed);
      random_.seed(seed);
      requester_.move_to(IBV_QPS_RESET);
      responder_.move_to(IBV_QPS_RESET);
      connect(
          requester_, responder_,
          {.send_psn = seed << 12, .receive_psn = seed << 12, .retry_count = 0, .rnr_retry = 0});
      trial();
      EXPECT_TRUE(local_.canaries_intact() && remote_.canaries_intact());
      EXPECT_TRUE(bystander.is_zero() && bystander.canaries_intact());
    }
  }

  void randomise(std::span<uint8_t> bytes) {
    for (uint8_t& byte : bytes) byte = random_();
  }

  void flip_bits(std::span<uint8_t> bytes) {
    for (size_t left = random_() % 3 + 1; left > 0; --left) {
      const size_t bit = random_() % (bytes.size() * 8);
      bytes[bit / 8] ^= 1 << bit % 8;
    }
  }

  /// Its ranges end where their regions do, so that a small change leads outside.
  Request valid_request() {
    const ibv_sge last = local_.sge(local_.size() - kMessage, kMessage);
    const Remote target = remote_.remote(remote_.size() - kMessage);
    const std::array requests{
        Request::write(last, target), Request::read(last, target),
        Request::write(local_.sge(0, 90), target + (kMessage - 90)).inlined(),
        Request::send({last, local_.sge(0, 10)}),
        Request::fetch_add(local_.sge(local_.size() - 8, 8), target + (kMessage - 8), 1)};
    return requests[random_() % requests.size()];
  }

  /// Makes a WQE take as many slots as it claims, so that the next is found.
  void fit_to_claimed_size(Bytes& wqe) {
    const size_t built = wqe.size();
    wqe.resize(std::max(wqe[kWqeSizeByte] & 0x3f, 1) * kSegmentSize);
    if (wqe.size() > built) randomise(std::span(wqe).subspan(built));
  }

  /// Writes the WQE and a NOP behind it. Returns the status of the first that did not succeed.
  ibv_wc_status run_to_the_end(const Bytes& wqe) {
    constexpr uint64_t kLast = 1;
    queues_.write(wqe);
    queues_.write(Request::nop().with_id(kLast));
    ring();
    Completion completion = requester_.next_send();
    const ibv_wc_status status = completion.status;
    if (completion.wr_id != kLast) completion = requester_.next_send();
    EXPECT_EQ(completion.wr_id, kLast);
    EXPECT_TRUE(has_status(completion, status == IBV_WC_SUCCESS ? status : IBV_WC_WR_FLUSH_ERR));
    EXPECT_NE(status, IBV_WC_GENERAL_ERR);
    return status;
  }

  std::mt19937 random_;
};
HCASIM_TEST_BY_HAND(RandomBytes);

TEST_P(RandomBytes, AsAWholeWqe) {
  local_.fill(1);
  for_each_seed([&] {
    Bytes wqe(queues_.send_ring().stride);
    randomise(wqe);
    fit_to_claimed_size(wqe);
    run_to_the_end(wqe);
  });
  EXPECT_TRUE(local_.holds(1));
  EXPECT_TRUE(remote_.is_zero());
}

TEST_P(RandomBytes, AsAFewFlippedBitsInAValidWqe) {
  std::map<ibv_wc_status, int> outcomes;
  local_.fill(1);
  for_each_seed([&] {
    responder_.post_receive(remote_.sge(remote_.size() - 2 * kMessage, 2 * kMessage));
    Bytes wqe = queues_.encode(valid_request());
    flip_bits(wqe);
    fit_to_claimed_size(wqe);
    ++outcomes[run_to_the_end(wqe)];
    responder_.move_to(IBV_QPS_ERR);
    responder_.next_receive();
  });
  for (const ibv_wc_status reached :
       {IBV_WC_SUCCESS, IBV_WC_LOC_QP_OP_ERR, IBV_WC_LOC_PROT_ERR, IBV_WC_REM_ACCESS_ERR}) {
    EXPECT_GT(outcomes[reached], 0) << ibv_wc_status_str(reached);
  }
}

TEST_P(RandomBytes, InAReceive) {
  int successes = 0;
  local_.fill(1);
  const Ring& receives = responder_.direct().receive_ring();
  for_each_seed([&] {
    responder_.post_receive({remote_.sge(0, 100), remote_.sge(remote_.size() - 200, 200)});
    const std::span<uint8_t> wqe(receives.at(0), receives.stride);
    if (random_() % 4 == 0) {
      randomise(wqe);
    } else {
      flip_bits(wqe);
    }
    const Completion sent = requester_.run(Request::send(local_.sge(0, kMessage)));
    const Completion received = responder_.next_receive();
    if (received.status == IBV_WC_SUCCESS) {
      ++successes;
      EXPECT_TRUE(succeeded(sent));
    } else if (received.status == IBV_WC_LOC_LEN_ERR) {
      EXPECT_TRUE(has_status(sent, IBV_WC_REM_INV_REQ_ERR));
    } else {
      EXPECT_TRUE(has_status(sent, IBV_WC_REM_OP_ERR));
    }
  });
  EXPECT_GT(successes, 0);
  EXPECT_LT(successes, kSeeds);
}

}  // namespace
}  // namespace hcasim::test
