#pragma once

#include <memory>
#include <optional>

#include <infiniband/mlx5dv.h>

#include "tests/support/request.hpp"

namespace hcasim::test {

inline constexpr uint64_t kDcAccessKey = 0x1122'3344'5566'7788;

/// One step, with the attributes that `mask` names.
int modify_dc(ibv_qp* qp, ibv_qp_state state, int mask, uint8_t rnr_retry = 0);
/// From RESET to RTS.
void start_initiator(ibv_qp* qp, uint8_t rnr_retry = 0);

struct DcRoute {
  ibv_qp* from = nullptr;
  uint32_t to = 0;
  uint64_t key = kDcAccessKey;
  std::optional<uint16_t> stream;
};

/// The CQs and the SRQ of DC targets and initiators, which talk within one port.
class DcQueues {
 public:
  explicit DcQueues(std::shared_ptr<Context> context);

  ibv_pd* pd() const { return owner_->pd(); }
  ibv_cq* send_cq() const { return send_cq_.get(); }
  ibv_cq* receive_cq() const { return receive_cq_.get(); }
  ibv_srq* srq() const { return srq_.get(); }

  Owned<ibv_qp> make_target() const;
  Owned<ibv_qp> make_initiator(mlx5dv_dci_streams streams = {}) const;
  /// A SEND, WRITE, READ or fetch-and-add, signaled.
  void post_along(const Request& request, DcRoute route) const;

 private:
  Owned<ibv_qp> create_dc(ibv_qp_init_attr_ex verbs, mlx5dv_qp_init_attr vendor) const;

  std::shared_ptr<Context> owner_;
  Owned<ibv_cq> send_cq_;
  Owned<ibv_cq> receive_cq_;
  Owned<ibv_srq> srq_;
  Owned<ibv_ah> path_;
};

}  // namespace hcasim::test
