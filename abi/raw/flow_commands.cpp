#include <algorithm>

#include "abi/raw/raw_packets.hpp"
#include "sim/ethernet/switch.hpp"

namespace hcasim::abi {
namespace {

using sim::ethernet::Fields;
using sim::ethernet::FlowRule;
using sim::ethernet::Switch;
using Direction = Switch::Direction;
using Stage = FlowRule::Stage;

constexpr size_t kMostSpecs = 10;
constexpr uint16_t kLastMlx4Priority = 0xfff;
constexpr uint16_t kLastMlx5Priority = 15;

// The kernel's structures without their flexible arrays.
struct FlowRequest {
  uint32_t comp_mask;
  uint32_t qp_handle;
  uint32_t type;
  uint16_t size;
  uint16_t priority;
  uint8_t spec_count;
  std::array<uint8_t, 2> reserved;
  uint8_t port;
  uint32_t flags;
};
struct SpecHeader {
  uint32_t type;
  uint16_t size;
  uint16_t reserved;
};
static_assert(sizeof(FlowRequest) == sizeof(ib_uverbs_create_flow) &&
              sizeof(SpecHeader) == sizeof(ib_uverbs_flow_spec_hdr));

struct Spec {
  uint32_t type;
  Bytes body;
};

struct FlowObject final : Object {
  FlowObject(std::shared_ptr<QpObject> its_qp, Direction its_direction, const FlowRule& its_rule)
      : qp(std::move(its_qp)), direction(its_direction), rule(its_rule) {
    Switch::of(rule.qp->engine()).add(rule.qp->adapter(), direction, rule);
  }
  ~FlowObject() override {
    Switch::of(rule.qp->engine()).remove(rule.qp->adapter(), direction, rule);
  }

  std::shared_ptr<QpObject> qp;
  Direction direction;
  FlowRule rule;
};

template <class Filter>
struct Filters {
  Filter value{};
  Filter mask{};
};

/// A spec is a value and a mask, which may be shorter or longer than the kernel's own.
template <class Filter>
Result<Filters<Filter>> read_filters(Bytes body) {
  const size_t size = body.size() / 2;
  const size_t known = std::min(size, sizeof(Filter));
  const auto is_set = [](std::byte byte) { return byte != std::byte{}; };
  if (size == 0 || size % 4 != 0 || std::ranges::any_of(body.subspan(size + known), is_set)) {
    return Error{EINVAL};
  }
  Filters<Filter> filters;
  std::memcpy(&filters.value, body.data(), known);
  std::memcpy(&filters.mask, body.data() + size, known);
  return filters;
}

/// Turns specs into a rule, as mlx5_ib or mlx4_ib does.
class SpecReader {
 public:
  SpecReader(const Context& context, FlowRule& rule)
      : context_(context), is_mlx5_(context.profile().family == sim::Family::Mlx5), rule_(rule) {}

  Status read(const Spec& spec) {
    switch (spec.type) {
      case IBV_FLOW_SPEC_ETH: return read_ethernet(spec.body);
      case IBV_FLOW_SPEC_IPV4: return read_ipv4(spec.body);
      case IBV_FLOW_SPEC_TCP: return read_ports(spec.body, sim::ethernet::kTcp);
      case IBV_FLOW_SPEC_UDP: return read_ports(spec.body, sim::ethernet::kUdp);
      default: return is_mlx5_ ? read_mlx5_only(spec) : Error{EINVAL};
    }
  }

  /// mlx5_ib refuses an Ethernet type that the IP spec contradicts.
  Status check_ether_type() const {
    if (rule_.mask.ether_type == 0 || rule_.mask.ip_version == 0) return {};
    const uint16_t expected =
        rule_.value.ip_version == 4 ? sim::ethernet::kIpv4 : sim::ethernet::kIpv6;
    if (rule_.mask.ether_type != 0xffff || rule_.value.ether_type != expected) return Error{EINVAL};
    return {};
  }

 private:
  template <class Filter, class Copy>
  void apply(const Filters<Filter>& filters, Copy copy) {
    copy(filters.value, rule_.value);
    copy(filters.mask, rule_.mask);
  }

  void require(uint8_t Fields::*field, uint8_t value) {
    rule_.value.*field = value;
    rule_.mask.*field = 0xff;
  }

  Status set_protocol(uint8_t value, uint8_t mask) {
    if (mask == 0) return {};
    if (rule_.mask.protocol != 0 &&
        (rule_.mask.protocol != mask || rule_.value.protocol != value)) {
      return Error{EINVAL};
    }
    rule_.value.protocol = value;
    rule_.mask.protocol = mask;
    return {};
  }

  Status read_mlx5_only(const Spec& spec) {
    switch (spec.type) {
      case IBV_FLOW_SPEC_IPV6: return read_ipv6(spec.body);
      case IBV_FLOW_SPEC_ACTION_TAG: return read_tag(spec.body);
      case IBV_FLOW_SPEC_ACTION_DROP:
        rule_.drops = true;
        return spec.body.empty() ? Status{} : Error{EINVAL};
      case IBV_FLOW_SPEC_ESP: return Error{EOPNOTSUPP};
      case IBV_FLOW_SPEC_VXLAN_TUNNEL:
      case IBV_FLOW_SPEC_GRE:
      case IBV_FLOW_SPEC_MPLS: return context_.not_modelled("matching a tunnel's headers");
      default:
        if (spec.type & IBV_FLOW_SPEC_INNER) return context_.not_modelled("matching inner headers");
        return Error{EINVAL};
    }
  }

  Status read_ethernet(Bytes body) {
    HCASIM_TRY(filters, read_filters<ib_uverbs_flow_eth_filter>(body));
    apply(filters, [&](const ib_uverbs_flow_eth_filter& filter, Fields& fields) {
      fields.destination_mac = std::to_array(filter.dst_mac);
      fields.vlan = boost::endian::big_to_native(filter.vlan_tag);
      // mlx4_ib takes these two, and silently leaves them out of the rule.
      if (!is_mlx5_) return;
      fields.source_mac = std::to_array(filter.src_mac);
      fields.ether_type = boost::endian::big_to_native(filter.ether_type);
    });
    if (filters.mask.vlan_tag != 0) require(&Fields::has_customer_tag, 1);
    return {};
  }

  Status read_ipv4(Bytes body) {
    HCASIM_TRY(filters, read_filters<ib_uverbs_flow_ipv4_filter>(body));
    const ib_uverbs_flow_ipv4_filter& mask = filters.mask;
    if (mask.ttl != 0 || mask.flags != 0) return Error{is_mlx5_ ? EOPNOTSUPP : EINVAL};
    if (!is_mlx5_ && (mask.proto != 0 || mask.tos != 0)) return Error{EINVAL};
    require(&Fields::ip_version, 4);
    apply(filters, [](const ib_uverbs_flow_ipv4_filter& filter, Fields& fields) {
      std::memcpy(fields.source_ip.data(), &filter.src_ip, sizeof filter.src_ip);
      std::memcpy(fields.destination_ip.data(), &filter.dst_ip, sizeof filter.dst_ip);
      fields.traffic_class = filter.tos;
    });
    return set_protocol(filters.value.proto, mask.proto);
  }

  Status read_ipv6(Bytes body) {
    HCASIM_TRY(filters, read_filters<ib_uverbs_flow_ipv6_filter>(body));
    require(&Fields::ip_version, 6);
    apply(filters, [](const ib_uverbs_flow_ipv6_filter& filter, Fields& fields) {
      fields.source_ip = std::to_array(filter.src_ip);
      fields.destination_ip = std::to_array(filter.dst_ip);
      fields.flow_label = boost::endian::big_to_native(filter.flow_label);
      fields.traffic_class = filter.traffic_class;
    });
    if ((rule_.value.flow_label | rule_.mask.flow_label) >> 20) return Error{EINVAL};
    if (filters.mask.hop_limit != 0) return Error{EOPNOTSUPP};
    return set_protocol(filters.value.next_hdr, filters.mask.next_hdr);
  }

  Status read_ports(Bytes body, uint8_t protocol) {
    HCASIM_TRY(filters, read_filters<ib_uverbs_flow_tcp_udp_filter>(body));
    apply(filters, [](const ib_uverbs_flow_tcp_udp_filter& filter, Fields& fields) {
      fields.source_port = boost::endian::big_to_native(filter.src_port);
      fields.destination_port = boost::endian::big_to_native(filter.dst_port);
    });
    return set_protocol(protocol, 0xff);
  }

  Status read_tag(Bytes body) {
    uint32_t tag = 0;
    if (sizeof(SpecHeader) + body.size() != sizeof(ib_uverbs_flow_spec_action_tag) ||
        !ByteReader(body).take(tag) || tag >> 24) {
      return Error{EINVAL};
    }
    rule_.tag = tag;
    return {};
  }

  const Context& context_;
  bool is_mlx5_;
  FlowRule& rule_;
};

Result<std::vector<Spec>> split_specs(const FlowRequest& request, Bytes bytes) {
  if (request.spec_count > kMostSpecs) return Error{EINVAL};
  if (request.size > bytes.size()) return Error{ENOSPC};
  ByteReader reader(bytes.first(request.size));
  std::vector<Spec> specs;
  while (specs.size() < request.spec_count) {
    const Bytes rest = reader.rest();
    SpecHeader header{};
    if (!reader.peek(header) || header.size < sizeof header || header.reserved != 0 ||
        !reader.skip(header.size)) {
      return Error{EINVAL};
    }
    specs.push_back({header.type, rest.subspan(sizeof header, header.size - sizeof header)});
  }
  if (reader.remaining() != 0) return Error{EINVAL};
  return specs;
}

/// mlx5_ib puts a rule whose first spec takes only multicast after all others.
bool is_multicast_only(const std::vector<Spec>& specs, const FlowRule& rule) {
  if (specs.empty()) return false;
  if (specs.front().type == IBV_FLOW_SPEC_IPV4) return rule.value.destination_ip[0] >> 4 == 0xe;
  return specs.front().type == IBV_FLOW_SPEC_ETH && rule.mask.is_multicast() &&
         rule.value.is_multicast();
}

Status place_on_mlx5(const FlowRequest& request, const std::vector<Spec>& specs, FlowRule& rule) {
  if (request.priority > kLastMlx5Priority) return Error{ENOMEM};
  rule.level = 2 * request.priority + (rule.passes_on ? 0 : 1);
  if (!rule.passes_on && is_multicast_only(specs, rule)) rule.level = 2 * (kLastMlx5Priority + 1);
  return {};
}

/// On mlx4 a rule that does not trap is a sniffer of unicast, multicast or both.
Status place_on_mlx4(const FlowRequest& request, const std::vector<Spec>& specs, FlowRule& rule) {
  if ((request.flags & IBV_FLOW_ATTR_FLAGS_EGRESS) ||
      (rule.passes_on &&
       (request.type != IBV_FLOW_ATTR_NORMAL || specs.size() > 1 || request.priority != 0))) {
    return Error{EOPNOTSUPP};
  }
  if (request.priority > kLastMlx4Priority) return Error{EINVAL};
  constexpr uint32_t kFirstTrappingLevel = 2;
  rule.level = kFirstTrappingLevel + request.priority;
  if (!rule.passes_on) return {};

  auto mask = rule.mask.destination_mac;
  mask[0] &= ~1;
  if (mask != decltype(mask){} || (!specs.empty() && specs.front().type != IBV_FLOW_SPEC_ETH)) {
    return Error{EINVAL};
  }
  rule.level = rule.mask.is_multicast() ? 1 : 0;
  rule.mask = {.destination_mac = rule.mask.destination_mac};
  return {};
}

Result<FlowRule> make_rule(const Context& context, const FlowRequest& request,
                           const std::vector<Spec>& specs) {
  const bool is_mlx5 = context.profile().family == sim::Family::Mlx5;
  FlowRule rule{.passes_on = (request.flags & IBV_FLOW_ATTR_FLAGS_DONT_TRAP) != 0};
  if (request.type == IBV_FLOW_ATTR_NORMAL) {
    SpecReader reader(context, rule);
    for (const Spec& spec : specs) HCASIM_CHECK(reader.read(spec));
    HCASIM_CHECK(reader.check_ether_type());
  }
  HCASIM_CHECK(is_mlx5 ? place_on_mlx5(request, specs, rule) : place_on_mlx4(request, specs, rule));

  // The other types take no notice of specs or priorities.
  const Fields multicast{.destination_mac = {1}};
  switch (request.type) {
    case IBV_FLOW_ATTR_NORMAL: return rule;
    case IBV_FLOW_ATTR_SNIFFER: return FlowRule{.stage = Stage::Sniffer, .passes_on = true};
    case IBV_FLOW_ATTR_MC_DEFAULT:
      return FlowRule{.stage = Stage::Default, .mask = multicast, .value = multicast};
    case IBV_FLOW_ATTR_ALL_DEFAULT: return FlowRule{.stage = Stage::Default, .level = 1};
    default: return Error{EINVAL};
  }
}

Status check_flow_request(const FlowRequest& request) {
  constexpr uint32_t kFlags = IBV_FLOW_ATTR_FLAGS_DONT_TRAP | IBV_FLOW_ATTR_FLAGS_EGRESS;
  const bool is_default =
      request.type == IBV_FLOW_ATTR_ALL_DEFAULT || request.type == IBV_FLOW_ATTR_MC_DEFAULT;
  if (request.comp_mask != 0 || (request.flags & ~kFlags) || (is_default && request.flags != 0) ||
      request.reserved != decltype(request.reserved){} || request.port != sim::kPortNumber) {
    return Error{EINVAL};
  }
  return {};
}

Status check_mlx5_flow(const sim::Qp& qp, Direction direction, const FlowRule& rule) {
  const bool receives = qp.config().raw->spreading || qp.config().receive_queue.ring().count > 0;
  if (direction == Direction::Ingress && !rule.drops && !receives) return Error{EINVAL};
  const FlowRule* const twin = Switch::of(qp.engine()).twin_of(qp.adapter(), direction, rule);
  if (twin != nullptr &&
      (twin->drops != rule.drops || (rule.tag && rule.tag != twin->tag.value_or(0)))) {
    return Error{EEXIST};
  }
  return {};
}

}  // namespace

Status create_flow(const Call& call) {
  Context& context = call.context();
  HCASIM_TRY(bytes, call.bytes(UVERBS_ATTR_CORE_IN));
  ByteReader reader(bytes);
  FlowRequest request{};
  if (!reader.take(request)) return Error{ENOSPC};
  HCASIM_CHECK(check_flow_request(request));
  HCASIM_TRY(object, context.objects().get<QpObject>(request.qp_handle));
  sim::Qp& qp = *object->body->qp;
  if (qp.service() == sim::Service::Ud) return context.not_modelled("a flow rule on a UD QP");
  if (qp.service() != sim::Service::RawPacket) return Error{EINVAL};

  HCASIM_TRY(specs, split_specs(request, reader.rest()));
  HCASIM_TRY(rule, make_rule(context, request, specs));
  rule.qp = &qp;
  const bool is_egress = request.flags & IBV_FLOW_ATTR_FLAGS_EGRESS;
  if (is_egress && rule.stage == Stage::Sniffer) return context.not_modelled("an egress sniffer");
  const Direction direction = is_egress ? Direction::Egress : Direction::Ingress;
  if (context.profile().family == sim::Family::Mlx5) {
    HCASIM_CHECK(check_mlx5_flow(qp, direction, rule));
  }
  return publish(call, std::make_shared<FlowObject>(object, direction, rule),
                 ib_uverbs_create_flow_resp{.flow_handle = context.objects().next_handle()});
}

Status destroy_flow(const Call& call) {
  HCASIM_TRY(request, call.request<ib_uverbs_destroy_flow>());
  if (request.comp_mask != 0) return Error{EINVAL};
  return call.context().objects().destroy<FlowObject>(request.flow_handle);
}

}  // namespace hcasim::abi
