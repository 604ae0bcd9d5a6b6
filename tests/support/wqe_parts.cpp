#include "tests/support/wqe_parts.hpp"

#include <endian.h>

#include <atomic>
#include <cstring>
#include <stdexcept>

#include <infiniband/mlx5dv.h>

// mlx4 has the same opcodes, syndromes and segments, so mlx5's names serve for both.

namespace hcasim::test {

uint8_t wqe_opcode(ibv_wr_opcode opcode) {
  switch (opcode) {
    case Request::kNop: return MLX5_OPCODE_NOP;
    case IBV_WR_SEND: return MLX5_OPCODE_SEND;
    case IBV_WR_SEND_WITH_IMM: return MLX5_OPCODE_SEND_IMM;
    case IBV_WR_SEND_WITH_INV: return MLX5_OPCODE_SEND_INVAL;
    case IBV_WR_RDMA_WRITE: return MLX5_OPCODE_RDMA_WRITE;
    case IBV_WR_RDMA_WRITE_WITH_IMM: return MLX5_OPCODE_RDMA_WRITE_IMM;
    case IBV_WR_RDMA_READ: return MLX5_OPCODE_RDMA_READ;
    case IBV_WR_ATOMIC_CMP_AND_SWP: return MLX5_OPCODE_ATOMIC_CS;
    case IBV_WR_ATOMIC_FETCH_AND_ADD: return MLX5_OPCODE_ATOMIC_FA;
    default: throw std::invalid_argument("this opcode cannot be built by hand");
  }
}

void append(Bytes& wqe, const void* data, size_t length) {
  const size_t offset = wqe.size();
  wqe.resize(offset + length);
  if (length != 0) std::memcpy(wqe.data() + offset, data, length);
}

void append_be32(Bytes& wqe, uint32_t value) {
  const uint32_t word = htobe32(value);
  append(wqe, &word, sizeof word);
}

void append_remote_segments(Bytes& wqe, const Request& request) {
  if (!request.has_remote_address()) return;
  const mlx5_wqe_raddr_seg remote{htobe64(request.remote.address), htobe32(request.remote.key)};
  append(wqe, &remote, sizeof remote);
  if (!request.is_atomic()) return;
  const mlx5_wqe_atomic_seg operands =
      request.opcode == IBV_WR_ATOMIC_CMP_AND_SWP
          ? mlx5_wqe_atomic_seg{htobe64(request.swap), htobe64(request.compare_or_add)}
          : mlx5_wqe_atomic_seg{htobe64(request.compare_or_add), 0};
  append(wqe, &operands, sizeof operands);
}

void append_pointers(Bytes& wqe, const SgeList& list) {
  for (const ibv_sge& entry : list) {
    mlx5_wqe_data_seg pointer{};
    mlx5dv_set_data_seg(&pointer, entry.length, entry.lkey, entry.addr);
    append(wqe, &pointer, sizeof pointer);
  }
}

void pad(Bytes& wqe, size_t multiple) {
  wqe.resize((wqe.size() + multiple - 1) / multiple * multiple);
}

Bytes gather(const SgeList& list) {
  Bytes data;
  for (const ibv_sge& entry : list) append(data, reinterpret_cast<void*>(entry.addr), entry.length);
  return data;
}

void write_register(void* target, std::span<const uint8_t> bytes) {
  for (size_t offset = 0; offset < bytes.size(); offset += sizeof(uint64_t)) {
    uint64_t word = 0;
    std::memcpy(&word, &bytes[offset], sizeof word);
    std::atomic_ref(static_cast<uint64_t*>(target)[offset / sizeof word])
        .store(word, std::memory_order_release);
  }
}

void write_arm_doorbell(void* uar, uint32_t high, uint32_t low) {
  Bytes value;
  append_be32(value, high);
  append_be32(value, low);
  write_register(static_cast<uint8_t*>(uar) + MLX5_CQ_DOORBELL, value);
}

void publish(void* target, uint32_t value) {
  std::atomic_ref(*static_cast<uint32_t*>(target)).store(htobe32(value), std::memory_order_release);
}

namespace {

ibv_wc_status status_of(uint8_t syndrome) {
  switch (syndrome) {
    case MLX5_CQE_SYNDROME_LOCAL_LENGTH_ERR: return IBV_WC_LOC_LEN_ERR;
    case MLX5_CQE_SYNDROME_LOCAL_QP_OP_ERR: return IBV_WC_LOC_QP_OP_ERR;
    case MLX5_CQE_SYNDROME_LOCAL_PROT_ERR: return IBV_WC_LOC_PROT_ERR;
    case MLX5_CQE_SYNDROME_WR_FLUSH_ERR: return IBV_WC_WR_FLUSH_ERR;
    case MLX5_CQE_SYNDROME_MW_BIND_ERR: return IBV_WC_MW_BIND_ERR;
    case MLX5_CQE_SYNDROME_BAD_RESP_ERR: return IBV_WC_BAD_RESP_ERR;
    case MLX5_CQE_SYNDROME_LOCAL_ACCESS_ERR: return IBV_WC_LOC_ACCESS_ERR;
    case MLX5_CQE_SYNDROME_REMOTE_INVAL_REQ_ERR: return IBV_WC_REM_INV_REQ_ERR;
    case MLX5_CQE_SYNDROME_REMOTE_ACCESS_ERR: return IBV_WC_REM_ACCESS_ERR;
    case MLX5_CQE_SYNDROME_REMOTE_OP_ERR: return IBV_WC_REM_OP_ERR;
    case MLX5_CQE_SYNDROME_TRANSPORT_RETRY_EXC_ERR: return IBV_WC_RETRY_EXC_ERR;
    case MLX5_CQE_SYNDROME_RNR_RETRY_EXC_ERR: return IBV_WC_RNR_RETRY_EXC_ERR;
    case MLX5_CQE_SYNDROME_REMOTE_ABORTED_ERR: return IBV_WC_REM_ABORT_ERR;
    default: return IBV_WC_GENERAL_ERR;
  }
}

ibv_wc_opcode completion_opcode(uint8_t opcode_of_wqe) {
  switch (opcode_of_wqe) {
    case MLX5_OPCODE_SEND:
    case MLX5_OPCODE_SEND_IMM:
    case MLX5_OPCODE_SEND_INVAL: return IBV_WC_SEND;
    case MLX5_OPCODE_RDMA_WRITE:
    case MLX5_OPCODE_RDMA_WRITE_IMM: return IBV_WC_RDMA_WRITE;
    case MLX5_OPCODE_RDMA_READ: return IBV_WC_RDMA_READ;
    case MLX5_OPCODE_ATOMIC_CS: return IBV_WC_COMP_SWAP;
    case MLX5_OPCODE_ATOMIC_FA: return IBV_WC_FETCH_ADD;
    default: return IBV_WC_DRIVER1;
  }
}

}  // namespace

void set_error(Completion& completion, uint8_t syndrome, uint8_t vendor_syndrome) {
  completion.status = status_of(syndrome);
  completion.vendor_err = vendor_syndrome;
}

void set_send_opcode(Completion& completion, uint8_t opcode_of_wqe) {
  completion.opcode = completion_opcode(opcode_of_wqe);
  if (opcode_of_wqe == MLX5_OPCODE_SEND_IMM || opcode_of_wqe == MLX5_OPCODE_RDMA_WRITE_IMM) {
    completion.wc_flags |= IBV_WC_WITH_IMM;
  }
}

void set_receive_opcode(Completion& completion, ibv_wr_opcode sent, uint32_t immediate) {
  completion.opcode = sent == IBV_WR_RDMA_WRITE_WITH_IMM ? IBV_WC_RECV_RDMA_WITH_IMM : IBV_WC_RECV;
  if (sent == IBV_WR_SEND_WITH_INV) {
    completion.wc_flags |= IBV_WC_WITH_INV;
    completion.invalidated_rkey = be32toh(immediate);
  } else if (sent != IBV_WR_SEND) {
    completion.wc_flags |= IBV_WC_WITH_IMM;
    completion.imm_data = immediate;
  }
}

}  // namespace hcasim::test
