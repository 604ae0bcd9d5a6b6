#include <endian.h>

#include <algorithm>
#include <atomic>
#include <cstring>
#include <stdexcept>

#include <infiniband/mlx5dv.h>

#include "tests/support/direct_queues.hpp"
#include "tests/support/wqe_parts.hpp"

namespace hcasim::test {
namespace {

mlx5dv_cq expose_mlx5(ibv_cq* cq) {
  mlx5dv_cq exposed{};
  mlx5dv_obj object{.cq = {cq, &exposed}};
  if (cq) check(mlx5dv_init_obj(&object, MLX5DV_OBJ_CQ), "mlx5dv_init_obj");
  return exposed;
}

CompletionRing mlx5_ring_of(const mlx5dv_cq& cq) {
  return {{static_cast<uint8_t*>(cq.buf), cq.cqe_cnt, cq.cqe_size}, cq.dbrec};
}

void append_mlx5_vector(Bytes& wqe, const Request& request) {
  mlx5dv_ah path{};
  mlx5dv_obj object{.ah = {request.ah, &path}};
  check(mlx5dv_init_obj(&object, MLX5DV_OBJ_AH), "mlx5dv_init_obj");
  mlx5_wqe_av vector = *path.av;
  vector.key.qkey.qkey = htobe32(request.remote_qkey);
  vector.dqp_dct = htobe32(request.remote_qpn | MLX5_EXTENDED_UD_AV);
  append(wqe, &vector, sizeof vector);
}

ibv_wr_opcode mlx5_received_operation(uint8_t cqe_opcode) {
  switch (cqe_opcode) {
    case MLX5_CQE_RESP_WR_IMM: return IBV_WR_RDMA_WRITE_WITH_IMM;
    case MLX5_CQE_RESP_SEND: return IBV_WR_SEND;
    case MLX5_CQE_RESP_SEND_IMM: return IBV_WR_SEND_WITH_IMM;
    case MLX5_CQE_RESP_SEND_INV: return IBV_WR_SEND_WITH_INV;
    default: throw std::runtime_error("a CQE has an unknown opcode");
  }
}

class Mlx5Queues final : public DirectQueues {
 public:
  explicit Mlx5Queues(const QueueObjects& objects)
      : DirectQueues(objects), exposed_receive_cq_(expose_mlx5(objects.receive_cq)) {
    mlx5dv_obj object{.qp = {objects.qp, &qp_}};
    check(mlx5dv_init_obj(&object, MLX5DV_OBJ_QP), "mlx5dv_init_obj");
    send_ring_ = {static_cast<uint8_t*>(qp_.sq.buf), qp_.sq.wqe_cnt, qp_.sq.stride};
    receive_ring_ = {static_cast<uint8_t*>(qp_.rq.buf), qp_.rq.wqe_cnt, qp_.rq.stride};
    receive_record_ = &qp_.dbrec[MLX5_RCV_DBR];
    send_cq_ = mlx5_ring_of(expose_mlx5(objects.send_cq));
    receive_cq_ = mlx5_ring_of(exposed_receive_cq_);
  }

  Bytes encode(const Request& request) const override {
    Bytes wqe(sizeof(mlx5_wqe_ctrl_seg));
    if (objects_.qp->qp_type == IBV_QPT_XRC_SEND) {
      append_be32(wqe, request.remote_srqn);
      pad(wqe, kSegmentSize);
    }
    if (request.ah) append_mlx5_vector(wqe, request);
    append_remote_segments(wqe, request);
    if (request.flags & IBV_SEND_INLINE) {
      const Bytes data = gather(request.list);
      append_be32(wqe, kInlineFlag | data.size());
      append(wqe, data.data(), data.size());
      pad(wqe, kSegmentSize);
    } else {
      append_pointers(wqe, request.list);
    }

    uint8_t flags = 0;
    if (objects_.signal_all || request.flags & IBV_SEND_SIGNALED) flags |= MLX5_WQE_CTRL_CQ_UPDATE;
    if (request.flags & IBV_SEND_SOLICITED) flags |= MLX5_WQE_CTRL_SOLICITED;
    if (request.flags & IBV_SEND_FENCE) flags |= MLX5_WQE_CTRL_FENCE;
    mlx5_wqe_ctrl_seg control{};
    mlx5dv_set_ctrl_seg(&control, next_index(), wqe_opcode(request.opcode), 0, objects_.qp->qp_num,
                        flags, wqe.size() / kSegmentSize, 0, htobe32(request.immediate));
    std::memcpy(wqe.data(), &control, sizeof control);
    return wqe;
  }

  void update_record() override { publish(&qp_.dbrec[MLX5_SND_DBR], next_index() & 0xffff); }

  void ring(Doorbell doorbell) override {
    update_record();
    Bytes value;
    if (doorbell == Doorbell::MadeUp) {
      append_be32(value, (next_index() & 0xffff) << 8);
      append_be32(value, objects_.qp->qp_num << 8);
    } else {
      value = last_wqe_;
      pad(value, kBlockSize);
      if (doorbell == Doorbell::Plain || value.size() > qp_.bf.size) value.resize(sizeof(uint64_t));
    }
    write_register(static_cast<uint8_t*>(qp_.bf.reg) + register_half_, value);
    register_half_ ^= qp_.bf.size;
  }

  void arm_receive_cq(uint32_t sequence, bool solicited_only) override {
    const uint32_t command = (sequence & 3) << 28 | (receive_cq_.consumed & k24Bits) |
                             (solicited_only ? MLX5_CQ_DB_REQ_NOT_SOL : MLX5_CQ_DB_REQ_NOT);
    publish(&exposed_receive_cq_.dbrec[1], command);
    write_arm_doorbell(exposed_receive_cq_.cq_uar, command, exposed_receive_cq_.cqn);
  }

  void* doorbell_register() const override { return qp_.bf.reg; }

 private:
  void place(const Bytes& wqe) override { send_ring_.copy_in(next_index(), wqe); }

  bool is_valid(const CompletionRing& cq) const override {
    const uint8_t last = std::atomic_ref(cq.at(cq.consumed)[cq.stride - 1]).load();
    return last >> 4 != MLX5_CQE_INVALID &&
           ((last & MLX5_CQE_OWNER_MASK) != 0) == cq.on_odd_lap(cq.consumed);
  }

  std::span<const uint8_t> parse(Completion& completion, uint32_t slot_size) const override {
    const uint8_t* entry = completion.slot.data() + slot_size - sizeof(mlx5_cqe64);
    mlx5_cqe64 cqe;
    std::memcpy(&cqe, entry, sizeof cqe);
    completion.qp_num = be32toh(cqe.sop_drop_qpn) & k24Bits;
    completion.wqe_counter = be16toh(cqe.wqe_counter);

    const uint8_t opcode = mlx5dv_get_cqe_opcode(&cqe);
    if (opcode == MLX5_CQE_REQ_ERR || opcode == MLX5_CQE_RESP_ERR) {
      set_error(completion, entry[offsetof(mlx5_err_cqe, syndrome)],
                entry[offsetof(mlx5_err_cqe, vendor_err_synd)]);
      return {};
    }
    completion.byte_len = be32toh(cqe.byte_cnt);
    completion.timestamp = be64toh(cqe.timestamp);
    if (opcode == MLX5_CQE_REQ) {
      set_send_opcode(completion, be32toh(cqe.sop_drop_qpn) >> 24);
    } else {
      set_receive_opcode(completion, mlx5_received_operation(opcode), cqe.imm_inval_pkey);
      const uint32_t source = be32toh(cqe.flags_rqpn);
      completion.src_qp = source & k24Bits;
      completion.sl = source >> 24 & 0xf;
      completion.slid = be16toh(cqe.slid);
      if (source >> 28 & 3) completion.wc_flags |= IBV_WC_GRH;
    }

    completion.scattered_to_cqe = cqe.op_own & (MLX5_INLINE_SCATTER_32 | MLX5_INLINE_SCATTER_64);
    if (!completion.scattered_to_cqe) return {};
    const bool in_first_half = (cqe.op_own & MLX5_INLINE_SCATTER_32) == 0;
    if (completion.byte_len > (in_first_half ? slot_size - sizeof cqe : 32)) {
      throw std::runtime_error("a CQE claims more scattered data than it has room for");
    }
    return {in_first_half ? completion.slot.data() : entry, completion.byte_len};
  }

  mlx5dv_qp qp_{};
  mlx5dv_cq exposed_receive_cq_;
  uint32_t register_half_ = 0;
};

}  // namespace

std::unique_ptr<DirectQueues> mlx5_queues(const QueueObjects& objects) {
  return std::make_unique<Mlx5Queues>(objects);
}

}  // namespace hcasim::test
