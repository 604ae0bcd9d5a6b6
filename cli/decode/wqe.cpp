#include "cli/decode/explainers.hpp"
#include "sim/format/names.hpp"
#include "sim/mlx4/format.hpp"
#include "sim/mlx4/layout.hpp"
#include "sim/mlx5/format.hpp"
#include "sim/mlx5/layout.hpp"

namespace hcasim::decode {
namespace {

using namespace sim;

constexpr size_t kBlockSize = MLX5_SEND_WQE_BB;

/// The two words that both families start with.
struct Head {
  explicit Head(Bytes wqe) : first(view<Be32>(wqe).get()), second(view<Be32>(wqe, 4).get()) {}

  size_t size() const { return std::max(claimed_size(second), kSegmentSize); }
  // These two are mlx5's.
  uint32_t qp() const { return second >> 8; }
  uint16_t index() const { return first >> 8; }

  uint32_t first;
  uint32_t second;
};

/// A WQE, decoded as if it stood on the QP and in the domain that it names itself.
struct Decoded {
  Decoded(Bytes wqe, Family family, Service service, uint16_t index);
  Decoded(const Decoded&) = delete;

  WorkRequest request;
  Verdict verdict;
};

Decoded::Decoded(Bytes wqe, Family family, Service service, uint16_t index) {
  request.bytes.assign(wqe.begin(), wqe.end());
  WqeContext context{.service = service, .qp = Head(wqe).qp(), .pd = 0, .index = index};
  if (family == Family::Mlx5) {
    verdict = Mlx5Format().decode(context, request);
  } else {
    // A real adapter may have a second port.
    const uint32_t port_and_pd = view<Be32>(wqe, kSegmentSize).get();
    if (service == Service::Ud && port_and_pd >> 24 == 2) {
      request.bytes[kSegmentSize] = std::byte{kPortNumber};
    }
    context.pd = port_and_pd & 0xffffff;
    verdict = Mlx4Format().decode(context, request);
    request.bytes.assign(wqe.begin(), wqe.end());
  }
  if (!verdict && is_atomic(request.operation) && request.remote_address % 8 != 0) {
    verdict = broke(Rule::AtomicAlignment, "the remote address {:#x} is not a multiple of 8",
                    request.remote_address);
  }
}

/// Nothing in a WQE names its transport, but what UD and XRC add looks like no RC segment.
Service guess_service(Bytes wqe, Family family) {
  const Decoded as_rc(wqe, family, Service::Rc, Head(wqe).index());
  const bool is_send = as_rc.request.operation == Operation::Send;
  if (is_local(as_rc.request.operation)) return Service::Rc;

  if (family == Family::Mlx4) {
    if (view<mlx4::ControlSegment>(wqe).srq_and_flags.get() >> 8 != 0) return Service::Xrc;
    const auto datagram = view<mlx4::DatagramSegment>(wqe, kSegmentSize);
    const uint32_t port = datagram.port_and_pd.get() >> 24;
    const bool has_vector = (port == 1 || port == 2) && datagram.reserved == 0;
    return is_send && has_vector ? Service::Ud : Service::Rc;
  }

  const auto first = view<DataSegment>(wqe, kSegmentSize);
  if (is_send && (first.byte_count.get() & kInlineFlag) && !as_rc.verdict) return Service::Rc;
  // No segment of a send has the key 0.
  if (first.lkey.get() != 0 || wqe.size() <= 2 * sizeof first) return Service::Rc;
  if (first.address.get() == 0) return first.byte_count.get() != 0 ? Service::Xrc : Service::Rc;
  return is_send ? Service::Ud : Service::Rc;
}

Service service_of(Bytes wqe, const Options& options) {
  return options.service ? *options.service : guess_service(wqe, options.family_or_default());
}

std::string operands(const WorkRequest& request) {
  if (request.masked_size != 0 && request.operation == Operation::FetchAdd) {
    return hex_field("add", request.swap_or_add) +
           hex_field("boundary", request.masks.swap_or_boundary);
  }
  if (request.masked_size != 0) {
    return hex_field("compare", request.compare) + hex_field("its mask", request.masks.compare) +
           hex_field("swap", request.swap_or_add) +
           hex_field("its mask", request.masks.swap_or_boundary);
  }
  if (request.operation == Operation::FetchAdd) return hex_field("add", request.swap_or_add);
  if (request.operation == Operation::CompareSwap) {
    return hex_field("compare", request.compare) + hex_field("swap", request.swap_or_add);
  }
  if (request.operation == Operation::Invalidate) return hex_field("key", request.extra_word);
  if (request.operation != Operation::BindWindow) return "";
  const WindowBinding& binding = request.binding;
  return hex_field("window", binding.window) +
         field("bound to", text("{:#x} + {}, lkey {:#x}, access {:#x}", binding.address,
                                binding.length, binding.region_key, binding.access));
}

std::string judgement(const Verdict& verdict) {
  if (!verdict) return "  no rule is broken that shows in the bytes alone\n";
  const RuleInfo& rule = info(verdict->rule);
  return text("  {} [{}] {}\n  fix: {}\n", name_of(rule.severity), rule.id, verdict->detail,
              rule.fix);
}

std::string explain_wqe(Bytes wqe, uint16_t index, const std::string& place,
                        const Options& options) {
  const Family family = options.family_or_default();
  const Service service = service_of(wqe, options);
  const auto [request, verdict] = Decoded(wqe, family, service, index);
  const Head head(wqe);

  std::string lines = text("{} WQE ({}), on {}{}\n", name_of(family), place, name_of(service),
                           options.service ? "" : " by its looks (see --qp-type)");
  lines +=
      field("opcode", text("{:#04x}, {}", request.opcode, opcode_name(family, request.opcode)));
  const uint32_t size = claimed_size(head.second);
  lines += field("size", text("{} ({} bytes)", size / kSegmentSize, size));
  if (family == Family::Mlx5) {
    lines += hex_field("QP", head.qp()) + field("index", text("{}", head.index()));
  } else {
    lines += field("owner bit", text("{}", head.first >> 31));
  }
  return lines + operands(request) + describe(request, index) + judgement(verdict);
}

/// Whether `rest` starts with another WQE of the ring that holds `before`.
bool holds_next(Bytes rest, const Head& before, const Options& options) {
  const Head head(rest);
  if (claimed_size(head.second) == 0 || head.size() > rest.size()) return false;
  if (options.family_or_default() == Family::Mlx5) return head.qp() == before.qp();
  return wqe_likelihood(rest, options) > 0;
}

Status check_size(Bytes bytes, const Options& options) {
  if (bytes.size() < kSegmentSize) {
    return Error{EINVAL, text("too short: it has {} bytes, but a control segment alone has {}",
                              bytes.size(), kSegmentSize)};
  }
  if (const size_t claimed = Head(bytes).size(); bytes.size() < claimed) {
    std::vector<std::byte> reversed(bytes.begin(), bytes.end());
    reverse_groups(reversed, sizeof(Be32));
    return Error{EINVAL,
                 text("too short: it has {} bytes, but the WQE's size field of {} claims {}{}",
                      bytes.size(), claimed / kSegmentSize, claimed,
                      wqe_likelihood(reversed, options) > 0
                          ? "; it makes sense with each word reversed, so either the WQE or the "
                            "dump is in host byte order (see --byte-order)"
                          : "")};
  }
  if (bytes.size() % kSegmentSize != 0) {
    return Error{EINVAL, text("it has {} bytes, which are no whole segments of {}", bytes.size(),
                              kSegmentSize)};
  }
  return {};
}

}  // namespace

int wqe_likelihood(Bytes bytes, const Options& options) {
  const Head head(bytes);
  if (bytes.size() < head.size()) return 0;
  const Bytes wqe = bytes.first(head.size());
  const auto [request, verdict] =
      Decoded(wqe, options.family_or_default(), service_of(wqe, options), head.index());
  if (request.operation == Operation::Nop) return !verdict && wqe.size() == kSegmentSize ? 1 : 0;
  return verdict ? 1 : 2;
}

Result<std::string> explain_wqes(Bytes bytes, const std::string& place, const Options& options) {
  HCASIM_CHECK(check_size(bytes, options));
  const bool has_index = options.family_or_default() == Family::Mlx5;
  std::string lines;
  uint16_t index = has_index ? Head(bytes).index() : 0;
  for (size_t offset = 0;;) {
    const Bytes rest = bytes.subspan(offset);
    const Head head(rest);
    const std::string where = offset == 0 ? place : text("{}, at byte {}", place, offset);
    lines += explain_wqe(rest.first(head.size()), index, where, options);

    const size_t taken = std::min(round_up(head.size(), kBlockSize), uint64_t{rest.size()});
    const Bytes next = rest.subspan(taken);
    if (!holds_next(next, head, options)) {
      if (is_zero(next)) return lines;
      return lines + text("  note: the last {} bytes are no further WQE\n", next.size());
    }
    // Another index may be left from the lap before, but the same one is a mistake.
    const bool is_own = has_index && Head(next).index() != head.index();
    index = is_own ? Head(next).index() : index + taken / kBlockSize;
    offset += taken;
    lines += "\n";
  }
}

}  // namespace hcasim::decode
