#include "tests/support/dc.hpp"

#include <gtest/gtest.h>

namespace hcasim::test {

int modify_dc(ibv_qp* qp, ibv_qp_state state, int mask, uint8_t rnr_retry) {
  ibv_qp_attr attributes{.qp_state = state,
                         .path_mtu = IBV_MTU_1024,
                         .qp_access_flags = kRemoteAccess,
                         .ah_attr = {.port_num = kPort},
                         .max_rd_atomic = 16,
                         .min_rnr_timer = 1,
                         .port_num = kPort,
                         .timeout = 14,
                         .retry_cnt = 3,
                         .rnr_retry = rnr_retry};
  return ibv_modify_qp(qp, &attributes, IBV_QP_STATE | mask);
}

void start_initiator(ibv_qp* qp, uint8_t rnr_retry) {
  check(modify_dc(qp, IBV_QPS_INIT, IBV_QP_PKEY_INDEX | IBV_QP_PORT), "INIT");
  check(modify_dc(qp, IBV_QPS_RTR, IBV_QP_PATH_MTU), "RTR");
  check(modify_dc(qp, IBV_QPS_RTS,
                  IBV_QP_SQ_PSN | IBV_QP_TIMEOUT | IBV_QP_RETRY_CNT | IBV_QP_RNR_RETRY |
                      IBV_QP_MAX_QP_RD_ATOMIC,
                  rnr_retry),
        "RTS");
}

DcQueues::DcQueues(std::shared_ptr<Context> context)
    : owner_(std::move(context)),
      send_cq_(own(ibv_create_cq(owner_->get(), 64, nullptr, nullptr, 0))),
      receive_cq_(own(ibv_create_cq(owner_->get(), 64, nullptr, nullptr, 0))) {
  ibv_srq_init_attr shared{.attr = {.max_wr = 16, .max_sge = 1}};
  srq_ = own(ibv_create_srq(pd(), &shared));
  ibv_ah_attr path{.dlid = owner_->port_attributes().lid, .port_num = kPort};
  path_ = own(ibv_create_ah(pd(), &path));
}

Owned<ibv_qp> DcQueues::create_dc(ibv_qp_init_attr_ex verbs, mlx5dv_qp_init_attr vendor) const {
  verbs.qp_type = IBV_QPT_DRIVER;
  verbs.comp_mask |= IBV_QP_INIT_ATTR_PD;
  verbs.pd = pd();
  vendor.comp_mask |= MLX5DV_QP_INIT_ATTR_MASK_DC;
  return own(mlx5dv_create_qp(owner_->get(), &verbs, &vendor));
}

Owned<ibv_qp> DcQueues::make_target() const {
  Owned<ibv_qp> qp =
      create_dc({.send_cq = receive_cq_.get(), .recv_cq = receive_cq_.get(), .srq = srq_.get()},
                {.dc_init_attr = {.dc_type = MLX5DV_DCTYPE_DCT, .dct_access_key = kDcAccessKey}});
  check(modify_dc(qp.get(), IBV_QPS_INIT, IBV_QP_PKEY_INDEX | IBV_QP_PORT | IBV_QP_ACCESS_FLAGS),
        "INIT");
  EXPECT_EQ(qp->qp_num, 0);
  check(modify_dc(qp.get(), IBV_QPS_RTR, IBV_QP_PATH_MTU | IBV_QP_AV | IBV_QP_MIN_RNR_TIMER),
        "RTR");
  return qp;
}

Owned<ibv_qp> DcQueues::make_initiator(mlx5dv_dci_streams streams) const {
  Owned<ibv_qp> qp = create_dc(
      {.send_cq = send_cq_.get(),
       .recv_cq = send_cq_.get(),
       .cap = {.max_send_wr = 16, .max_send_sge = 1},
       .comp_mask = IBV_QP_INIT_ATTR_SEND_OPS_FLAGS,
       .send_ops_flags = IBV_QP_EX_WITH_SEND | IBV_QP_EX_WITH_RDMA_WRITE |
                         IBV_QP_EX_WITH_RDMA_READ | IBV_QP_EX_WITH_ATOMIC_FETCH_AND_ADD},
      {.comp_mask =
           streams.log_num_concurent != 0 ? uint64_t{MLX5DV_QP_INIT_ATTR_MASK_DCI_STREAMS} : 0,
       .dc_init_attr = {.dc_type = MLX5DV_DCTYPE_DCI, .dci_streams = streams}});
  start_initiator(qp.get());
  return qp;
}

void DcQueues::post_along(const Request& request, DcRoute route) const {
  ibv_qp_ex* const qp = ibv_qp_to_qp_ex(route.from);
  mlx5dv_qp_ex* const vendor = mlx5dv_qp_ex_from_ibv_qp_ex(qp);
  const auto [address, rkey] = request.remote;
  ibv_wr_start(qp);
  qp->wr_id = request.id;
  qp->wr_flags = IBV_SEND_SIGNALED;
  switch (request.opcode) {
    case IBV_WR_SEND: ibv_wr_send(qp); break;
    case IBV_WR_RDMA_WRITE: ibv_wr_rdma_write(qp, rkey, address); break;
    case IBV_WR_RDMA_READ: ibv_wr_rdma_read(qp, rkey, address); break;
    default: ibv_wr_atomic_fetch_add(qp, rkey, address, request.compare_or_add);
  }
  if (route.stream) {
    mlx5dv_wr_set_dc_addr_stream(vendor, path_.get(), route.to, route.key, *route.stream);
  } else {
    mlx5dv_wr_set_dc_addr(vendor, path_.get(), route.to, route.key);
  }
  ibv_wr_set_sge_list(qp, request.list.size(), request.list.data());
  check(ibv_wr_complete(qp), "ibv_wr_complete");
}

}  // namespace hcasim::test
