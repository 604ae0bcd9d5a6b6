#include <algorithm>
#include <bit>

#include "abi/raw/raw_packets.hpp"

namespace hcasim::abi {
namespace {

using sim::Family;

constexpr std::array kQpStates{IBV_QPS_RESET, IBV_QPS_RTR, IBV_QPS_ERR};

Status check_wq_flags(Family family, uint32_t flags) {
  const uint32_t known = IBV_WQ_FLAGS_SCATTER_FCS |
                         (family == Family::Mlx5 ? uint32_t{IBV_WQ_FLAGS_CVLAN_STRIPPING} : 0);
  if (flags & ~known) return Error{EOPNOTSUPP};
  return {};
}

Status check_wq_transition(const WqObject& wq, uint32_t from, uint32_t to) {
  if ((from == IBV_WQS_ERR && to == IBV_WQS_RDY) || (from == IBV_WQS_RESET && to == IBV_WQS_ERR)) {
    return Error{EINVAL};
  }
  if (wq.qp->adapter().profile().family == Family::Mlx4) {
    // mlx4_ib readies a queue by way of INIT, which only a queue in RESET can take.
    if (wq.qp->state() == IBV_QPS_ERR && to == IBV_WQS_RDY) return Error{EINVAL};
    return {};
  }
  // The firmware is told the state that the queue is in, and only a ready queue can stay as it is.
  if (wq.qp->state() != kQpStates[from] || (from == to && to != IBV_WQS_RDY)) return Error{EINVAL};
  return {};
}

/// mlx4's tables are only a first number and a length.
bool is_aligned_run(const std::vector<std::shared_ptr<WqObject>>& queues) {
  uint32_t expected = queues.front()->qp->number();
  return expected % queues.size() == 0 && std::ranges::all_of(queues, [&](const auto& wq) {
           return wq->qp->number() == expected++;
         });
}

}  // namespace

Status create_wq(const Call& call) {
  Context& context = call.context();
  HCASIM_TRY(request, call.request<ib_uverbs_ex_create_wq>());
  if (request.comp_mask != 0 || request.wq_type != IBV_WQT_RQ) return Error{EOPNOTSUPP};
  if (!context.adapter().identity.is_ethernet()) {
    return context.not_modelled("a work queue on an InfiniBand port");
  }
  HCASIM_TRY(pd, context.objects().get<PdObject>(request.pd_handle));
  HCASIM_TRY(cq, context.objects().get<CqObject>(request.cq_handle));
  HCASIM_CHECK(check_wq_flags(context.profile().family, request.create_flags));

  auto object = std::make_shared<WqObject>(context.async_events_of(request.user_handle));
  HCASIM_CHECK(object->quota.take(context.usage().qps, context.profile().max_qp));
  Plan<sim::QpConfig> plan{{.service = sim::Service::RawPacket,
                            .pd = pd->number(),
                            .receive_cq = &*cq->cq,
                            .events = object.get()}};
  plan.config.raw = std::make_shared<sim::ethernet::RawQueue>(sim::ethernet::RawQueue{
      .domain = &context,
      .strips_vlan = (request.create_flags & IBV_WQ_FLAGS_CVLAN_STRIPPING) != 0,
      .keeps_check_sequence = (request.create_flags & IBV_WQ_FLAGS_SCATTER_FCS) != 0});
  HCASIM_CHECK(context.vendor().plan_wq(call, request, plan));
  object->dependencies = {pd, cq, plan.doorbell};
  HCASIM_CHECK(object->qp.emplace(context.adapter(), plan.config).activate());

  return publish(call, object,
                 ib_uverbs_ex_create_wq_resp{.response_length = sizeof(ib_uverbs_ex_create_wq_resp),
                                             .wq_handle = context.objects().next_handle(),
                                             .max_wr = request.max_wr,
                                             .max_sge = request.max_sge,
                                             .wqn = object->qp->number()});
}

Status modify_wq(const Call& call) {
  Context& context = call.context();
  HCASIM_TRY(request, call.request<ib_uverbs_ex_modify_wq>());
  const uint32_t mask = request.attr_mask;
  if (mask == 0 || mask >= IBV_WQ_ATTR_RESERVED) return Error{EINVAL};
  HCASIM_TRY(wq, context.objects().get<WqObject>(request.wq_handle));
  const uint32_t from =
      mask & IBV_WQ_ATTR_CURR_STATE ? request.curr_wq_state : uint32_t{wq->known_state};
  const uint32_t to = mask & IBV_WQ_ATTR_STATE ? request.wq_state : from;
  if (std::max(from, to) > IBV_WQS_ERR) return Error{EINVAL};
  const bool changes_flags = mask & IBV_WQ_ATTR_FLAGS;
  if (changes_flags && (context.profile().family == Family::Mlx4 ||
                        (request.flags_mask & IBV_WQ_FLAGS_PCI_WRITE_END_PADDING))) {
    return Error{EOPNOTSUPP};
  }
  HCASIM_CHECK(check_wq_transition(*wq, from, to));

  if (changes_flags && (request.flags_mask & IBV_WQ_FLAGS_CVLAN_STRIPPING)) {
    wq->qp->config().raw->strips_vlan = (request.flags & IBV_WQ_FLAGS_CVLAN_STRIPPING) != 0;
  }
  wq->qp->move_to(kQpStates[to]);
  wq->known_state = static_cast<ibv_wq_state>(to);
  return {};
}

Status destroy_wq(const Call& call) {
  ObjectTable& objects = call.context().objects();
  HCASIM_TRY(request, call.request<ib_uverbs_ex_destroy_wq>());
  if (request.comp_mask != 0) return Error{EOPNOTSUPP};
  HCASIM_TRY(wq, objects.get_unused<WqObject>(request.wq_handle));
  const ib_uverbs_ex_destroy_wq_resp response{.response_length = sizeof response,
                                              .events_reported = wq->async_events.close()};
  objects.remove(request.wq_handle);
  return call.respond(response);
}

Status create_indirection_table(const Call& call) {
  Context& context = call.context();
  const Family family = context.profile().family;
  HCASIM_TRY(bytes, call.bytes(UVERBS_ATTR_CORE_IN));
  ByteReader reader(bytes);
  struct {
    uint32_t comp_mask;
    uint32_t length_log2;
  } request{};
  static_assert(sizeof request == sizeof(ib_uverbs_ex_create_rwq_ind_table));
  if (!reader.take(request)) return Error{ENOSPC};
  if (request.comp_mask != 0) return Error{EOPNOTSUPP};
  if (request.length_log2 >= std::bit_width(largest_indirection_table(family))) {
    return Error{EINVAL};
  }

  auto table = std::make_shared<IndirectionTable>();
  while (table->queues.size() < size_t{1} << request.length_log2) {
    uint32_t handle = 0;
    if (!reader.take(handle)) return Error{ENOSPC};
    HCASIM_TRY(wq, context.objects().get<WqObject>(handle));
    table->queues.push_back(wq);
  }
  if (family == Family::Mlx4 && !is_aligned_run(table->queues)) return Error{EINVAL};

  const uint32_t handle = context.objects().next_handle();
  return publish(call, table,
                 ib_uverbs_ex_create_rwq_ind_table_resp{
                     .response_length = sizeof(ib_uverbs_ex_create_rwq_ind_table_resp),
                     .ind_tbl_handle = handle,
                     .ind_tbl_num = family == Family::Mlx5 ? handle : 0});
}

Status destroy_indirection_table(const Call& call) {
  HCASIM_TRY(request, call.request<ib_uverbs_ex_destroy_rwq_ind_table>());
  if (request.comp_mask != 0) return Error{EOPNOTSUPP};
  return call.context().objects().destroy<IndirectionTable>(request.ind_tbl_handle);
}

}  // namespace hcasim::abi
