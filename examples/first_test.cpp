#include <hcasim/gtest.hpp>
#include <infiniband/mlx5dv.h>

using namespace hcasim::gtest;

struct Transfers : ManualTest {};

TEST_F(Transfers, AWriteLands) {
  auto& [client, server] = connect_pair();
  client.buffer[0] = 42;
  client.post_send(IBV_WR_RDMA_WRITE, 64);
  EXPECT_THAT(next_completion(client.cq), Succeeded());
  EXPECT_EQ(server.buffer[0], 42);
}

TEST_F(Transfers, ALostPeerCostsNoRealTime) {
  auto& [client, server] = connect_pair({.device = "mlx4"});
  ASSERT_EQ(hcasim_inject("drop:count=all"), 0) << hcasim_last_error();
  client.post_send(IBV_WR_RDMA_READ, 64);
  EXPECT_THAT(next_completion(client.cq), FailedWith(IBV_WC_RETRY_EXC_ERR));
}

TEST_F(Transfers, AHandBuiltWqeWithTheWrongSizeIsReported) {
  auto& [client, server] = connect_pair({.device = "mlx5"});
  mlx5dv_qp raw{};
  mlx5dv_obj objects{.qp = {client.qp, &raw}};
  ASSERT_EQ(mlx5dv_init_obj(&objects, MLX5DV_OBJ_QP), 0);

  auto* wqe = static_cast<mlx5_wqe_ctrl_seg*>(raw.sq.buf);
  mlx5dv_set_ctrl_seg(wqe, 0, MLX5_OPCODE_RDMA_WRITE, 0, client.qp->qp_num, 0, /*ds=*/1, 0, 0);
  raw.dbrec[MLX5_SND_DBR] = htobe32(1);
  std::memcpy(raw.bf.reg, wqe, 8);  // On hardware, each of these steps needs a barrier before it.

  expect_report(Broke("wqe-size", "no room for the remote address"));
  EXPECT_EQ(hcasim_run_until_idle(), 0);
}
