#include "sim/mlx5/format.hpp"
#include "sim/mlx5/layout.hpp"

namespace hcasim::sim {
namespace {

using namespace mlx5;

constexpr std::array kOpcodes{
    OpcodeInfo{MLX5_OPCODE_RDMA_WRITE, Operation::Write},
    OpcodeInfo{MLX5_OPCODE_SEND, Operation::Send},
    OpcodeInfo{MLX5_OPCODE_RDMA_READ, Operation::Read},
    OpcodeInfo{MLX5_OPCODE_RDMA_WRITE_IMM, Operation::Write, Extra::Immediate},
    OpcodeInfo{MLX5_OPCODE_SEND_IMM, Operation::Send, Extra::Immediate},
    OpcodeInfo{MLX5_OPCODE_SEND_INVAL, Operation::Send, Extra::InvalidateKey},
    OpcodeInfo{MLX5_OPCODE_ATOMIC_CS, Operation::CompareSwap},
    OpcodeInfo{MLX5_OPCODE_ATOMIC_FA, Operation::FetchAdd},
    OpcodeInfo{MLX5_OPCODE_NOP, Operation::Nop},
    OpcodeInfo{MLX5_OPCODE_UMR, Operation::BindWindow},
    unmodelled(MLX5_OPCODE_ATOMIC_MASKED_CS, "masked compare-and-swap"),
    unmodelled(MLX5_OPCODE_ATOMIC_MASKED_FA, "masked fetch-and-add"),
    unmodelled(MLX5_OPCODE_TSO, "TSO"),
    unmodelled(0x0f, "WAIT"),
    unmodelled(MLX5_OPCODE_SET_PSV, "SET_PSV"),
    unmodelled(0x23, "DUMP"),
    unmodelled(MLX5_OPCODE_TAG_MATCHING, "tag matching"),
    unmodelled(MLX5_OPCODE_MMO, "MMO"),
};

/// The fence mode that only orders a UMR before what follows, as we always do.
constexpr uint8_t kSmallFence = MLX5_WQE_CTRL_INITIATOR_SMALL_FENCE;

Verdict check_identity(const WqeContext& context, const ControlSegment& control) {
  const uint32_t second_word = control.qp_and_size.get();
  if (second_word >> 8 != context.qp) {
    if (boost::endian::endian_reverse(second_word) >> 8 == context.qp) {
      return broke(Rule::WqeByteOrder, "qpn_ds is {:#010x}, which is right only in host byte order",
                   second_word);
    }
    return broke(Rule::WqeQpNumber, "qpn_ds names QP {:#x}, not this one", second_word >> 8);
  }
  const auto index = static_cast<uint16_t>(control.modifier_index_opcode.get() >> 8);
  if (index != static_cast<uint16_t>(context.index)) {
    const uint32_t first_word = control.modifier_index_opcode.get();
    if ((first_word >> 24) != 0 &&
        static_cast<uint16_t>(boost::endian::endian_reverse(first_word) >> 8) ==
            static_cast<uint16_t>(context.index)) {
      return broke(Rule::WqeByteOrder,
                   "opmod_idx_opcode is {:#010x}, which is right only in host byte order",
                   first_word);
    }
    return broke(Rule::WqeIndex, "opmod_idx_opcode has index {}, but this is block {}", index,
                 context.index & 0xffff);
  }
  if ((second_word & 0xff) > 0x3f) {
    return broke(Rule::WqeSize, "the size field is {}, which does not fit its 6 bits",
                 second_word & 0xff);
  }
  return {};
}

Verdict decode_address_vector(ByteReader& reader, WorkRequest& request) {
  BaseVector base;
  if (!reader.take(base)) return missing_segment(request, "datagram");
  request.qkey = base.qkey.get();
  request.remote_qp = base.extended_and_qp.get() & 0xffffff;
  AddressVector& vector = request.destination;
  vector.dlid = base.dlid.get();
  vector.service_level = base.rate_and_service_level & 0xf;
  if (!(base.extended_and_qp.get() & MLX5_EXTENDED_UD_AV)) return {};

  VectorExtension extension;
  if (!reader.take(extension)) return missing_segment(request, "extended datagram");
  const uint32_t word = extension.global_gid_index_flow_label.get();
  vector.global = (word >> 30 & 1) != 0;
  vector.gid_index = word >> 20;
  vector.flow_label = word & 0xfffff;
  vector.traffic_class = extension.traffic_class;
  vector.hop_limit = extension.hop_limit;
  vector.dgid = extension.dgid;
  vector.mac = extension.mac;
  vector.udp_port = vector.dlid;
  return {};
}

uint32_t window_rights(uint8_t bits) {
  uint32_t rights = 0;
  if (bits & MLX5_WQE_MKEY_CONTEXT_ACCESS_FLAGS_REMOTE_READ) rights |= IBV_ACCESS_REMOTE_READ;
  if (bits & MLX5_WQE_MKEY_CONTEXT_ACCESS_FLAGS_REMOTE_WRITE) rights |= IBV_ACCESS_REMOTE_WRITE;
  if (bits & MLX5_WQE_MKEY_CONTEXT_ACCESS_FLAGS_ATOMIC) rights |= IBV_ACCESS_REMOTE_ATOMIC;
  return rights;
}

/// mlx5 has no opcodes for windows: libmlx5 binds and invalidates them with a UMR.
Verdict decode_umr(ByteReader& reader, WorkRequest& request) {
  UmrControlSegment control;
  KeyContextSegment context;
  if (!reader.take(control)) return missing_segment(request, "UMR control");
  if (!reader.take(context)) return missing_segment(request, "key context");

  WindowBinding& binding = request.binding;
  binding.window = request.extra_word;
  binding.new_tag = context.qp_and_tag.get();
  binding.type2 = control.changed_fields.get() & MLX5_WQE_UMR_CTRL_MKEY_MASK_QPN;
  if (context.free & MLX5_WQE_MKEY_CONTEXT_FREE) {
    if (binding.type2) request.operation = Operation::Invalidate;
    return {};
  }

  DataSegment target;
  if (!reader.take(target)) return missing_segment(request, "key list");
  if (!(control.flags & MLX5_WQE_UMR_CTRL_FLAG_INLINE) ||
      target.byte_count.get() != context.length.get()) {
    return broke(Rule::NotModelled, "a UMR other than a window's is not modelled");
  }
  binding.region_key = target.lkey.get();
  binding.address = target.address.get();
  binding.iova = context.iova.get();
  binding.length = context.length.get();
  binding.access = window_rights(context.access);
  return {};
}

}  // namespace

std::span<const OpcodeInfo> mlx5_opcodes() { return kOpcodes; }

Verdict Mlx5Format::decode(const WqeContext& context, WorkRequest& request) const {
  ByteReader reader(request.wqe());
  ControlSegment control;
  if (!reader.take(control)) return missing_segment(request, "control");
  request.opcode = control.modifier_index_opcode.get();
  request.signaled = control.flags & MLX5_WQE_CTRL_CQ_UPDATE;
  request.solicited = control.flags & MLX5_WQE_CTRL_SOLICITED;
  request.fence = (control.flags & 0xe0) > kSmallFence;
  request.extra_word = control.extra_word.get();

  Verdict opening = begin_decoding(kOpcodes, context.service, control.qp_and_size.get(), request);
  // A stale or byte-swapped WQE has all sorts of faults, and this one explains the rest.
  if (auto verdict = check_identity(context, control)) return verdict;
  if (opening) return opening;

  if (request.operation == Operation::Nop) return {};
  if (request.operation == Operation::BindWindow) return decode_umr(reader, request);
  if (context.service == Service::Xrc) {
    XrcSegment xrc;
    if (!reader.take(xrc)) return missing_segment(request, "XRC");
    request.remote_srq = xrc.srq.get() & 0xffffff;
  } else if (context.service == Service::Ud) {
    if (auto verdict = decode_address_vector(reader, request)) return verdict;
  }
  return decode_transfer(reader, context.service, 0, request);
}

}  // namespace hcasim::sim
