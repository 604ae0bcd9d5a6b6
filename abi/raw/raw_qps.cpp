#include <bit>

#include <rdma/mlx4-abi.h>
#include <rdma/mlx5-abi.h>

#include "abi/raw/raw_packets.hpp"
#include "sim/ethernet/wqe.hpp"

namespace hcasim::abi {
namespace {

using sim::Family;
using sim::ethernet::RawQueue;
using sim::ethernet::Spreading;

constexpr uint32_t kRawPacketQps = 1U << IBV_QPT_RAW_PACKET;

constexpr uint64_t kHashIpv4 = IBV_RX_HASH_SRC_IPV4 | IBV_RX_HASH_DST_IPV4;
constexpr uint64_t kHashIpv6 = IBV_RX_HASH_SRC_IPV6 | IBV_RX_HASH_DST_IPV6;
constexpr uint64_t kHashTcp = IBV_RX_HASH_SRC_PORT_TCP | IBV_RX_HASH_DST_PORT_TCP;
constexpr uint64_t kHashUdp = IBV_RX_HASH_SRC_PORT_UDP | IBV_RX_HASH_DST_PORT_UDP;
constexpr uint64_t kHashFields = kHashIpv4 | kHashIpv6 | kHashTcp | kHashUdp;

template <class Response>
void describe_hash_and_tso(const sim::Adapter& adapter, Response& response) {
  response.rss_caps.rx_hash_fields_mask = kHashFields;
  response.rss_caps.rx_hash_function = IBV_RX_HASH_FUNC_TOEPLITZ;
  response.tso_caps.max_tso = sim::ethernet::largest_send(adapter.profile().family);
  response.tso_caps.supported_qpts = kRawPacketQps;
}

/// mlx4 hashes both addresses or none, both ports or none, and ports only with addresses.
Status read_mlx4_hash(const Call& call, uint32_t create_flags, Spreading& spreading) {
  HCASIM_TRY(request, call.vendor_request<mlx4_ib_create_qp_rss>());
  const uint64_t fields = request.rx_hash_fields_mask;
  const auto is_halved = [&](uint64_t pair) { return std::has_single_bit(fields & pair); };
  if (create_flags != 0 || request.comp_mask != 0 ||
      request.rx_hash_function != IBV_RX_HASH_FUNC_TOEPLITZ || (fields & ~kHashFields) ||
      is_halved(kHashIpv4) || is_halved(kHashIpv6) || is_halved(kHashTcp) || is_halved(kHashUdp) ||
      (fields != 0 && !(fields & (kHashIpv4 | kHashIpv6)))) {
    return Error{EOPNOTSUPP};
  }
  spreading.key = std::to_array(request.rx_hash_key);
  spreading.fields = fields;
  return {};
}

/// mlx5 hashes any of the fields of one IP version and one transport.
Status read_mlx5_hash(const Call& call, uint32_t create_flags, RawQueue& queue,
                      Spreading& spreading) {
  HCASIM_TRY(request, call.vendor_request<mlx5_ib_create_qp_rss>());
  const uint64_t fields = request.rx_hash_fields_mask;
  if ((request.flags & MLX5_QP_FLAG_TUNNEL_OFFLOADS) || (fields & IBV_RX_HASH_IPSEC_SPI)) {
    return call.context().not_modelled("hashing a tunnel's headers");
  }
  if (take_loopback_flags(request.flags, queue) != 0 || create_flags != 0) return Error{EINVAL};
  if (request.comp_mask != 0 || (fields & IBV_RX_HASH_INNER) ||
      request.rx_hash_function != IBV_RX_HASH_FUNC_TOEPLITZ) {
    return Error{EOPNOTSUPP};
  }
  if (request.rx_key_len != spreading.key.size() || (fields == 0 && spreading.table.size() > 1) ||
      ((fields & kHashIpv4) && (fields & kHashIpv6)) ||
      ((fields & kHashTcp) && (fields & kHashUdp))) {
    return Error{EINVAL};
  }
  std::copy_n(request.rx_hash_key, spreading.key.size(), spreading.key.begin());
  spreading.fields = fields;
  return call.respond_as_vendor(mlx5_ib_create_qp_resp{});
}

}  // namespace

void describe_raw_packets(const sim::Adapter& adapter, ib_uverbs_ex_query_device_resp& response) {
  if (!adapter.identity.is_ethernet()) return;
  const sim::Profile& profile = adapter.profile();
  constexpr uint32_t kBoth = IBV_DEVICE_RAW_IP_CSUM | IBV_DEVICE_MANAGED_FLOW_STEERING;
  response.base.device_cap_flags |= kBoth;
  response.device_cap_flags_ex |= kBoth;
  response.raw_packet_caps = IBV_RAW_PACKET_CAP_SCATTER_FCS;
  if (profile.family == Family::Mlx5) {
    response.device_cap_flags_ex |= IBV_DEVICE_RAW_SCATTER_FCS;
    response.raw_packet_caps |= IBV_RAW_PACKET_CAP_IP_CSUM | IBV_RAW_PACKET_CAP_CVLAN_STRIPPING;
  }
  response.rss_caps = {.supported_qpts = kRawPacketQps,
                       .max_rwq_indirection_tables = profile.max_qp,
                       .max_rwq_indirection_table_size = largest_indirection_table(profile.family)};
  response.max_wq_type_rq = profile.max_qp;
}

void describe_raw_packets(const sim::Adapter& adapter, mlx4_uverbs_ex_query_device_resp& response) {
  if (adapter.identity.is_ethernet()) describe_hash_and_tso(adapter, response);
}

void describe_raw_packets(const sim::Adapter& adapter, mlx5_ib_query_device_resp& response) {
  if (!adapter.identity.is_ethernet()) return;
  describe_hash_and_tso(adapter, response);
  response.mlx5_ib_support_multi_pkt_send_wqes = MLX5_IB_ALLOW_MPW | MLX5_IB_SUPPORT_EMPW;
  response.striding_rq_caps = {.min_single_stride_log_num_of_bytes = kShortestStrideLog2,
                               .max_single_stride_log_num_of_bytes = kLongestStrideLog2,
                               .min_single_wqe_log_num_of_strides = kFewestStridesLog2,
                               .max_single_wqe_log_num_of_strides = kMostStridesLog2,
                               .supported_qpts = kRawPacketQps};
}

Status plan_raw_qp(const Context& context, uint32_t create_flags, sim::QpConfig& config) {
  uint32_t known = IBV_QP_CREATE_BLOCK_SELF_MCAST_LB;
  if (context.profile().family == Family::Mlx5) {
    known |= IBV_QP_CREATE_SCATTER_FCS | IBV_QP_CREATE_CVLAN_STRIPPING;
  }
  if (create_flags & ~known) return Error{EOPNOTSUPP};
  config.raw = std::make_shared<RawQueue>(
      RawQueue{.domain = &context,
               .strips_vlan = (create_flags & IBV_QP_CREATE_CVLAN_STRIPPING) != 0,
               .keeps_check_sequence = (create_flags & IBV_QP_CREATE_SCATTER_FCS) != 0});
  return {};
}

uint32_t take_loopback_flags(uint32_t flags, RawQueue& queue) {
  queue.loops_back_unicast = (flags & MLX5_QP_FLAG_TIR_ALLOW_SELF_LB_UC) != 0;
  queue.loops_back_multicast = (flags & MLX5_QP_FLAG_TIR_ALLOW_SELF_LB_MC) != 0;
  return flags & ~(MLX5_QP_FLAG_TIR_ALLOW_SELF_LB_UC | MLX5_QP_FLAG_TIR_ALLOW_SELF_LB_MC);
}

Status plan_rss_qp(const Call& call, const ib_uverbs_ex_create_qp& request, QpBody& body,
                   sim::QpConfig& config) {
  Context& context = call.context();
  const bool is_mlx5 = context.profile().family == Family::Mlx5;
  HCASIM_TRY(table, context.objects().get<IndirectionTable>(request.rwq_ind_tbl_handle));
  if (request.max_recv_wr != 0 || request.max_recv_sge != 0 || request.is_srq) return Error{EINVAL};
  HCASIM_TRY(pd, context.objects().get<PdObject>(request.pd_handle));
  if (request.qp_type != IBV_QPT_RAW_PACKET || request.max_send_wr != 0) {
    return Error{is_mlx5 ? EINVAL : EOPNOTSUPP};
  }
  body.dependencies = {pd, table};
  config.pd = pd->number();
  config.raw = std::make_shared<RawQueue>(RawQueue{.domain = &context, .spreading = Spreading{}});
  Spreading& spreading = *config.raw->spreading;
  for (const auto& wq : table->queues) spreading.table.push_back(&*wq->qp);
  return is_mlx5 ? read_mlx5_hash(call, request.create_flags, *config.raw, spreading)
                 : read_mlx4_hash(call, request.create_flags, spreading);
}

bool is_stateless_rss(const sim::Qp& qp) {
  return qp.config().raw && qp.config().raw->spreading &&
         qp.adapter().profile().family == Family::Mlx5;
}

Status check_raw_transition(const sim::Qp& qp, ibv_qp_state next) {
  if (!qp.config().raw) return {};
  const bool is_mlx5 = qp.adapter().profile().family == Family::Mlx5;
  const ibv_qp_state state = qp.state();
  if (qp.config().raw->spreading) {
    if (is_mlx5) return Error{ENOSYS, "an mlx5 RSS QP has no states"};
    if ((state == IBV_QPS_RESET && next == IBV_QPS_INIT) ||
        (state == IBV_QPS_INIT && next == IBV_QPS_RTR)) {
      return {};
    }
    return Error{EOPNOTSUPP, "an mlx4 RSS QP goes from RESET to INIT to RTR, and no further"};
  }
  if (is_mlx5 && state == IBV_QPS_SQE && next == IBV_QPS_RTS) {
    return Error{EINVAL, "an mlx5 raw packet QP leaves SQE only by way of RESET"};
  }
  return {};
}

}  // namespace hcasim::abi
