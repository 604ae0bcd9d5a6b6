// Shared receive queues, their limit, and what becomes of them when a QP fails.

#include <algorithm>

#include <infiniband/mlx4dv.h>
#include <infiniband/mlx5dv.h>

#include "tests/e2e/transport/helpers.hpp"
#include "tests/support/wqe_parts.hpp"

namespace hcasim::test {
namespace {

constexpr uint32_t kDepth = 15;
constexpr size_t kSlot = 4096;

/// A client, and the server's QP for it.
struct Connection {
  Connection(std::string_view device, const std::shared_ptr<Context>& context, ibv_srq* srq)
      : client(device), server(context, {.srq = srq}) {
    connect(client, server);
  }

  Completion send(uint32_t seed, size_t length = kMessage) {
    client.buffer.fill(seed, 0, length);
    return client.run(Request::send(client.buffer.sge(0, length)));
  }

  Endpoint client;
  Endpoint server;
};

class Srq : public DeviceTest {
 protected:
  void post(uint64_t slot) { post_to_srq(srq_.get(), pool_.sge(slot * kSlot, kSlot), slot); }
  void post_slots(uint64_t count) {
    for (uint64_t slot = 0; slot < count; ++slot) post(slot);
  }
  void consume(int count) {
    while (count-- > 0) {
      ASSERT_TRUE(succeeded(first_.send(1)));
      ASSERT_TRUE(succeeded(first_.server.next_receive()));
    }
  }

  int set_limit(uint32_t limit) {
    ibv_srq_attr attributes{.srq_limit = limit};
    return ibv_modify_srq(srq_.get(), &attributes, IBV_SRQ_LIMIT);
  }
  ibv_srq_attr query() const {
    ibv_srq_attr attributes{};
    check(ibv_query_srq(srq_.get(), &attributes), "ibv_query_srq");
    return attributes;
  }

  std::shared_ptr<Context> context_ = open_context(device());
  Buffer pool_{context_->pd(), kDepth* kSlot};
  Owned<ibv_srq> srq_ = create_srq(context_->pd(), kDepth, 3);
  Connection first_{device(), context_, srq_.get()};
  Connection second_{device(), context_, srq_.get()};
};
HCASIM_TEST_THROUGH_VERBS(Srq);

TEST_P(Srq, ServesItsQpsInTheOrderOfArrival) {
  post_slots(6);
  for (uint32_t slot = 0; slot < 6; ++slot) {
    Connection& connection = slot % 2 ? second_ : first_;
    const size_t length = size_t{4} << (2 * slot);
    ASSERT_TRUE(succeeded(connection.send(slot, length)));

    const Completion received = connection.server.next_receive();
    ASSERT_TRUE(succeeded(received));
    EXPECT_EQ(received.wr_id, slot);
    EXPECT_EQ(received.qp_num, connection.server.qp()->qp_num);
    EXPECT_EQ(received.byte_len, length);
    EXPECT_TRUE(pool_.holds(slot, slot * kSlot, length));
  }
}

TEST_P(Srq, ScattersOverSeveralEntries) {
  post_to_srq(srq_.get(), {pool_.sge(0, 10), pool_.sge(10, 1500), pool_.sge(1510, 4000)});
  ASSERT_TRUE(succeeded(first_.send(1, 3000)));
  ASSERT_TRUE(succeeded(first_.server.next_receive()));
  EXPECT_TRUE(pool_.holds(1, 0, 3000) && pool_.is_zero(3000));
}

TEST_P(Srq, FollowsAFreeListThatCompletionsHaveShuffled) {
  post_slots(kDepth);
  for (uint32_t seed = 0; seed < 200; seed += 2) {
    ASSERT_TRUE(succeeded(first_.send(seed)));
    ASSERT_TRUE(succeeded(second_.send(seed + 1)));
    // The library puts an entry back on the list when its completion is polled.
    const uint64_t later = second_.server.next_receive().wr_id;
    const uint64_t earlier = first_.server.next_receive().wr_id;
    ASSERT_TRUE(pool_.holds(seed, earlier * kSlot, kMessage));
    ASSERT_TRUE(pool_.holds(seed + 1, later * kSlot, kMessage));
    post(later);
    post(earlier);
  }
}

TEST_P(Srq, CountsPastSixteenBits) {
  const std::vector burst(kDepth - 1, Request::send({}).unsignaled());
  for (uint32_t posted = 0; posted <= 0x1'0000; posted += kDepth) {
    post_slots(kDepth);
    ASSERT_EQ(post_list(first_.client.qp(), burst).error, 0);
    ASSERT_TRUE(succeeded(first_.client.run(Request::send({}))));
    for (uint64_t slot = 0; slot < kDepth; ++slot) {
      ASSERT_EQ(first_.server.next_receive().wr_id, slot);
    }
  }
  first_.client.post(Request::send({}));
  EXPECT_TRUE(stays_quiet(first_.server));
}

TEST_P(Srq, TakesHandBuiltEntriesInTheOrderOfTheirLinks) {
  mlx5dv_srq mlx5{};
  mlx4dv_srq mlx4{};
  mlx5dv_obj mlx5_object{.srq = {srq_.get(), &mlx5}};
  mlx4dv_obj mlx4_object{.srq = {srq_.get(), &mlx4}};
  ASSERT_EQ(is_mlx5() ? mlx5dv_init_obj(&mlx5_object, MLX5DV_OBJ_SRQ)
                      : mlx4dv_init_obj(&mlx4_object, MLX4DV_OBJ_SRQ),
            0);
  auto* const entries = static_cast<uint8_t*>(is_mlx5() ? mlx5.buf : mlx4.buf.buf);
  const size_t stride = is_mlx5() ? mlx5.stride : size_t{1} << mlx4.wqe_shift;

  // Both families lay an entry out alike: the link, then a scatter list.
  const std::vector<uint16_t> order{0, 9, 4, 7};
  for (size_t step = 0; step + 1 < order.size(); ++step) {
    Bytes entry;
    append_be32(entry, order[step + 1]);
    pad(entry, sizeof(mlx5_wqe_srq_next_seg));
    append_pointers(entry, {pool_.sge(step * kSlot, kSlot), {.lkey = MLX5_INVALID_LKEY}});
    std::copy(entry.begin(), entry.end(), entries + order[step] * stride);
  }
  publish(is_mlx5() ? mlx5.dbrec : mlx4.db, 3);

  for (uint32_t step = 0; step < 3; ++step) {
    ASSERT_TRUE(succeeded(first_.send(step)));
    EXPECT_TRUE(pool_.holds(step, step * kSlot, kMessage));
  }
  first_.client.post(Request::send({}));
  EXPECT_TRUE(stays_quiet(first_.client));
}

TEST_P(Srq, MakesTheSenderWaitWhileItIsEmpty) {
  first_.client.post(Request::send({}));
  EXPECT_TRUE(stays_quiet(first_.client));
  post(0);
  EXPECT_TRUE(succeeded(first_.client.next_send()));
  EXPECT_TRUE(succeeded(first_.server.next_receive()));
}

TEST_P(Srq, ServesUdQps) {
  Endpoint receiver(context_, {.type = IBV_QPT_UD, .srq = srq_.get()});
  Endpoint sender(device(), {.type = IBV_QPT_UD});
  connect(sender, receiver);
  sender.buffer.fill(1);
  post(0);

  const Owned<ibv_ah> path = sender.path_to(receiver.address());
  ASSERT_TRUE(succeeded(sender.run(
      Request::send(sender.buffer.sge(0, kMessage)).to(path.get(), receiver.qp()->qp_num, kQkey))));
  EXPECT_EQ(receiver.next_receive().byte_len, kGrhRoom + kMessage);
  EXPECT_TRUE(pool_.holds(1, kGrhRoom, kMessage));
}

TEST_P(Srq, ChecksKeysAgainstItsOwnPd) {
  const Owned<ibv_pd> pd = own(ibv_alloc_pd(context_->get()));
  Endpoint server(context_, {.pd = pd.get(), .srq = srq_.get()});
  Endpoint client(device());
  connect(client, server);
  const Request send = Request::send(client.buffer.sge(0, kMessage));

  post(0);
  EXPECT_TRUE(succeeded(client.run(send)));
  EXPECT_TRUE(succeeded(server.next_receive()));

  post_to_srq(srq_.get(), server.buffer.sge());
  EXPECT_TRUE(has_status(client.run(send), IBV_WC_REM_OP_ERR));
  EXPECT_TRUE(has_status(server.next_receive(), IBV_WC_LOC_PROT_ERR));
}

TEST_P(Srq, BadEntryFailsOnlyTheQpThatTookIt) {
  post_to_srq(srq_.get(), with_bad_key(pool_.sge()), 7);
  post(1);

  EXPECT_TRUE(has_status(first_.send(1), IBV_WC_REM_OP_ERR));
  const Completion failed = first_.server.next_receive();
  EXPECT_TRUE(has_status(failed, IBV_WC_LOC_PROT_ERR));
  EXPECT_EQ(failed.wr_id, 7U);
  if (is_mlx5()) {
    EXPECT_EQ(failed.vendor_err, 0x32U);
  }
  EXPECT_EQ(pending_events(*context_),
            (Events{{IBV_EVENT_QP_LAST_WQE_REACHED, first_.server.qp()}}));

  EXPECT_TRUE(succeeded(second_.send(2)));
  EXPECT_EQ(second_.server.next_receive().wr_id, 1U);
}

TEST_P(Srq, QpInErrorFlushesNoEntryAndSaysThatItTakesNoMore) {
  post_slots(2);
  first_.server.move_to(IBV_QPS_ERR);
  EXPECT_EQ(pending_events(*context_),
            (Events{{IBV_EVENT_QP_LAST_WQE_REACHED, first_.server.qp()}}));
  EXPECT_TRUE(stays_quiet(first_.server));

  ASSERT_TRUE(succeeded(second_.send(1)));
  EXPECT_EQ(second_.server.next_receive().wr_id, 0U);
}

TEST_P(Srq, LimitFiresOnceWhenFewerEntriesAreLeft) {
  const Events limit_reached{{IBV_EVENT_SRQ_LIMIT_REACHED, srq_.get()}};
  post_slots(10);
  ASSERT_EQ(set_limit(6), 0);
  consume(4);
  EXPECT_EQ(pending_events(*context_), Events{});
  EXPECT_EQ(query().srq_limit, 6U);

  consume(1);
  EXPECT_EQ(pending_events(*context_), limit_reached);
  EXPECT_EQ(query().srq_limit, 0U);
  consume(1);
  EXPECT_EQ(pending_events(*context_), Events{});

  ASSERT_EQ(set_limit(2), 0);
  consume(4);
  EXPECT_EQ(pending_events(*context_), limit_reached);
}

TEST_P(Srq, LimitCountsEntriesPostedAfterItWasSet) {
  post_slots(4);
  ASSERT_EQ(set_limit(3), 0);
  for (int round = 0; round < 20; ++round) {
    post(0);
    consume(1);
  }
  EXPECT_EQ(pending_events(*context_), Events{});
}

TEST_P(Srq, CannotBeResizedOrGivenALimitAboveItsSize) {
  ibv_srq_attr larger{.max_wr = 1000};
  EXPECT_EQ(ibv_modify_srq(srq_.get(), &larger, IBV_SRQ_MAX_WR), EINVAL);
  EXPECT_EQ(set_limit(query().max_wr + 1), EINVAL);
}

TEST_P(Srq, OutlivesItsQps) { ASSERT_EQ(ibv_destroy_srq(srq_.get()), EBUSY); }

}  // namespace
}  // namespace hcasim::test
