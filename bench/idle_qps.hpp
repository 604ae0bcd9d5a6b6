#pragma once

#include <vector>

#include "tests/support/endpoint.hpp"

namespace hcasim::bench {

/// RC QPs with the smallest rings, each connected to itself, on one CQ.
class IdleQps {
 public:
  IdleQps(ibv_pd* pd, size_t count)
      : cq_(test::own(ibv_create_cq(pd->context, 1, nullptr, nullptr, 0))) {
    ibv_port_attr port{};
    test::check(ibv_query_port(pd->context, 1, &port), "ibv_query_port");
    qps_.reserve(count);
    while (qps_.size() < count) {
      ibv_qp_init_attr wanted{.send_cq = cq_.get(),
                              .recv_cq = cq_.get(),
                              .cap = {1, 1, 1, 1, 0},
                              .qp_type = IBV_QPT_RC};
      ibv_qp* const qp = qps_.emplace_back(test::own(ibv_create_qp(pd, &wanted))).get();
      for (const ibv_qp_state state : {IBV_QPS_INIT, IBV_QPS_RTR, IBV_QPS_RTS}) {
        test::Transition step = test::transition_to(state, IBV_QPT_RC, {port.lid, qp->qp_num});
        test::check(ibv_modify_qp(qp, &step.attributes, step.mask), "ibv_modify_qp");
      }
    }
  }

 private:
  test::Owned<ibv_cq> cq_;
  std::vector<test::Owned<ibv_qp>> qps_;
};

}  // namespace hcasim::bench
