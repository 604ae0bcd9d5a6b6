#pragma once

#include <array>
#include <cstdint>
#include <initializer_list>
#include <vector>

#include "tests/support/buffer.hpp"

namespace hcasim::test {

/// A gather or scatter list: `{}`, one entry, or `{first, second, ...}`.
struct SgeList : std::vector<ibv_sge> {
  SgeList() = default;
  SgeList(ibv_sge only) : vector{only} {}
  SgeList(std::initializer_list<ibv_sge> entries) : vector(entries) {}
};

/// A send request, which can be posted through verbs or built by hand:
///   Request::write(buffer.sge(0, 64), peer.remote()).with_immediate(7).with_id(1)
struct Request {
  /// Exists only in hand-built WQEs.
  static constexpr ibv_wr_opcode kNop = IBV_WR_DRIVER1;

  ibv_wr_opcode opcode = IBV_WR_SEND;
  SgeList list;
  Remote remote;
  uint64_t id = 0;
  unsigned flags = IBV_SEND_SIGNALED;
  /// In host order. Also the key to invalidate.
  uint32_t immediate = 0;
  uint64_t compare_or_add = 0;
  uint64_t swap = 0;
  // UD
  ibv_ah* ah = nullptr;
  uint32_t remote_qpn = 0;
  uint32_t remote_qkey = 0;
  // XRC
  uint32_t remote_srqn = 0;

  static Request send(SgeList from);
  static Request write(SgeList from, Remote to);
  static Request read(SgeList into, Remote from);
  static Request compare_swap(ibv_sge into, Remote at, uint64_t compare, uint64_t swap);
  static Request fetch_add(ibv_sge into, Remote at, uint64_t add);
  static Request nop();

  Request with_id(uint64_t value) const;
  Request with_immediate(uint32_t value) const;
  Request invalidating(uint32_t key) const;
  Request inlined() const { return with_flags(flags | IBV_SEND_INLINE); }
  Request fenced() const { return with_flags(flags | IBV_SEND_FENCE); }
  Request solicited() const { return with_flags(flags | IBV_SEND_SOLICITED); }
  Request unsignaled() const { return with_flags(flags & ~unsigned{IBV_SEND_SIGNALED}); }
  Request with_flags(unsigned value) const;
  Request to(ibv_ah* path, uint32_t qpn, uint32_t qkey) const;
  Request to_srq(uint32_t srqn) const;

  bool is_atomic() const;
  bool has_remote_address() const;
  /// Points into this request's list.
  ibv_send_wr work_request() const;
};

/// What ibv_poll_cq gives, and what else a CQE holds when it is parsed by hand.
struct Completion : ibv_wc {
  uint32_t immediate() const;  ///< In host order.

  uint16_t wqe_counter = 0;
  uint64_t timestamp = 0;
  bool scattered_to_cqe = false;
  /// The CQ's whole slot, from its start.
  std::array<uint8_t, 128> slot{};
};

void post_to_srq(ibv_srq* srq, const SgeList& into, uint64_t id = 0);

}  // namespace hcasim::test
