#pragma once

#include <memory>
#include <vector>

#include "abi/uverbs/objects.hpp"
#include "sim/ethernet/queues.hpp"

// The kernel's side of raw packet QPs, work queues, RSS and flow rules.

struct mlx4_uverbs_ex_query_device_resp;
struct mlx5_ib_query_device_resp;

namespace hcasim::abi {

// The striding receive queue's limits, as logarithms.
inline constexpr uint32_t kShortestStrideLog2 = 6;
inline constexpr uint32_t kLongestStrideLog2 = 13;
inline constexpr uint32_t kFewestStridesLog2 = 3;
inline constexpr uint32_t kMostStridesLog2 = 16;

constexpr uint32_t largest_indirection_table(sim::Family family) {
  return family == sim::Family::Mlx4 ? 128 : 2048;
}

/// The device runs a work queue as a raw packet QP that only receives.
struct WqObject final : Object, sim::EventSink {
  explicit WqObject(EventStream events) : async_events(std::move(events)) {}

  void on_async_event(ibv_event_type /*event*/) override { async_events.push(IBV_EVENT_WQ_FATAL); }

  Quota quota;
  EventStream async_events;
  std::vector<std::shared_ptr<void>> dependencies;
  /// The state that software last set.
  ibv_wq_state known_state = IBV_WQS_RESET;
  std::optional<sim::Qp> qp;
};

struct IndirectionTable final : Object {
  std::vector<std::shared_ptr<WqObject>> queues;
};

// raw_qps.cpp. The `describe_` calls add nothing on InfiniBand.
void describe_raw_packets(const sim::Adapter& adapter, ib_uverbs_ex_query_device_resp& response);
void describe_raw_packets(const sim::Adapter& adapter, mlx4_uverbs_ex_query_device_resp& response);
void describe_raw_packets(const sim::Adapter& adapter, mlx5_ib_query_device_resp& response);
/// What the create flags of a raw packet QP ask for.
Status plan_raw_qp(const Context& context, uint32_t create_flags, sim::QpConfig& config);
/// Takes the flags for loopback out of those of an mlx5 request.
uint32_t take_loopback_flags(uint32_t flags, sim::ethernet::RawQueue& queue);
Status plan_rss_qp(const Call& call, const ib_uverbs_ex_create_qp& request, QpBody& body,
                   sim::QpConfig& config);
/// On mlx5 an RSS QP is no QP to the hardware, and has neither a number nor states.
bool is_stateless_rss(const sim::Qp& qp);
/// What the drivers refuse beyond the table of transitions. Passes every other type of QP.
Status check_raw_transition(const sim::Qp& qp, ibv_qp_state next);

// wq_commands.cpp
Status create_wq(const Call& call);
Status modify_wq(const Call& call);
Status destroy_wq(const Call& call);
Status create_indirection_table(const Call& call);
Status destroy_indirection_table(const Call& call);

// flow_commands.cpp
Status create_flow(const Call& call);
Status destroy_flow(const Call& call);

}  // namespace hcasim::abi
