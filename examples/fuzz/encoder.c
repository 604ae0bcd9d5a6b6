#include "encoder.h"

#include <endian.h>
#include <string.h>

#include <infiniband/mlx5dv.h>

struct WriteWqe {
  struct mlx5_wqe_ctrl_seg control;
  struct mlx5_wqe_raddr_seg remote;
  union {
    struct mlx5_wqe_data_seg pointer;
    struct {
      struct mlx5_wqe_inl_data_seg header;
      uint8_t bytes[kMaxInline];
    } inlined;
  };
};

// How many 16-byte units an inline segment takes.
static uint8_t inline_units(uint32_t length) {
#ifdef PLANT_BUG
  return (length + 15) / 16;  // Forgets the segment's header.
#else
  return (sizeof(struct mlx5_wqe_inl_data_seg) + length + 15) / 16;
#endif
}

size_t encode_write(void* wqe, uint32_t qp_number, uint16_t index, const struct Write* write) {
  struct WriteWqe* out = wqe;
  memset(out, 0, offsetof(struct WriteWqe, pointer));
  out->remote.raddr = htobe64((uintptr_t)write->target);
  out->remote.rkey = htobe32(write->rkey);

  uint8_t units = 2;
  if (write->length > kMaxInline) {
    mlx5dv_set_data_seg(&out->pointer, write->length, write->lkey, (uintptr_t)write->source);
    units += 1;
  } else if (write->length > 0) {
    out->inlined.header.byte_count = htobe32(MLX5_INLINE_SEG | write->length);
    memcpy(out->inlined.bytes, write->source, write->length);
    units += inline_units(write->length);
  }
  mlx5dv_set_ctrl_seg(&out->control, index, MLX5_OPCODE_RDMA_WRITE, 0, qp_number,
                      MLX5_WQE_CTRL_CQ_UPDATE, units, 0, 0);
  return (size_t)units * 16;
}
