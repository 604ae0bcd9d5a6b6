#include "tests/e2e/transport/window_requests.hpp"

#include <endian.h>

#include <cstring>

#include <infiniband/mlx4dv.h>
#include <infiniband/mlx5dv.h>

#include "tests/support/wqe_parts.hpp"

namespace hcasim::test {
namespace {

/// Turns verbs' access flags into a device's.
uint32_t rights(const ibv_mw_bind_info& range, uint32_t read, uint32_t write, uint32_t atomic) {
  return (range.mw_access_flags & IBV_ACCESS_REMOTE_READ ? read : 0) |
         (range.mw_access_flags & IBV_ACCESS_REMOTE_WRITE ? write : 0) |
         (range.mw_access_flags & IBV_ACCESS_REMOTE_ATOMIC ? atomic : 0);
}

bool is_zero_based(const ibv_mw_bind_info& range) {
  return (range.mw_access_flags & IBV_ACCESS_ZERO_BASED) != 0;
}

Bytes mlx4_wqe(uint32_t opcode, const void* segment, size_t size) {
  mlx4_wqe_ctrl_seg control{};
  mlx4dv_set_ctrl_seg(&control, opcode, (sizeof control + size) / kSegmentSize,
                      MLX4_WQE_CTRL_CQ_UPDATE | MLX4_WQE_CTRL_STRONG_ORDER, 0);
  Bytes wqe;
  append(wqe, &control, sizeof control);
  append(wqe, segment, size);
  return wqe;
}

Bytes mlx4_bind(ibv_mw_type type, uint32_t new_key, const ibv_mw_bind_info& range) {
  const mlx4_wqe_bind_seg segment{
      .flags1 = htobe32(
          rights(range, MLX4_WQE_MW_REMOTE_READ, MLX4_WQE_MW_REMOTE_WRITE, MLX4_WQE_MW_ATOMIC)),
      .flags2 = htobe32((type == IBV_MW_TYPE_2 ? uint32_t{MLX4_WQE_BIND_TYPE_2} : 0) |
                        (is_zero_based(range) ? uint32_t{MLX4_WQE_BIND_ZERO_BASED} : 0)),
      .new_rkey = htobe32(new_key),
      .lkey = htobe32(range.mr->lkey),
      .addr = htobe64(range.addr),
      .length = htobe64(range.length)};
  return mlx4_wqe(MLX4_OPCODE_BIND_MW, &segment, sizeof segment);
}

Bytes mlx4_invalidate(uint32_t key) {
  const mlx4_wqe_local_inval_seg segment{.mem_key = htobe32(key)};
  return mlx4_wqe(MLX4_OPCODE_LOCAL_INVAL, &segment, sizeof segment);
}

/// mlx5 has one WQE for both jobs. It rewrites the fields of `key` that its mask names.
Bytes mlx5_umr(const Endpoint& owner, ibv_mw_type type, uint32_t key, uint32_t new_key,
               const ibv_mw_bind_info& range) {
  const bool binds = range.length != 0;
  const uint32_t qpn = owner.qp()->qp_num;
  mlx5_wqe_umr_ctrl_seg umr{.flags = MLX5_WQE_UMR_CTRL_FLAG_INLINE |
                                     MLX5_WQE_UMR_CTRL_FLAG_TRNSLATION_OFFSET};
  uint64_t mask = MLX5_WQE_UMR_CTRL_MKEY_MASK_FREE | MLX5_WQE_UMR_CTRL_MKEY_MASK_MKEY;
  mlx5_wqe_mkey_context_seg context{};
  uint32_t tied_to = k24Bits;
  if (type == IBV_MW_TYPE_2) {
    mask |= MLX5_WQE_UMR_CTRL_MKEY_MASK_QPN;
    umr.flags |= binds ? MLX5_WQE_UMR_CTRL_FLAG_CHECK_FREE : MLX5_WQE_UMR_CTRL_FLAG_CHECK_QPN;
    if (binds) tied_to = qpn;
  }
  context.qpn_mkey = htobe32(tied_to << 8 | (new_key & 0xff));

  Bytes translation;
  if (binds) {
    append_pointers(translation,
                    ibv_sge{range.addr, static_cast<uint32_t>(range.length), range.mr->lkey});
    pad(translation, kBlockSize);
    umr.klm_octowords = htobe16(translation.size() / kSegmentSize);
    mask |= MLX5_WQE_UMR_CTRL_MKEY_MASK_LEN | MLX5_WQE_UMR_CTRL_MKEY_MASK_START_ADDR |
            MLX5_WQE_UMR_CTRL_MKEY_MASK_ACCESS_REMOTE_READ |
            MLX5_WQE_UMR_CTRL_MKEY_MASK_ACCESS_REMOTE_WRITE |
            MLX5_WQE_UMR_CTRL_MKEY_MASK_ACCESS_ATOMIC;
    context.access_flags = rights(range, MLX5_WQE_MKEY_CONTEXT_ACCESS_FLAGS_REMOTE_READ,
                                  MLX5_WQE_MKEY_CONTEXT_ACCESS_FLAGS_REMOTE_WRITE,
                                  MLX5_WQE_MKEY_CONTEXT_ACCESS_FLAGS_ATOMIC);
    context.start_addr = htobe64(is_zero_based(range) ? 0 : range.addr);
    context.len = htobe64(range.length);
  } else {
    context.free = MLX5_WQE_MKEY_CONTEXT_FREE;
  }
  umr.mkey_mask = htobe64(mask);

  Bytes wqe(sizeof(mlx5_wqe_ctrl_seg));
  append(wqe, &umr, sizeof umr);
  append(wqe, &context, sizeof context);
  wqe.insert(wqe.end(), translation.begin(), translation.end());
  mlx5_wqe_ctrl_seg control{};
  mlx5dv_set_ctrl_seg(&control, owner.direct().next_index(), MLX5_OPCODE_UMR, 0, qpn,
                      MLX5_WQE_CTRL_CQ_UPDATE, wqe.size() / kSegmentSize, 0, htobe32(key));
  std::memcpy(wqe.data(), &control, sizeof control);
  return wqe;
}

bool is_mlx5(const Endpoint& endpoint) { return endpoint.context().family() == Family::Mlx5; }

Completion run_by_hand(Endpoint& owner, const Bytes& wqe) {
  owner.direct().write(wqe);
  owner.direct().ring();
  return owner.next_send();
}

}  // namespace

Completion bind(Endpoint& owner, Path path, ibv_mw* window, const ibv_mw_bind_info& range) {
  const uint32_t new_key = ibv_inc_rkey(window->rkey);
  if (path == Path::ByHand) {
    const Bytes wqe = is_mlx5(owner) ? mlx5_umr(owner, window->type, window->rkey, new_key, range)
                                     : mlx4_bind(window->type, new_key, range);
    window->rkey = new_key;
    return run_by_hand(owner, wqe);
  }
  if (window->type == IBV_MW_TYPE_1) {
    ibv_mw_bind request{.send_flags = IBV_SEND_SIGNALED, .bind_info = range};
    check(ibv_bind_mw(owner.qp(), window, &request), "ibv_bind_mw");
  } else {
    ibv_send_wr request{.opcode = IBV_WR_BIND_MW, .send_flags = IBV_SEND_SIGNALED};
    request.bind_mw = {window, new_key, range};
    ibv_send_wr* refused = nullptr;
    check(ibv_post_send(owner.qp(), &request, &refused), "ibv_post_send");
    window->rkey = new_key;
  }
  return owner.next_send();
}

Completion invalidate(Endpoint& owner, Path path, uint32_t key) {
  if (path == Path::Verbs) return owner.run({.opcode = IBV_WR_LOCAL_INV, .immediate = key});
  return run_by_hand(
      owner, is_mlx5(owner) ? mlx5_umr(owner, IBV_MW_TYPE_2, key, 0, {}) : mlx4_invalidate(key));
}

}  // namespace hcasim::test
