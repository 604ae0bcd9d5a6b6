#include <bit>

#include <infiniband/mlx4dv.h>
#include <rdma/mlx4-abi.h>

#include "abi/raw/raw_packets.hpp"
#include "abi/uverbs/context.hpp"
#include "sim/format/segments.hpp"

namespace hcasim::abi {
namespace {

constexpr uint64_t kUarPage = 0;
constexpr uint64_t kBlueFlamePage = 1;
constexpr uint64_t kClockPage = 3;

constexpr uint16_t kBlueFlameRegisterSize = 512;
constexpr uint16_t kBlueFlameRegisters = 8;
constexpr uint32_t kMaxSendWqes = 16384;
constexpr uint8_t kSmallestSendStrideLog2 = 6;
constexpr uint8_t kLargestSendStrideLog2 = 10;

/// A BlueFlame WQE has the QP number where a raw packet WQE has its bits for inserting a VLAN.
constexpr uint32_t kVlanBitsOfQpNumber = 0xc0;

/// Numbers in a row for work queues, since an indirection table can only be such a run.
struct WqNumbers {
  sim::NumberTable<sim::Qp>& table;
  uint32_t next;
  uint32_t end;

  void give_back_unused() {
    while (next < end) table.remove(next++);
  }
};

class Mlx4Vendor final : public Vendor {
 public:
  explicit Mlx4Vendor(Context& context)
      : context_(context), uar_(std::make_shared<UarObject>(context.adapter())) {}

  Status open(const Call& call) override {
    HCASIM_TRY(doorbells, context_.map_page(kUarPage));
    HCASIM_TRY(blue_flame, context_.map_page(kBlueFlamePage));
    // The 32-bit send doorbell is the second half of these 8 bytes, where a WQE has its QP number.
    uar_->uar.add_send_register(sim::bytes_of(doorbells) + MLX4_SEND_DOORBELL - sizeof(uint32_t));
    uar_->uar.add_arm_register(sim::bytes_of(doorbells) + MLX4_CQ_DOORBELL);
    for (size_t half = 0; half < size_t{2} * kBlueFlameRegisters; ++half) {
      uar_->uar.add_send_register(sim::bytes_of(blue_flame) + half * kBlueFlameRegisterSize / 2);
    }
    uar_->pages.push_back(std::move(doorbells));
    uar_->pages.push_back(std::move(blue_flame));
    HCASIM_CHECK(start_clock(context_, kClockPage, std::nullopt));

    return call.respond_as_vendor(mlx4_ib_alloc_ucontext_resp{
        .dev_caps = cqe_size() > sizeof(mlx4_cqe) ? uint32_t{MLX4_USER_DEV_CAP_LARGE_CQE} : 0,
        .qp_tab_size = sim::Fabric::kNumberLimit,
        .bf_reg_size = kBlueFlameRegisterSize,
        .bf_regs_per_page = kBlueFlameRegisters,
        .cqe_size = cqe_size()});
  }

  Status describe_device(const Call& call,
                         ib_uverbs_ex_query_device_resp& /*core*/) const override {
    mlx4_uverbs_ex_query_device_resp response{
        .comp_mask = MLX4_IB_QUERY_DEV_RESP_MASK_CORE_CLOCK_OFFSET,
        .response_length = sizeof(mlx4_uverbs_ex_query_device_resp),
        .hca_core_clock_offset = 0,
        .max_inl_recv_sz = max_inline_receive()};
    describe_raw_packets(context_.adapter(), response);
    return call.respond_as_vendor(response);
  }

  Status plan_cq(const Call& call, bool wants_timestamps, Plan<sim::CqConfig>& plan) override {
    HCASIM_TRY(request, call.vendor_request<mlx4_ib_create_cq>());
    sim::CqConfig& config = plan.config;
    if (config.ignore_overrun) return Error{EINVAL};
    config.ring.stride = cqe_size();
    HCASIM_CHECK(context_.pin(config.ring, request.buf_addr));
    HCASIM_TRY(record, context_.pin_record(request.db_addr, 2));
    config.record = record;
    config.uar = &uar_->uar;
    if (wants_timestamps) config.timestamps = sim::TimestampFormat::FreeRunning;
    return {};
  }

  Result<uint64_t> plan_resize(const Call& call, uint32_t /*stride*/) override {
    HCASIM_TRY(request, call.vendor_request<mlx4_ib_resize_cq>());
    return uint64_t{request.buf_addr};
  }

  Status plan_qp(const Call& call, ib_uverbs_ex_create_qp& core,
                 Plan<sim::QpConfig>& plan) override {
    HCASIM_TRY(request, call.vendor_request<mlx4_ib_create_qp>());
    sim::QpConfig& config = plan.config;
    if (request.log_sq_bb_count >= std::bit_width(kMaxSendWqes) ||
        request.log_sq_stride < kSmallestSendStrideLog2 ||
        request.log_sq_stride > kLargestSendStrideLog2) {
      return Error{EINVAL};
    }
    config.uar = &uar_->uar;
    config.send_ring = {.count = 1U << request.log_sq_bb_count,
                        .stride = 1U << request.log_sq_stride};
    if (config.raw) {
      HCASIM_TRY(number, context_.engine().qps.set_aside(1, kVlanBitsOfQpNumber));
      context_.engine().qps.offer(number);
    }

    const bool receives = config.receive_cq != nullptr && config.srq == nullptr;
    HCASIM_TRY(receive_ring, shape_receive_ring(receives, request.inl_recv_sz, core));

    // The ring with the longer stride comes first.
    const bool receive_first = receive_ring.stride > config.send_ring.stride;
    HCASIM_CHECK(context_.pin(config.send_ring,
                              request.buf_addr + (receive_first ? receive_ring.size() : 0)));
    config.send_ring_is_last = receive_first || !receives;
    if (!receives) return {};
    HCASIM_CHECK(context_.pin(receive_ring,
                              request.buf_addr + (receive_first ? 0 : config.send_ring.size())));
    HCASIM_TRY(record, context_.pin_record(request.db_addr, 1));
    config.receive_queue = {receive_ring, record, sim::ReceiveQueue::Layout::Cyclic};
    config.inline_receive = request.inl_recv_sz != 0 && config.service != sim::Service::Ud;
    return {};
  }

  Status plan_srq(const Call& call, sim::Ring ring, sim::SrqConfig& config) override {
    HCASIM_TRY(request, call.vendor_request<mlx4_ib_create_srq>());
    HCASIM_TRY(queue, context_.pin_shared_queue(ring, request.buf_addr, request.db_addr));
    config.queue = queue;
    return {};
  }

  Status plan_wq(const Call& call, const ib_uverbs_ex_create_wq& core,
                 Plan<sim::QpConfig>& plan) override {
    HCASIM_TRY(request, call.vendor_request<mlx4_ib_create_wq>());
    if (request.comp_mask != 0 ||
        request.log_range_size >= std::bit_width(largest_indirection_table(sim::Family::Mlx4))) {
      return Error{EOPNOTSUPP};
    }
    ib_uverbs_ex_create_qp sizes{.max_recv_wr = core.max_wr, .max_recv_sge = core.max_sge};
    HCASIM_TRY(ring, shape_receive_ring(true, 0, sizes));
    // There is also a send ring, of one unused WQE.
    constexpr uint32_t kSendRingSize = 1U << kSmallestSendStrideLog2;
    HCASIM_CHECK(
        context_.pin(ring, request.buf_addr + (ring.stride > kSendRingSize ? 0 : kSendRingSize)));
    HCASIM_TRY(record, context_.pin_record(request.db_addr, 1));
    plan.config.receive_queue = {ring, record, sim::ReceiveQueue::Layout::Cyclic};
    return number_wq(1U << request.log_range_size, plan);
  }

 private:
  /// A run stays open until it is used up or one of its queues ends.
  Status number_wq(uint32_t run_length, Plan<sim::QpConfig>& plan) {
    sim::NumberTable<sim::Qp>& table = context_.engine().qps;
    std::shared_ptr<WqNumbers> run = wq_numbers_.lock();
    if (!run || run->next == run->end) {
      HCASIM_TRY(first, table.set_aside(run_length, run_length - 1));
      wq_numbers_ = run = std::make_shared<WqNumbers>(WqNumbers{table, first, first + run_length});
    } else if (run_length != 1) {
      return Error{EINVAL};
    }
    table.offer(run->next++);
    plan.doorbell = {run.get(), [run](void*) { run->give_back_unused(); }};
    return {};
  }

  uint32_t cqe_size() const { return context_.config().mlx4_cqe_size; }
  uint32_t max_inline_receive() const { return context_.profile().max_sge * sim::kSegmentSize; }

  /// libmlx4 takes the size of its receive ring from our response.
  Result<sim::Ring> shape_receive_ring(bool receives, uint32_t inline_size,
                                       ib_uverbs_ex_create_qp& core) const {
    if (!receives) {
      if (inline_size != 0) return Error{EINVAL};
      return sim::Ring{};
    }
    const sim::Profile& profile = context_.profile();
    if (core.max_recv_wr < 1 || core.max_recv_wr > profile.max_qp_wr || core.max_recv_sge < 1 ||
        core.max_recv_sge > profile.max_sge || inline_size > max_inline_receive()) {
      return Error{EINVAL};
    }
    core.max_recv_wr = std::bit_ceil(core.max_recv_wr);
    core.max_recv_sge = std::bit_ceil(core.max_recv_sge);
    return sim::Ring{
        .count = core.max_recv_wr,
        .stride = std::bit_floor(std::max(core.max_recv_sge * sim::kSegmentSize, inline_size))};
  }

  Context& context_;
  std::shared_ptr<UarObject> uar_;
  std::weak_ptr<WqNumbers> wq_numbers_;
};

}  // namespace

std::unique_ptr<Vendor> make_mlx4_vendor(Context& context) {
  return std::make_unique<Mlx4Vendor>(context);
}

}  // namespace hcasim::abi
