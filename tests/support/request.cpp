#include "tests/support/request.hpp"

#include <endian.h>

#include <utility>

namespace hcasim::test {

Request Request::send(SgeList from) { return {.opcode = IBV_WR_SEND, .list = std::move(from)}; }

Request Request::write(SgeList from, Remote to) {
  return {.opcode = IBV_WR_RDMA_WRITE, .list = std::move(from), .remote = to};
}

Request Request::read(SgeList into, Remote from) {
  return {.opcode = IBV_WR_RDMA_READ, .list = std::move(into), .remote = from};
}

Request Request::compare_swap(ibv_sge into, Remote at, uint64_t compare, uint64_t swap) {
  return {.opcode = IBV_WR_ATOMIC_CMP_AND_SWP,
          .list = into,
          .remote = at,
          .compare_or_add = compare,
          .swap = swap};
}

Request Request::fetch_add(ibv_sge into, Remote at, uint64_t add) {
  return {.opcode = IBV_WR_ATOMIC_FETCH_AND_ADD, .list = into, .remote = at, .compare_or_add = add};
}

Request Request::nop() { return {.opcode = kNop}; }

Request Request::with_id(uint64_t value) const {
  Request copy = *this;
  copy.id = value;
  return copy;
}

Request Request::with_immediate(uint32_t value) const {
  Request copy = *this;
  copy.opcode = has_remote_address() ? IBV_WR_RDMA_WRITE_WITH_IMM : IBV_WR_SEND_WITH_IMM;
  copy.immediate = value;
  return copy;
}

Request Request::invalidating(uint32_t key) const {
  Request copy = *this;
  copy.opcode = IBV_WR_SEND_WITH_INV;
  copy.immediate = key;
  return copy;
}

Request Request::with_flags(unsigned value) const {
  Request copy = *this;
  copy.flags = value;
  return copy;
}

Request Request::to(ibv_ah* path, uint32_t qpn, uint32_t qkey) const {
  Request copy = *this;
  copy.ah = path;
  copy.remote_qpn = qpn;
  copy.remote_qkey = qkey;
  return copy;
}

Request Request::to_srq(uint32_t srqn) const {
  Request copy = *this;
  copy.remote_srqn = srqn;
  return copy;
}

bool Request::is_atomic() const {
  return opcode == IBV_WR_ATOMIC_CMP_AND_SWP || opcode == IBV_WR_ATOMIC_FETCH_AND_ADD;
}

bool Request::has_remote_address() const {
  return is_atomic() || opcode == IBV_WR_RDMA_WRITE || opcode == IBV_WR_RDMA_WRITE_WITH_IMM ||
         opcode == IBV_WR_RDMA_READ;
}

ibv_send_wr Request::work_request() const {
  ibv_send_wr wr{};
  wr.wr_id = id;
  wr.sg_list = const_cast<ibv_sge*>(list.data());
  wr.num_sge = static_cast<int>(list.size());
  wr.opcode = opcode;
  wr.send_flags = flags;
  wr.qp_type.xrc.remote_srqn = remote_srqn;
  if (opcode == IBV_WR_SEND_WITH_INV || opcode == IBV_WR_LOCAL_INV) {
    wr.invalidate_rkey = immediate;
  } else {
    wr.imm_data = htobe32(immediate);
  }
  if (ah) {
    wr.wr.ud = {ah, remote_qpn, remote_qkey};
  } else if (is_atomic()) {
    wr.wr.atomic = {remote.address, compare_or_add, swap, remote.key};
  } else {
    wr.wr.rdma = {remote.address, remote.key};
  }
  return wr;
}

uint32_t Completion::immediate() const { return be32toh(imm_data); }

void post_to_srq(ibv_srq* srq, const SgeList& into, uint64_t id) {
  ibv_recv_wr wr{.wr_id = id,
                 .sg_list = const_cast<ibv_sge*>(into.data()),
                 .num_sge = static_cast<int>(into.size())};
  ibv_recv_wr* refused = nullptr;
  check(ibv_post_srq_recv(srq, &wr, &refused), "ibv_post_srq_recv");
}

}  // namespace hcasim::test
