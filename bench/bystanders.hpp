#pragma once

#include <sys/resource.h>

#include <list>
#include <vector>

#include "bench/measures.hpp"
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

  /// Each sends to itself. It has no receive, and retries for ever after the shortest RNR delay.
  void send_in_vain() const {
    for (const auto& qp : qps_) {
      ibv_send_wr request{.opcode = IBV_WR_SEND};
      ibv_send_wr* refused = nullptr;
      test::check(ibv_post_send(qp.get(), &request, &refused), "ibv_post_send");
    }
  }

  bool has_completion() const {
    ibv_wc completion{};
    return ibv_poll_cq(cq_.get(), 1, &completion) != 0;
  }

 private:
  test::Owned<ibv_cq> cq_;
  std::vector<test::Owned<ibv_qp>> qps_;
};

/// The objects of a Crowd. Its QPs are in the context of `pd`.
class Bystanders {
 public:
  Bystanders(ibv_pd* pd, const Crowd& crowd) : qps_(pd, crowd.idle_qps + crowd.waiting_qps) {
    if (crowd.waiting_qps > 0) qps_.send_in_vain();
    if (rlimit files{}; crowd.contexts > 0 && getrlimit(RLIMIT_NOFILE, &files) == 0) {
      files.rlim_cur = files.rlim_max;
      setrlimit(RLIMIT_NOFILE, &files);
    }
    while (contexts_.size() < crowd.contexts) {
      contexts_.emplace_back(ibv_get_device_name(pd->context->device));
    }
  }

  /// A QP that has given up would no longer be in the way.
  bool are_unchanged() const { return !qps_.has_completion(); }

 private:
  struct IdleContext {
    explicit IdleContext(std::string_view device) : context(device) {}

    test::Context context;
    IdleQps qp{context.pd(), 1};
  };

  IdleQps qps_;
  std::list<IdleContext> contexts_;
};

}  // namespace hcasim::bench
