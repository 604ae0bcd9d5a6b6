#pragma once

#include <memory>

#include <rdma/ib_user_verbs.h>

#include "abi/uverbs/call.hpp"
#include "abi/uverbs/object_table.hpp"
#include "sim/memory/shared_file.hpp"
#include "sim/queue/cq.hpp"
#include "sim/queue/qp.hpp"
#include "sim/queue/srq.hpp"

namespace hcasim::abi {

/// A UAR, and our mappings of its pages.
struct UarObject : Object {
  explicit UarObject(sim::Adapter& adapter) : uar(adapter) {}

  std::vector<sim::Mapping> pages;
  sim::Uar uar;
};

/// A queue's configuration, and what must last as long as the queue.
template <class Config>
struct Plan {
  Config config;
  std::shared_ptr<void> doorbell;
};

/// The part of one context that mlx5_ib or mlx4_ib would play. Each `plan_` call reads the vendor
/// part of a command, and fills in where the provider has put the queue.
class Vendor {
 public:
  virtual ~Vendor() = default;

  /// Answers the vendor part of GET_CONTEXT, and sets up the pages that the provider will map.
  virtual Status open(const Call& call) = 0;
  /// Answers the vendor part of QUERY_DEVICE, and adds what only this family has to `core`.
  virtual Status describe_device(const Call& call, ib_uverbs_ex_query_device_resp& core) const = 0;
  /// Answers the vendor part of CREATE_AH.
  virtual Status describe_address(const Call& /*call*/, const sim::Mac& /*mac*/) const {
    return {};
  }
  virtual std::vector<std::span<const Method>> methods() const { return {}; }
  /// Those that a forked child may call on its parent's context. They must leave the engine alone.
  virtual std::span<const Method> methods_in_child() const { return {}; }

  virtual Status plan_cq(const Call& call, bool wants_timestamps, Plan<sim::CqConfig>& plan) = 0;
  /// The address of the new ring.
  virtual Result<uint64_t> plan_resize(const Call& call, uint32_t stride) = 0;
  /// May change the capacities in `request`, which the response repeats.
  virtual Status plan_qp(const Call& call, ib_uverbs_ex_create_qp& request,
                         Plan<sim::QpConfig>& plan) = 0;
  virtual Status plan_srq(const Call& call, sim::Ring ring, sim::SrqConfig& config) = 0;
  virtual Status plan_wq(const Call& call, const ib_uverbs_ex_create_wq& request,
                         Plan<sim::QpConfig>& plan) = 0;

  sim::CoreClock& clock() { return *clock_; }

 protected:
  /// Maps the pages at these page offsets, and starts to refresh them.
  Status start_clock(Context& context, uint64_t counter_page,
                     std::optional<uint64_t> conversion_page);

 private:
  sim::Mapping counter_page_;
  sim::Mapping conversion_page_;
  std::optional<sim::CoreClock> clock_;
};

std::unique_ptr<Vendor> make_mlx4_vendor(Context& context);
std::unique_ptr<Vendor> make_mlx5_vendor(Context& context);

}  // namespace hcasim::abi
