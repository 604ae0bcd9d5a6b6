// A libFuzzer target that does nothing but reset a pair and execute one WRITE, of up to 1 KiB.
// FAULT spoils the WQE. fuzz_rate.sh sets its rate beside that of an empty target.

#include <endian.h>
#include <stdlib.h>

#include <hcasim/fuzz.h>
#include <infiniband/mlx5dv.h>

enum Fault { kNone, kOpcode, kLkey, kRkey };

#ifndef FAULT
#define FAULT kNone
#endif

int LLVMFuzzerTestOneInput(const uint8_t* data, size_t size) {
  static const enum Fault fault = FAULT;
  static struct hcasim_pair* pair;
  if (!pair) pair = hcasim_create_pair(HCASIM_MLX5, IBV_QPT_RC, 4096);
  hcasim_reset_pair(pair);

  struct {
    struct mlx5_wqe_ctrl_seg control;
    struct mlx5_wqe_raddr_seg remote;
    struct mlx5_wqe_data_seg local;
  } wqe = {.remote = {htobe64((uintptr_t)pair->remote), htobe32(pair->rkey + (fault == kRkey))}};
  mlx5dv_set_ctrl_seg(&wqe.control, 0, fault == kOpcode ? 0x7f : MLX5_OPCODE_RDMA_WRITE, 0,
                      pair->qp_num, MLX5_WQE_CTRL_CQ_UPDATE, sizeof wqe / 16, 0, 0);
  mlx5dv_set_data_seg(&wqe.local, 4 + 4 * (size > 0 ? data[0] : 0), pair->lkey + (fault == kLkey),
                      (uintptr_t)pair->local);

  const struct hcasim_outcome* outcome = hcasim_execute_wqe(pair, &wqe, sizeof wqe);
  if (!outcome->sent || (outcome->violation == NULL) != (fault == kNone)) abort();
  return 0;
}
