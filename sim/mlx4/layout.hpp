#pragma once

#include <array>
#include <cstddef>

#include <infiniband/mlx4dv.h>

#include "sim/format/segments.hpp"

// Our views of mlx4's structures, pinned to the vendor's header.

namespace hcasim::sim::mlx4 {

struct ControlSegment {
  /// For BlueFlame, libmlx4 also ORs the index in here and the QP number into the next word.
  Be32 owner_and_opcode;
  Be32 fence_and_size;
  Be32 srq_and_flags;
  Be32 extra_word;
};
static_assert(sizeof(ControlSegment) == sizeof(mlx4_wqe_ctrl_seg) &&
              offsetof(ControlSegment, srq_and_flags) == offsetof(mlx4_wqe_ctrl_seg, srcrb_flags));

struct DatagramSegment {
  Be32 port_and_pd;
  uint8_t reserved;
  uint8_t global_and_path_bits;
  Be16 dlid;
  uint8_t more_reserved;
  uint8_t gid_index;
  uint8_t static_rate;
  uint8_t hop_limit;
  Be32 level_class_flow_label;
  Gid dgid;
  Be32 qp;
  Be32 qkey;
  Be16 vlan;
  Mac mac;
};
static_assert(sizeof(DatagramSegment) == sizeof(mlx4_wqe_datagram_seg) &&
              offsetof(DatagramSegment, dgid) == offsetof(mlx4_av, dgid) &&
              offsetof(DatagramSegment, qkey) == offsetof(mlx4_wqe_datagram_seg, qkey));

struct BindSegment {
  Be32 rights;
  Be32 mode;
  Be32 new_rkey;
  Be32 lkey;
  Be64 address;
  Be64 length;
};
static_assert(sizeof(BindSegment) == sizeof(mlx4_wqe_bind_seg) &&
              offsetof(BindSegment, lkey) == offsetof(mlx4_wqe_bind_seg, lkey));

struct InvalidateSegment {
  Be64 reserved;
  Be32 key;
  std::array<Be32, 5> padding;
};
static_assert(sizeof(InvalidateSegment) == sizeof(mlx4_wqe_local_inval_seg) &&
              offsetof(InvalidateSegment, key) == offsetof(mlx4_wqe_local_inval_seg, mem_key));

struct Cqe {
  Be32 qp;
  Be32 extra_word;
  Be32 grh_and_source_qp;
  /// On a CQ with timestamps, their upper 32 bits instead.
  Be32 level_and_source_lid;
  /// With RoCE, the LID and this are the source MAC.
  Be32 status;
  Be32 byte_count;
  Be16 wqe_index;
  uint8_t vendor_syndrome;
  uint8_t syndrome;
  uint8_t reserved;
  std::array<uint8_t, 2> timestamp_low;
  uint8_t owner_and_opcode;
};
static_assert(sizeof(Cqe) == sizeof(mlx4_cqe) &&
              offsetof(Cqe, level_and_source_lid) == offsetof(mlx4_cqe, ts_47_16) &&
              offsetof(Cqe, timestamp_low) == offsetof(mlx4_cqe, ts_15_8) &&
              offsetof(Cqe, syndrome) == offsetof(mlx4_err_cqe, syndrome));

static_assert(sizeof(DataSegment) == sizeof(mlx4_wqe_data_seg) &&
              offsetof(DataSegment, address) == offsetof(mlx4_wqe_data_seg, addr) &&
              offsetof(RemoteSegment, rkey) == offsetof(mlx4_wqe_raddr_seg, rkey) &&
              offsetof(AtomicSegment, compare) == offsetof(mlx4_wqe_atomic_seg, compare) &&
              offsetof(SrqLinkSegment, next_index) ==
                  offsetof(mlx4_wqe_srq_next_seg, next_wqe_index) &&
              kInlineFlag == MLX4_INLINE_SEG && kEndOfListKey == MLX4_INVALID_LKEY);

// ethernet.cpp
Verdict decode_ethernet(ByteReader& reader, const ControlSegment& control, WorkRequest& request);
void describe_frame(const ethernet::Reception& frame, Cqe& cqe);

}  // namespace hcasim::sim::mlx4
