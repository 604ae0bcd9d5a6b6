#include <algorithm>
#include <bit>

#include <infiniband/mlx5dv.h>
#include <rdma/mlx5_user_ioctl_cmds.h>

#include "abi/devx/firmware.hpp"
#include "abi/mlx5/memory_methods.hpp"
#include "abi/mlx5/uars.hpp"
#include "abi/raw/raw_packets.hpp"
#include "abi/uverbs/commands.hpp"
#include "abi/uverbs/context.hpp"
#include "sim/format/segments.hpp"

namespace hcasim::abi {
namespace {

using Layout = sim::ReceiveQueue::Layout;

constexpr uint32_t kCacheLineSize = 64;
constexpr uint32_t kUserIndexMask = 0xffffff;

/// The data fills the half of the CQE that its fields do not need.
uint32_t scatter_size(const sim::Cq& cq) { return cq.config().ring.stride / 2; }

/// Only a port of an embedded switch has anything to tell.
Status query_switch_port(const Call& call) {
  HCASIM_TRY(port, call.value(MLX5_IB_ATTR_QUERY_PORT_PORT_NUM));
  if (port != sim::kPortNumber) return Error{EINVAL};
  return call.output(MLX5_IB_ATTR_QUERY_PORT, {});
}

Result<sim::mlx5::MiniCqeFormat> mini_cqe_format(uint8_t format) {
  using sim::mlx5::MiniCqeFormat;
  switch (format) {
    case MLX5_IB_CQE_RES_FORMAT_HASH: return MiniCqeFormat::Hash;
    case MLX5_IB_CQE_RES_FORMAT_CSUM: return MiniCqeFormat::Checksum;
    case MLX5_IB_CQE_RES_FORMAT_CSUM_STRIDX: return MiniCqeFormat::ChecksumAndStride;
    default: return Error{EINVAL};
  }
}

void describe_memory(ib_uverbs_ex_query_device_resp& response) {
  constexpr uint32_t kWithSrq = IBV_ODP_SUPPORT_SEND | IBV_ODP_SUPPORT_WRITE |
                                IBV_ODP_SUPPORT_READ | IBV_ODP_SUPPORT_ATOMIC |
                                IBV_ODP_SUPPORT_SRQ_RECV;
  response.odp_caps.general_caps = IBV_ODP_SUPPORT | IBV_ODP_SUPPORT_IMPLICIT;
  response.odp_caps.per_transport_caps.rc_odp_caps = kWithSrq | IBV_ODP_SUPPORT_RECV;
  response.odp_caps.per_transport_caps.ud_odp_caps = IBV_ODP_SUPPORT_SEND;
  response.xrc_odp_caps = kWithSrq;
  response.max_dm_size = sim::kDeviceMemorySize;
}

Status plan_dc(const mlx5_ib_create_qp& request, sim::QpConfig& config) {
  const uint32_t type = request.flags & (MLX5_QP_FLAG_TYPE_DCI | MLX5_QP_FLAG_TYPE_DCT);
  if (type == MLX5_QP_FLAG_TYPE_DCT && config.srq != nullptr) {
    config.dc_role = sim::DcRole::Target;
    config.dc_key = request.access_key;
    // A target scatters only into long CQEs.
    const uint32_t size = scatter_size(*config.receive_cq);
    if ((request.flags & MLX5_QP_FLAG_SCATTER_CQE) && size == sizeof(sim::CqeData))
      config.responder_scatter_size = size;
    return {};
  }
  if (type != MLX5_QP_FLAG_TYPE_DCI) return Error{EINVAL};
  config.dc_role = sim::DcRole::Initiator;
  if (request.flags & MLX5_QP_FLAG_DCI_STREAM) {
    config.dc_streams_log2 = request.dci_streams.log_num_concurent;
    config.dc_failed_streams_log2 = request.dci_streams.log_num_errored;
  }
  if (std::max(config.dc_streams_log2, config.dc_failed_streams_log2) > sim::kMaxDcStreamsLog2)
    return Error{EINVAL};
  return {};
}

Result<sim::ethernet::Striding> striding_of(const mlx5_ib_create_wq& request) {
  const uint32_t size_log2 = request.single_stride_log_num_of_bytes;
  const uint32_t count_log2 = request.single_wqe_log_num_of_strides;
  if (size_log2 < kShortestStrideLog2 || size_log2 > kLongestStrideLog2 ||
      count_log2 < kFewestStridesLog2 || count_log2 > kMostStridesLog2) {
    return Error{EINVAL};
  }
  return sim::ethernet::Striding{1U << count_log2, 1U << size_log2,
                                 request.two_byte_shift_en != 0 ? 2U : 0U};
}

class Mlx5Vendor final : public Vendor {
 public:
  explicit Mlx5Vendor(Context& context) : context_(context), uars_(context) {}

  Status open(const Call& call) override {
    HCASIM_TRY(request, call.vendor_request<mlx5_ib_alloc_ucontext_req_v2>());
    if ((request.flags & ~MLX5_IB_ALLOC_UCTX_DEVX) || request.comp_mask != 0)
      return Error{EOPNOTSUPP};
    if (request.max_cqe_version < 1) return context_.not_modelled("CQE version 0");

    const sim::Profile& profile = context_.profile();
    mlx5_ib_alloc_ucontext_resp response{
        .qp_tab_size = profile.max_qp,
        .cache_line_size = kCacheLineSize,
        .max_sq_desc_sz = kMlx5MaxSendWqeSize,
        .max_rq_desc_sz = kMlx5MaxReceiveWqeSize,
        .max_send_wqebb = profile.max_qp_wr,
        .max_recv_wr = profile.max_qp_wr,
        .max_srq_recv_wr = profile.max_srq_wr + 1,
        .num_ports = 1,
        .comp_mask = MLX5_IB_ALLOC_UCONTEXT_RESP_MASK_CORE_CLOCK_OFFSET |
                     MLX5_IB_ALLOC_UCONTEXT_RESP_MASK_DUMP_FILL_MKEY,
        .response_length = sizeof response,
        .cqe_version = 1,
        .cmds_supp_uhw = MLX5_USER_CMDS_SUPP_UHW_QUERY_DEVICE | MLX5_USER_CMDS_SUPP_UHW_CREATE_AH,
        .clock_info_versions = 1 << MLX5_IB_CLOCK_INFO_V1,
        .hca_core_clock_offset = 0,
        .dump_fill_mkey = sim::kNullKey};
    if (profile.real_time_timestamps) {
      response.comp_mask |= MLX5_IB_ALLOC_UCONTEXT_RESP_MASK_REAL_TIME_TS;
    }
    if (context_.adapter().identity.is_ethernet())
      response.eth_min_inline = MLX5_USER_INLINE_MODE_NONE;
    HCASIM_CHECK(uars_.open(request, response));
    HCASIM_CHECK(start_clock(context_, MLX5_IB_MMAP_CORE_CLOCK << 8, MLX5_IB_MMAP_CLOCK_INFO << 8));
    description_ = response;
    return call.respond_as_vendor(response);
  }

  Status describe_device(const Call& call, ib_uverbs_ex_query_device_resp& core) const override {
    describe_memory(core);
    mlx5_ib_query_device_resp response{.response_length = sizeof response};
    response.cqe_comp_caps = {sim::kMaxCompressedCqes, MLX5_IB_CQE_RES_FORMAT_HASH |
                                                           MLX5_IB_CQE_RES_FORMAT_CSUM |
                                                           MLX5_IB_CQE_RES_FORMAT_CSUM_STRIDX};
    response.flags = MLX5_IB_QUERY_DEV_RESP_FLAGS_CQE_128B_COMP |
                     MLX5_IB_QUERY_DEV_RESP_FLAGS_CQE_128B_PAD |
                     MLX5_IB_QUERY_DEV_RESP_FLAGS_SCAT2CQE_DCT;
    response.dci_streams_caps = {sim::kMaxDcStreamsLog2, sim::kMaxDcStreamsLog2};
    describe_raw_packets(context_.adapter(), response);
    return call.respond_as_vendor(response);
  }

  Status describe_address(const Call& call, const sim::Mac& mac) const override {
    if (!context_.adapter().identity.is_ethernet()) return {};
    constexpr size_t kLength = offsetof(mlx5_ib_create_ah_resp, reserved);
    if (call.size_of(UVERBS_ATTR_UHW_OUT) < kLength) return Error{EINVAL};
    mlx5_ib_create_ah_resp response{.response_length = kLength};
    std::ranges::copy(mac, response.dmac);
    return call.respond_as_vendor(response);
  }

  std::vector<std::span<const Method>> methods() const override {
    static constexpr auto kQueryContext = std::to_array<uint16_t>(
        {UVERBS_ATTR_QUERY_CONTEXT_NUM_COMP_VECTORS, UVERBS_ATTR_QUERY_CONTEXT_CORE_SUPPORT,
         MLX5_IB_ATTR_QUERY_CONTEXT_RESP_UCTX});
    static constexpr auto kAllocate = std::to_array<uint16_t>(
        {MLX5_IB_ATTR_UAR_OBJ_ALLOC_HANDLE, MLX5_IB_ATTR_UAR_OBJ_ALLOC_TYPE,
         MLX5_IB_ATTR_UAR_OBJ_ALLOC_MMAP_OFFSET, MLX5_IB_ATTR_UAR_OBJ_ALLOC_MMAP_LENGTH,
         MLX5_IB_ATTR_UAR_OBJ_ALLOC_PAGE_ID});
    static constexpr auto kDestroy = std::to_array<uint16_t>({MLX5_IB_ATTR_UAR_OBJ_DESTROY_HANDLE});
    static constexpr std::array kMethods{
        Method{MLX5_IB_OBJECT_UAR, MLX5_IB_METHOD_UAR_OBJ_ALLOC, kAllocate,
               [](const Call& call) { return uars_of(call.context()).allocate(call); }},
        Method{MLX5_IB_OBJECT_UAR, MLX5_IB_METHOD_UAR_OBJ_DESTROY, kDestroy,
               [](const Call& call) { return uars_of(call.context()).destroy(call); }},
        Method{UVERBS_OBJECT_DEVICE, UVERBS_METHOD_QUERY_CONTEXT, kQueryContext, query_context},
        Method{UVERBS_OBJECT_DEVICE, MLX5_IB_METHOD_QUERY_PORT, kVendorAttributes<2>,
               query_switch_port}};
    return {kMethods, mlx5_memory_methods(), devx::methods()};
  }

  std::span<const Method> methods_in_child() const override {
    return mlx5_memory_methods_in_child();
  }

  Mlx5Uars& uars() { return uars_; }

  Status plan_cq(const Call& call, bool /*wants_timestamps*/, Plan<sim::CqConfig>& plan) override {
    HCASIM_TRY(request, call.vendor_request<mlx5_ib_create_cq>(offsetof(mlx5_ib_create_cq, flags)));
    if (request.cqe_size != sizeof(mlx5_cqe64) && request.cqe_size != 2 * sizeof(mlx5_cqe64)) {
      return Error{EINVAL};
    }
    uint16_t known_flags =
        MLX5_IB_CREATE_CQ_FLAGS_UAR_PAGE_INDEX | MLX5_IB_CREATE_CQ_FLAGS_CQE_128B_PAD;
    if (context_.profile().real_time_timestamps)
      known_flags |= MLX5_IB_CREATE_CQ_FLAGS_REAL_TIME_TS;
    if (request.flags & ~known_flags) return Error{EOPNOTSUPP};

    sim::CqConfig& config = plan.config;
    config.ring.stride = request.cqe_size;
    config.padded = request.flags & MLX5_IB_CREATE_CQ_FLAGS_CQE_128B_PAD;
    if (config.padded && request.cqe_size == sizeof(mlx5_cqe64)) return Error{EOPNOTSUPP};
    if (request.cqe_comp_en == 1) {
      HCASIM_TRY(format, mini_cqe_format(request.cqe_comp_res_format));
      config.compression = format;
    }
    HCASIM_CHECK(context_.pin(config.ring, request.buf_addr));
    HCASIM_TRY(record, context_.pin_record(request.db_addr, 2));
    HCASIM_TRY(lease, uars_.for_cq(request));
    config.record = record;
    config.uar = lease.uar;
    plan.doorbell = lease.holder;
    config.timestamps = request.flags & MLX5_IB_CREATE_CQ_FLAGS_REAL_TIME_TS
                            ? sim::TimestampFormat::RealTime
                            : sim::TimestampFormat::FreeRunning;
    return {};
  }

  Result<uint64_t> plan_resize(const Call& call, uint32_t stride) override {
    HCASIM_TRY(request, call.vendor_request<mlx5_ib_resize_cq>());
    if (request.cqe_size != stride) return context_.not_modelled("changing a CQ's entry size");
    return uint64_t{request.buf_addr};
  }

  Status plan_qp(const Call& call, ib_uverbs_ex_create_qp& core,
                 Plan<sim::QpConfig>& plan) override {
    HCASIM_TRY(request,
               call.vendor_request<mlx5_ib_create_qp>(offsetof(mlx5_ib_create_qp, sq_buf_addr)));
    if (plan.config.raw) request.flags = take_loopback_flags(request.flags, *plan.config.raw);
    constexpr uint32_t kKnownFlags = MLX5_QP_FLAG_SIGNATURE | MLX5_QP_FLAG_SCATTER_CQE |
                                     MLX5_QP_FLAG_ALLOW_SCATTER_CQE | MLX5_QP_FLAG_BFREG_INDEX |
                                     MLX5_QP_FLAG_UAR_PAGE_INDEX;
    constexpr uint32_t kDcFlags =
        MLX5_QP_FLAG_TYPE_DCI | MLX5_QP_FLAG_TYPE_DCT | MLX5_QP_FLAG_DCI_STREAM;
    const bool is_dc = plan.config.service == sim::Service::Dc;
    if (request.flags & ~(kKnownFlags | (is_dc ? kDcFlags : 0))) return Error{EOPNOTSUPP};
    if (request.uidx & ~kUserIndexMask) return Error{EINVAL};

    sim::QpConfig& config = plan.config;
    // The hardware keeps the timestamp format in the QP, so its two CQs have to agree. A raw
    // packet QP is two separate queues.
    if (!config.raw && config.send_cq != nullptr && config.receive_cq != nullptr &&
        config.send_cq->config().timestamps != config.receive_cq->config().timestamps) {
      return Error{EOPNOTSUPP};
    }
    config.user_index = request.uidx;
    if (is_dc) HCASIM_CHECK(plan_dc(request, config));
    if (config.dc_role == sim::DcRole::Target) return call.output(UVERBS_ATTR_UHW_OUT, {});
    HCASIM_CHECK(place_rings(request, core, config));
    if (request.flags & MLX5_QP_FLAG_SCATTER_CQE) {
      const bool is_rc = config.service == sim::Service::Rc;
      if (is_rc || config.service == sim::Service::Uc) {
        config.responder_scatter_size = scatter_size(*config.receive_cq);
      }
      if ((is_rc || is_dc) &&
          (core.sq_sig_all || (request.flags & MLX5_QP_FLAG_ALLOW_SCATTER_CQE))) {
        config.requester_scatter_size = scatter_size(*config.send_cq);
      }
    }

    HCASIM_TRY(lease, uars_.for_qp(request));
    config.uar = lease.uar;
    plan.doorbell = lease.holder;
    return call.respond_as_vendor(mlx5_ib_create_qp_resp{.bfreg_index = lease.index});
  }

  Status plan_srq(const Call& call, sim::Ring ring, sim::SrqConfig& config) override {
    HCASIM_TRY(request,
               call.vendor_request<mlx5_ib_create_srq>(offsetof(mlx5_ib_create_srq, uidx)));
    HCASIM_TRY(queue, context_.pin_shared_queue(ring, request.buf_addr, request.db_addr));
    config.queue = queue;
    config.user_index = request.uidx & kUserIndexMask;
    return {};
  }

  Status plan_wq(const Call& call, const ib_uverbs_ex_create_wq& /*core*/,
                 Plan<sim::QpConfig>& plan) override {
    HCASIM_TRY(request, call.vendor_request<mlx5_ib_create_wq>(
                            offsetof(mlx5_ib_create_wq, single_wqe_log_num_of_strides)));
    if (request.comp_mask & ~MLX5_IB_CREATE_WQ_STRIDING_RQ) return Error{EOPNOTSUPP};
    sim::QpConfig& config = plan.config;
    const bool is_striding = request.comp_mask != 0;
    if (is_striding) {
      HCASIM_TRY(striding, striding_of(request));
      config.raw->striding = striding;
    }

    HCASIM_TRY(ring, shape_receive_ring(request.rq_wqe_count, request.rq_wqe_shift));
    HCASIM_CHECK(context_.pin(ring, request.buf_addr));
    HCASIM_TRY(record, context_.pin_record(request.db_addr, 1));
    // A striding WQE also starts with a segment that the device skips.
    const bool has_head = is_striding || (request.flags & MLX5_WQ_FLAG_SIGNATURE);
    config.receive_queue = {ring, record, has_head ? Layout::CyclicWithSignature : Layout::Cyclic};
    config.user_index = request.user_index & kUserIndexMask;
    return call.respond_as_vendor(mlx5_ib_create_wq_resp{.response_length = sizeof(uint32_t)});
  }

 private:
  /// For ibv_import_device.
  static Status query_context(const Call& call) {
    HCASIM_CHECK(describe_context(call));
    return call.output_value(MLX5_IB_ATTR_QUERY_CONTEXT_RESP_UCTX,
                             static_cast<Mlx5Vendor&>(call.context().vendor()).description_);
  }

  bool is_ring_length(uint32_t count) const {
    return std::has_single_bit(count) && count <= context_.profile().max_qp_wr;
  }

  Result<sim::Ring> shape_receive_ring(uint32_t count, uint32_t stride_log2) const {
    if (!is_ring_length(count) || stride_log2 >= std::bit_width(kMlx5MaxReceiveWqeSize) ||
        1U << stride_log2 < sim::kSegmentSize) {
      return Error{EINVAL};
    }
    return sim::Ring{.count = count, .stride = 1U << stride_log2};
  }

  /// The receive ring comes first, then the send ring, which a raw packet QP has elsewhere.
  Status place_rings(const mlx5_ib_create_qp& request, ib_uverbs_ex_create_qp& core,
                     sim::QpConfig& config) const {
    const bool has_signature = request.flags & MLX5_QP_FLAG_SIGNATURE;
    sim::Ring receive_ring;
    if (core.max_recv_wr > 0 && request.rq_wqe_count > 0) {
      HCASIM_TRY(ring, shape_receive_ring(request.rq_wqe_count, request.rq_wqe_shift));
      receive_ring = ring;
    }
    if (request.sq_wqe_count > 0 && !is_ring_length(request.sq_wqe_count)) return Error{EINVAL};
    config.send_ring = {.count = request.sq_wqe_count, .stride = MLX5_SEND_WQE_BB};
    core.max_recv_wr = receive_ring.count;
    core.max_recv_sge =
        receive_ring.count > 0 ? receive_ring.stride / sim::kSegmentSize - has_signature : 0;

    HCASIM_CHECK(context_.pin(receive_ring, request.buf_addr));
    if (config.raw && receive_ring.count + config.send_ring.count == 0) return Error{EINVAL};
    HCASIM_CHECK(context_.pin(config.send_ring, config.raw
                                                    ? request.sq_buf_addr
                                                    : request.buf_addr + receive_ring.size()));
    HCASIM_TRY(record, context_.pin_record(request.db_addr, 2));
    config.receive_queue = {receive_ring, record.at(MLX5_RCV_DBR * sizeof(uint32_t)),
                            has_signature ? Layout::CyclicWithSignature : Layout::Cyclic};
    config.send_ring_is_last = true;
    config.send_record = record.at(MLX5_SND_DBR * sizeof(uint32_t));
    return {};
  }

  Context& context_;
  Mlx5Uars uars_;
  mlx5_ib_alloc_ucontext_resp description_{};
};

}  // namespace

Mlx5Uars& uars_of(const Context& context) {
  return static_cast<Mlx5Vendor&>(context.vendor()).uars();
}

std::unique_ptr<Vendor> make_mlx5_vendor(Context& context) {
  return std::make_unique<Mlx5Vendor>(context);
}

}  // namespace hcasim::abi
