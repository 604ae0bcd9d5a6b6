#include "cli/decode/explainers.hpp"
#include "sim/format/names.hpp"
#include "sim/mlx4/layout.hpp"
#include "sim/mlx5/layout.hpp"

namespace hcasim::decode {
namespace {

using sim::Family;
namespace mlx4 = sim::mlx4;
namespace mlx5 = sim::mlx5;

constexpr uint32_t kNumberMask = 0xffffff;
/// Both scatter bits at once mark the title of a compressed block.
constexpr uint8_t kFormatMask = MLX5_INLINE_SCATTER_32 | MLX5_INLINE_SCATTER_64;

/// What one CQE says, in a few words and field by field.
struct Reading {
  std::string kind;
  std::string fields;
  int likelihood = 0;
};

std::string opcode_field(Family family, uint8_t opcode) {
  return field("WQE opcode", text("{:#04x}, {}", opcode, sim::opcode_name(family, opcode)));
}

std::string index_field(Be16 index) {
  return field("WQE index", text("{0} ({0:#x})", index.get()));
}

std::string extra_field(sim::Extra extra, Be32 word) {
  if (extra == sim::Extra::None) return "";
  return hex_field(extra == sim::Extra::Immediate ? "immediate" : "invalidated key", word.get());
}

/// The receives that a family's opcodes tell apart, in the order that both number them.
struct ReceiveKind {
  const char* name;
  sim::Extra extra;
};
constexpr std::array kReceiveKinds{
    ReceiveKind{"receive of a WRITE with immediate", sim::Extra::Immediate},
    ReceiveKind{"receive of a SEND", sim::Extra::None},
    ReceiveKind{"receive of a SEND with immediate", sim::Extra::Immediate},
    ReceiveKind{"receive of a SEND with invalidate", sim::Extra::InvalidateKey}};

std::string mlx5_scatter_field(const mlx5::Cqe& cqe) {
  switch (cqe.kind_and_owner & kFormatMask) {
    case MLX5_INLINE_SCATTER_32: return field("data", "in the first 32 bytes of this CQE");
    case MLX5_INLINE_SCATTER_64: return field("data", "in the first half of this 128-byte entry");
    default: return "";
  }
}

Reading read_mlx5_error(const mlx5::Cqe& cqe, bool is_send, std::string fields) {
  const uint64_t syndromes = cqe.timestamp.get();
  const auto syndrome = static_cast<uint8_t>(syndromes);
  fields += explain_syndromes(syndrome, syndromes >> 8, static_cast<uint8_t>(syndromes >> 24));
  return {is_send ? "send failed" : "receive failed", fields, is_known_syndrome(syndrome) ? 2 : 0};
}

Reading read_mlx5(const mlx5::Cqe& cqe) {
  const uint8_t kind = cqe.kind_and_owner >> 4;
  const uint32_t qp = cqe.opcode_and_qp.get() & kNumberMask;
  std::string fields = field("owner bit", text("{}", cqe.kind_and_owner & MLX5_CQE_OWNER_MASK));
  if (kind == MLX5_CQE_INVALID) return {"invalid, so the device has not written it", fields, 1};
  if (kind == MLX5_CQE_RESIZE_CQ) return {"the last before a resize", fields, 0};
  const bool is_error = kind == MLX5_CQE_REQ_ERR || kind == MLX5_CQE_RESP_ERR;
  if (!is_error && kind > MLX5_CQE_RESP_SEND_INV) {
    return {text("opcode {:#x}, which hcasim does not know", kind), fields, 0};
  }
  if ((cqe.kind_and_owner & kFormatMask) == kFormatMask) {
    return {"compressed, which hcasim does not decode", fields, 0};
  }

  const bool is_send = kind == MLX5_CQE_REQ || kind == MLX5_CQE_REQ_ERR;
  fields += hex_field("QP", qp) + index_field(cqe.wqe_index);
  if (is_send) fields += opcode_field(Family::Mlx5, cqe.opcode_and_qp.get() >> 24);
  fields += hex_field("user index or SRQ", cqe.user_index.get() & kNumberMask);
  if (is_error) return read_mlx5_error(cqe, is_send, fields);

  fields += field("byte count", text("{}", cqe.byte_count.get())) + mlx5_scatter_field(cqe);
  fields += field("timestamp", text("{}", cqe.timestamp.get()));
  const int likelihood = qp != 0 && cqe.byte_count.get() <= sim::kMaxMessageSize ? 1 : 0;
  if (is_send) return {"send succeeded", fields, likelihood};

  const ReceiveKind& receive = kReceiveKinds[kind - MLX5_CQE_RESP_WR_IMM];
  fields += extra_field(receive.extra, cqe.extra_word);
  if (!(cqe.kind_and_owner & MLX5_INLINE_SCATTER_32)) {
    const uint32_t source = cqe.origin.grh_level_and_qp.get();
    fields += field("source", text("LID {:#x}, QP {:#x}, SL {}{}", cqe.origin.source_lid.get(),
                                   source & kNumberMask, source >> 24 & 0xf,
                                   (source >> 28 & 3) != 0 ? ", with a GRH" : ""));
  }
  return {receive.name, fields, likelihood};
}

Reading read_mlx4(const mlx4::Cqe& cqe) {
  const uint8_t opcode = cqe.owner_and_opcode & MLX4_CQE_OPCODE_MASK;
  const bool is_send = (cqe.owner_and_opcode & MLX4_CQE_IS_SEND_MASK) != 0;
  const uint32_t qp = cqe.qp.get() & kNumberMask;
  std::string fields = field("owner bit", text("{}", cqe.owner_and_opcode >> 7));
  if (opcode == MLX4_CQE_OPCODE_RESIZE) return {"the last before a resize", fields, 0};
  if (qp == 0) return {"of no QP, so the device has not written it", fields, 0};

  fields += hex_field("QP", qp) + index_field(cqe.wqe_index);
  if (opcode == MLX4_CQE_OPCODE_ERROR) {
    fields += explain_syndromes(cqe.syndrome, cqe.vendor_syndrome, std::nullopt);
    return {is_send ? "send failed" : "receive failed", fields,
            is_known_syndrome(cqe.syndrome) ? 2 : 0};
  }
  if (!is_send && opcode >= kReceiveKinds.size()) {
    return {text("receive opcode {:#x}, which hcasim does not know", opcode), fields, 0};
  }

  if (is_send) fields += opcode_field(Family::Mlx4, opcode);
  const uint32_t shared = cqe.level_and_source_lid.get();
  const uint64_t timestamp =
      uint64_t{shared} << 16 | boost::endian::load_big_u16(cqe.timestamp_low.data());
  fields += field("byte count", text("{}", cqe.byte_count.get()));
  fields += field("timestamp", text("{}, if the CQ has timestamps", timestamp));
  const int likelihood = cqe.byte_count.get() <= sim::kMaxMessageSize ? 1 : 0;
  if (is_send) return {"send succeeded", fields, likelihood};

  const uint32_t source = cqe.grh_and_source_qp.get();
  fields += extra_field(kReceiveKinds[opcode].extra, cqe.extra_word);
  fields += field("source", text("QP {:#x}{}; LID {:#x} and SL {}, unless the CQ has timestamps",
                                 source & kNumberMask, source >> 31 != 0 ? ", with a GRH" : "",
                                 shared & 0xffff, shared >> 28));
  return {kReceiveKinds[opcode].name, fields, likelihood};
}

size_t cqe_size(Family family) {
  return family == Family::Mlx4 ? sizeof(mlx4::Cqe) : sizeof(mlx5::Cqe);
}

/// A ring's entries may be twice as large as a CQE, which then fills the second half.
size_t stride_of(Bytes bytes, const Options& options) {
  if (options.cqe_size != 0) return options.cqe_size;
  const size_t size = cqe_size(options.family_or_default());
  if (bytes.empty() || bytes.size() % (2 * size) != 0) return size;
  const uint8_t format = view<mlx5::Cqe>(bytes, size).kind_and_owner & kFormatMask;
  const bool holds_data = size == sizeof(mlx5::Cqe) && format == MLX5_INLINE_SCATTER_64;
  const bool is_padded = is_zero(bytes.first(size)) && !is_zero(bytes.subspan(size, size));
  return holds_data || is_padded ? 2 * size : size;
}

Reading read_entry(Bytes entry, Family family) {
  const Bytes cqe = entry.last(cqe_size(family));
  if (is_zero(cqe)) return {"all zeros, so the device has not written it", "", 0};
  return family == Family::Mlx4 ? read_mlx4(view<mlx4::Cqe>(cqe)) : read_mlx5(view<mlx5::Cqe>(cqe));
}

Status check_cqe_size(size_t found, size_t stride, const Options& options) {
  const Family family = options.family_or_default();
  if (stride != cqe_size(family) && stride != 2 * cqe_size(family)) {
    return Error{EINVAL, text("an {} CQE has {} or {} bytes, not {}", sim::name_of(family),
                              cqe_size(family), 2 * cqe_size(family), stride)};
  }
  if (found != 0 && found % stride == 0) return {};
  const bool may_be_mlx4 = !options.family && found == sizeof(mlx4::Cqe);
  return Error{EINVAL, text("too {}: it has {} bytes, but an {} CQE has {}{}",
                            found < stride ? "short" : "long", found, sim::name_of(family), stride,
                            may_be_mlx4 ? "; if it is a ConnectX-3's, give --family mlx4" : "")};
}

}  // namespace

int cqe_likelihood(Bytes bytes, const Options& options) {
  const size_t stride = stride_of(bytes, options);
  if (!check_cqe_size(bytes.size(), stride, options)) return 0;
  return read_entry(bytes.first(stride), options.family_or_default()).likelihood;
}

Result<std::string> explain_cqes(Bytes bytes, const std::string& place, const Options& options) {
  const Family family = options.family_or_default();
  const size_t stride = stride_of(bytes, options);
  HCASIM_CHECK(check_cqe_size(bytes.size(), stride, options));

  const size_t count = bytes.size() / stride;
  std::string lines;
  for (size_t i = 0; i < count; ++i) {
    const Reading reading = read_entry(bytes.subspan(i * stride, stride), family);
    lines += text("{}{} CQE{} of {} bytes ({}): {}\n{}", i > 0 ? "\n" : "", sim::name_of(family),
                  count > 1 ? text(" {}/{}", i + 1, count) : "", stride, place, reading.kind,
                  reading.fields);
  }
  if (count % 2 == 0 && options.cqe_size == 0 && stride == cqe_size(family)) {
    lines += text("  note: if the CQ has entries of {0} bytes, give --cqe-size {0}\n", 2 * stride);
  }
  return lines;
}

}  // namespace hcasim::decode
