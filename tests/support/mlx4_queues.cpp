#include <endian.h>
#include <sys/mman.h>
#include <unistd.h>

#include <algorithm>
#include <atomic>
#include <cstring>
#include <stdexcept>

#include <infiniband/mlx4dv.h>

#include "tests/support/direct_queues.hpp"
#include "tests/support/wqe_parts.hpp"

namespace hcasim::test {
namespace {

constexpr uint32_t kOwnerBit = 1U << 31;
/// How far the device may prefetch; that much of the ring is kept free and stamped.
constexpr uint32_t kPrefetchBytes = 2048;
constexpr uint32_t kBlueFlameHalf = 256;

mlx4dv_cq expose_mlx4(ibv_cq* cq) {
  mlx4dv_cq exposed{.comp_mask = MLX4DV_CQ_MASK_UAR};
  mlx4dv_obj object{.cq = {cq, &exposed}};
  if (cq) check(mlx4dv_init_obj(&object, MLX4DV_OBJ_CQ), "mlx4dv_init_obj");
  return exposed;
}

CompletionRing mlx4_ring_of(const mlx4dv_cq& cq) {
  return {{static_cast<uint8_t*>(cq.buf.buf), cq.cqe_cnt, static_cast<uint32_t>(cq.cqe_size)},
          cq.set_ci_db};
}

void append_mlx4_vector(Bytes& wqe, const Request& request) {
  mlx4_wqe_datagram_seg datagram{.dqpn = htobe32(request.remote_qpn),
                                 .qkey = htobe32(request.remote_qkey)};
  // mlx4dv exposes neither the vector nor the PD number in it. libmlx4 keeps it behind the handle.
  std::memcpy(&datagram.av, request.ah + 1, sizeof datagram.av);
  // A VLAN and the MAC follow the vector.
  const auto* const vlan = reinterpret_cast<const uint8_t*>(request.ah + 1) + sizeof datagram.av;
  std::memcpy(datagram.mac, vlan + sizeof datagram.vlan, sizeof datagram.mac);
  append(wqe, &datagram, sizeof datagram);
}

/// An inline segment may not cross a 64-byte boundary, so long data takes several.
void append_inline(Bytes& wqe, std::span<const uint8_t> data) {
  do {
    const size_t room = kBlockSize - wqe.size() % kBlockSize - sizeof(mlx4_wqe_inline_seg);
    const size_t length = std::min(room, data.size());
    append_be32(wqe, kInlineFlag | length);
    append(wqe, data.data(), length);
    data = data.subspan(length);
  } while (!data.empty());
  pad(wqe, kSegmentSize);
}

ibv_wr_opcode mlx4_received_operation(uint8_t cqe_opcode) {
  switch (cqe_opcode) {
    case MLX4_RECV_OPCODE_RDMA_WRITE_IMM: return IBV_WR_RDMA_WRITE_WITH_IMM;
    case MLX4_RECV_OPCODE_SEND: return IBV_WR_SEND;
    case MLX4_RECV_OPCODE_SEND_IMM: return IBV_WR_SEND_WITH_IMM;
    case MLX4_RECV_OPCODE_SEND_INVAL: return IBV_WR_SEND_WITH_INV;
    default: throw std::runtime_error("a CQE has an unknown opcode");
  }
}

class Mlx4Queues final : public DirectQueues {
 public:
  explicit Mlx4Queues(const QueueObjects& objects)
      : DirectQueues(objects), exposed_receive_cq_(expose_mlx4(objects.receive_cq)) {
    mlx4dv_obj object{.qp = {objects.qp, &qp_}};
    check(mlx4dv_init_obj(&object, MLX4DV_OBJ_QP), "mlx4dv_init_obj");
    auto* const rings = static_cast<uint8_t*>(qp_.buf.buf);
    send_ring_ = {rings + qp_.sq.offset, qp_.sq.wqe_cnt, 1U << qp_.sq.wqe_shift};
    receive_ring_ = {rings + qp_.rq.offset, qp_.rq.wqe_cnt, 1U << qp_.rq.wqe_shift};
    receive_record_ = qp_.rdb;
    send_cq_ = mlx4_ring_of(expose_mlx4(objects.send_cq));
    receive_cq_ = mlx4_ring_of(exposed_receive_cq_);
  }

  ~Mlx4Queues() override {
    if (blueflame_page_) munmap(blueflame_page_, getpagesize());
  }

  Bytes encode(const Request& request) const override {
    Bytes wqe(sizeof(mlx4_wqe_ctrl_seg));
    if (request.ah) append_mlx4_vector(wqe, request);
    append_remote_segments(wqe, request);
    if (request.flags & IBV_SEND_INLINE) {
      append_inline(wqe, gather(request.list));
    } else {
      append_pointers(wqe, request.list);
    }

    uint32_t flags = request.remote_srqn << 8;
    if (objects_.signal_all || request.flags & IBV_SEND_SIGNALED) flags |= MLX4_WQE_CTRL_CQ_UPDATE;
    if (request.flags & IBV_SEND_SOLICITED) flags |= MLX4_WQE_CTRL_SOLICIT;
    const uint8_t fence = request.flags & IBV_SEND_FENCE ? MLX4_WQE_CTRL_FENCE : 0;
    mlx4_wqe_ctrl_seg control{};
    mlx4dv_set_ctrl_seg(&control, wqe_opcode(request.opcode), fence | wqe.size() / kSegmentSize,
                        flags, htobe32(request.immediate));
    std::memcpy(wqe.data(), &control, sizeof control);
    return wqe;
  }

  void ring(Doorbell doorbell) override {
    if (doorbell == Doorbell::MadeUp) throw std::invalid_argument("mlx4 doorbells have no index");
    if (doorbell == Doorbell::BlueFlame && last_wqe_.size() <= kBlueFlameHalf) {
      write_blueflame();
    } else {
      publish(qp_.sdb, objects_.qp->qp_num << 8);
    }
  }

  void arm_receive_cq(uint32_t sequence, bool solicited_only) override {
    const uint32_t command = ((exposed_receive_cq_.arm_sn + sequence) & 3) << 28 |
                             (solicited_only ? MLX4_CQ_DB_REQ_NOT_SOL : MLX4_CQ_DB_REQ_NOT);
    const uint32_t consumed = receive_cq_.consumed & k24Bits;
    publish(exposed_receive_cq_.arm_db, command | consumed);
    write_arm_doorbell(exposed_receive_cq_.cq_uar, command | exposed_receive_cq_.cqn, consumed);
  }

  void* doorbell_register() const override { return qp_.sdb; }

 private:
  /// The ownership bit is set here, whatever the bytes say.
  void place(const Bytes& wqe) override {
    const uint32_t slots = send_ring_.slots_for(wqe.size());
    for (uint32_t i = 0; i < slots; ++i) stamp(next_index() + headroom() + i);
    uint32_t first_word = 0;
    std::memcpy(&first_word, wqe.data(), sizeof first_word);
    send_ring_.copy_in(next_index(), wqe, sizeof first_word);
    publish(send_ring_.at(next_index()), (be32toh(first_word) & ~kOwnerBit) |
                                             (send_ring_.on_odd_lap(next_index()) ? kOwnerBit : 0));
  }

  /// Makes a free slot look invalid, whatever an earlier lap left in it.
  void stamp(uint32_t index) {
    const uint32_t invalid = send_ring_.on_odd_lap(index) ? ~kOwnerBit : UINT32_MAX;
    for (size_t offset = 0; offset < send_ring_.stride; offset += kBlockSize) {
      publish(send_ring_.at(index) + offset, offset == 0 ? invalid : UINT32_MAX);
    }
  }

  uint32_t headroom() const override { return kPrefetchBytes / send_ring_.stride + 1; }

  void write_blueflame() {
    if (!blueflame_page_) {
      // mlx4dv does not expose this page. It follows the UAR in the device file.
      void* page = mmap(nullptr, getpagesize(), PROT_WRITE, MAP_SHARED,
                        objects_.qp->context->cmd_fd, getpagesize());
      check(page == MAP_FAILED ? -1 : 0, "mapping the BlueFlame page");
      blueflame_page_ = static_cast<uint8_t*>(page);
    }
    const uint32_t index = next_index() - 1;
    mlx4_wqe_ctrl_seg control;
    std::memcpy(&control, send_ring_.at(index), sizeof control);
    control.owner_opcode |= htobe32((index & 0xffff) << 8);
    control.bf_qpn |= htobe32(objects_.qp->qp_num << 8);
    Bytes value = last_wqe_;
    std::memcpy(value.data(), &control, sizeof control);
    pad(value, kBlockSize);
    write_register(blueflame_page_ + register_half_, value);
    register_half_ ^= kBlueFlameHalf;
  }

  bool is_valid(const CompletionRing& cq) const override {
    const uint8_t last = std::atomic_ref(cq.at(cq.consumed)[cq.stride - 1]).load();
    return ((last & MLX4_CQE_OWNER_MASK) != 0) == cq.on_odd_lap(cq.consumed);
  }

  std::span<const uint8_t> parse(Completion& completion, uint32_t slot_size) const override {
    const uint8_t* entry = completion.slot.data() + slot_size - sizeof(mlx4_cqe);
    mlx4_cqe cqe;
    std::memcpy(&cqe, entry, sizeof cqe);
    completion.qp_num = be32toh(cqe.vlan_my_qpn) & MLX4_CQE_QPN_MASK;
    completion.wqe_counter = be16toh(cqe.wqe_index);

    const uint8_t opcode = mlx4dv_get_cqe_opcode(&cqe);
    if (opcode == MLX4_CQE_OPCODE_ERROR) {
      set_error(completion, entry[offsetof(mlx4_err_cqe, syndrome)],
                entry[offsetof(mlx4_err_cqe, vendor_err)]);
      return {};
    }
    completion.byte_len = be32toh(cqe.byte_cnt);
    completion.timestamp = uint64_t{be32toh(cqe.ts_47_16)} << 16 | cqe.ts_15_8 << 8 | cqe.ts_7_0;
    if (cqe.owner_sr_opcode & MLX4_CQE_IS_SEND_MASK) {
      set_send_opcode(completion, opcode);
    } else {
      set_receive_opcode(completion, mlx4_received_operation(opcode), cqe.immed_rss_invalid);
      const uint32_t source = be32toh(cqe.g_mlpath_rqpn);
      completion.src_qp = source & k24Bits;
      completion.sl = be16toh(cqe.sl_vid) >> 12;
      completion.slid = be16toh(cqe.rlid);
      if (source >> 31) completion.wc_flags |= IBV_WC_GRH;
    }
    return {};
  }

  mlx4dv_qp qp_{};
  mlx4dv_cq exposed_receive_cq_;
  uint8_t* blueflame_page_ = nullptr;
  uint32_t register_half_ = 0;
};

}  // namespace

std::unique_ptr<DirectQueues> mlx4_queues(const QueueObjects& objects) {
  return std::make_unique<Mlx4Queues>(objects);
}

}  // namespace hcasim::test
