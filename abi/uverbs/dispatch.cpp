#include <algorithm>

#include <rdma/ib_user_ioctl_verbs.h>

#include "abi/raw/raw_packets.hpp"
#include "abi/uverbs/commands.hpp"
#include "abi/uverbs/context.hpp"

namespace hcasim::abi {
namespace {

using sim::Allocation;

struct Command {
  uint32_t id;
  /// The least room that the response needs.
  size_t response_size;
  Handler handler;
  /// What an injected fault can refuse.
  std::optional<Allocation> allocation;
  /// These still work after a fatal error.
  bool tears_down = false;
};

constexpr bool kTearsDown = true;

constexpr uint32_t kExtended = IB_USER_VERBS_CMD_FLAG_EXTENDED;

constexpr std::array kCommands{
    Command{IB_USER_VERBS_CMD_QUERY_DEVICE, sizeof(ib_uverbs_query_device_resp), query_device},
    Command{kExtended | IB_USER_VERBS_EX_CMD_QUERY_DEVICE,
            offsetof(ib_uverbs_ex_query_device_resp, odp_caps), query_device},
    Command{IB_USER_VERBS_CMD_QUERY_PORT, sizeof(ib_uverbs_query_port_resp), query_port},
    Command{IB_USER_VERBS_CMD_ALLOC_PD, sizeof(ib_uverbs_alloc_pd_resp), alloc_pd, Allocation::Pd},
    Command{IB_USER_VERBS_CMD_DEALLOC_PD, 0, dealloc_pd, {}, kTearsDown},
    Command{IB_USER_VERBS_CMD_CREATE_AH, sizeof(ib_uverbs_create_ah_resp), create_ah},
    Command{IB_USER_VERBS_CMD_DESTROY_AH, 0, destroy_ah, {}, kTearsDown},
    Command{IB_USER_VERBS_CMD_REG_MR, sizeof(ib_uverbs_reg_mr_resp), reg_mr, Allocation::Mr},
    Command{IB_USER_VERBS_CMD_REREG_MR, sizeof(ib_uverbs_rereg_mr_resp), rereg_mr},
    Command{IB_USER_VERBS_CMD_DEREG_MR, 0, dereg_mr, {}, kTearsDown},
    Command{IB_USER_VERBS_CMD_ALLOC_MW, sizeof(ib_uverbs_alloc_mw_resp), alloc_mw, Allocation::Mw},
    Command{IB_USER_VERBS_CMD_DEALLOC_MW, 0, dealloc_mw, {}, kTearsDown},
    Command{IB_USER_VERBS_CMD_OPEN_XRCD, sizeof(ib_uverbs_open_xrcd_resp), open_xrcd,
            Allocation::Xrcd},
    Command{IB_USER_VERBS_CMD_CLOSE_XRCD, 0, close_xrcd, {}, kTearsDown},
    Command{IB_USER_VERBS_CMD_CREATE_COMP_CHANNEL, sizeof(ib_uverbs_create_comp_channel_resp),
            create_comp_channel, Allocation::Channel},
    Command{IB_USER_VERBS_CMD_CREATE_CQ, sizeof(ib_uverbs_create_cq_resp), create_cq,
            Allocation::Cq},
    Command{kExtended | IB_USER_VERBS_EX_CMD_CREATE_CQ, sizeof(ib_uverbs_ex_create_cq_resp),
            create_cq_ex, Allocation::Cq},
    Command{IB_USER_VERBS_CMD_RESIZE_CQ, sizeof(ib_uverbs_resize_cq_resp), resize_cq},
    Command{IB_USER_VERBS_CMD_DESTROY_CQ,
            sizeof(ib_uverbs_destroy_cq_resp),
            destroy_cq,
            {},
            kTearsDown},
    Command{IB_USER_VERBS_CMD_CREATE_SRQ, sizeof(ib_uverbs_create_srq_resp), create_srq,
            Allocation::Srq},
    Command{IB_USER_VERBS_CMD_CREATE_XSRQ, sizeof(ib_uverbs_create_srq_resp), create_xsrq,
            Allocation::Srq},
    Command{IB_USER_VERBS_CMD_MODIFY_SRQ, 0, modify_srq},
    Command{IB_USER_VERBS_CMD_QUERY_SRQ, sizeof(ib_uverbs_query_srq_resp), query_srq},
    Command{IB_USER_VERBS_CMD_DESTROY_SRQ,
            sizeof(ib_uverbs_destroy_srq_resp),
            destroy_srq,
            {},
            kTearsDown},
    Command{IB_USER_VERBS_CMD_CREATE_QP, sizeof(ib_uverbs_create_qp_resp), create_qp,
            Allocation::Qp},
    Command{kExtended | IB_USER_VERBS_EX_CMD_CREATE_QP, sizeof(ib_uverbs_ex_create_qp_resp),
            create_qp_ex, Allocation::Qp},
    Command{IB_USER_VERBS_CMD_OPEN_QP, sizeof(ib_uverbs_create_qp_resp), open_qp},
    Command{IB_USER_VERBS_CMD_MODIFY_QP, 0, modify_qp},
    Command{kExtended | IB_USER_VERBS_EX_CMD_MODIFY_QP, 0, modify_qp_ex},
    Command{IB_USER_VERBS_CMD_QUERY_QP, sizeof(ib_uverbs_query_qp_resp), query_qp},
    Command{IB_USER_VERBS_CMD_DESTROY_QP,
            sizeof(ib_uverbs_destroy_qp_resp),
            destroy_qp,
            {},
            kTearsDown},
    Command{IB_USER_VERBS_CMD_ATTACH_MCAST, 0, attach_mcast},
    Command{IB_USER_VERBS_CMD_DETACH_MCAST, 0, detach_mcast, {}, kTearsDown},
    Command{kExtended | IB_USER_VERBS_EX_CMD_CREATE_WQ, sizeof(ib_uverbs_ex_create_wq_resp),
            create_wq, Allocation::Qp},
    Command{kExtended | IB_USER_VERBS_EX_CMD_MODIFY_WQ, 0, modify_wq},
    Command{kExtended | IB_USER_VERBS_EX_CMD_DESTROY_WQ,
            sizeof(ib_uverbs_ex_destroy_wq_resp),
            destroy_wq,
            {},
            kTearsDown},
    Command{kExtended | IB_USER_VERBS_EX_CMD_CREATE_RWQ_IND_TBL,
            sizeof(ib_uverbs_ex_create_rwq_ind_table_resp), create_indirection_table},
    Command{kExtended | IB_USER_VERBS_EX_CMD_DESTROY_RWQ_IND_TBL,
            0,
            destroy_indirection_table,
            {},
            kTearsDown},
    Command{kExtended | IB_USER_VERBS_EX_CMD_CREATE_FLOW, sizeof(ib_uverbs_create_flow_resp),
            create_flow},
    Command{kExtended | IB_USER_VERBS_EX_CMD_DESTROY_FLOW, 0, destroy_flow, {}, kTearsDown},
};

Status invoke_write(const Call& call) {
  HCASIM_TRY(id, call.value(UVERBS_ATTR_WRITE_CMD));
  const auto* const command = std::ranges::find(kCommands, id, &Command::id);
  if (command == kCommands.end()) return Error{EOPNOTSUPP};
  // This is also the answer to the empty call with which libibverbs probes for the tunnel.
  if (call.size_of(UVERBS_ATTR_CORE_OUT) < command->response_size) return Error{ENOSPC};
  const Context& context = call.context();
  if (!context.is_open()) return Error{EINVAL};
  if (context.adapter().has_failed && !command->tears_down) return Error{EIO};
  if (command->allocation) HCASIM_CHECK(context.check_allocation(*command->allocation));
  return command->handler(call);
}

constexpr auto kInvokeWrite =
    std::to_array<uint16_t>({UVERBS_ATTR_WRITE_CMD, UVERBS_ATTR_CORE_IN, UVERBS_ATTR_CORE_OUT,
                             UVERBS_ATTR_UHW_IN, UVERBS_ATTR_UHW_OUT});
constexpr auto kGetContext = std::to_array<uint16_t>({UVERBS_ATTR_GET_CONTEXT_NUM_COMP_VECTORS,
                                                      UVERBS_ATTR_GET_CONTEXT_CORE_SUPPORT,
                                                      UVERBS_ATTR_UHW_IN, UVERBS_ATTR_UHW_OUT});
constexpr auto kAllocAsyncEvent =
    std::to_array<uint16_t>({UVERBS_ATTR_ASYNC_EVENT_ALLOC_FD_HANDLE});
constexpr auto kQueryGidEntry = std::to_array<uint16_t>(
    {UVERBS_ATTR_QUERY_GID_ENTRY_PORT, UVERBS_ATTR_QUERY_GID_ENTRY_GID_INDEX,
     UVERBS_ATTR_QUERY_GID_ENTRY_FLAGS, UVERBS_ATTR_QUERY_GID_ENTRY_RESP_ENTRY});
constexpr auto kQueryGidTable = std::to_array<uint16_t>(
    {UVERBS_ATTR_QUERY_GID_TABLE_ENTRY_SIZE, UVERBS_ATTR_QUERY_GID_TABLE_FLAGS,
     UVERBS_ATTR_QUERY_GID_TABLE_RESP_ENTRIES, UVERBS_ATTR_QUERY_GID_TABLE_RESP_NUM_ENTRIES});

constexpr std::array kMethods{
    Method{UVERBS_OBJECT_DEVICE, UVERBS_METHOD_INVOKE_WRITE, kInvokeWrite, invoke_write},
    Method{UVERBS_OBJECT_DEVICE, UVERBS_METHOD_GET_CONTEXT, kGetContext, get_context},
    Method{UVERBS_OBJECT_ASYNC_EVENT, UVERBS_METHOD_ASYNC_EVENT_ALLOC, kAllocAsyncEvent,
           alloc_async_event},
    Method{UVERBS_OBJECT_DEVICE, UVERBS_METHOD_QUERY_GID_ENTRY, kQueryGidEntry, query_gid_entry},
    Method{UVERBS_OBJECT_DEVICE, UVERBS_METHOD_QUERY_GID_TABLE, kQueryGidTable, query_gid_table},
};

const Method* find_method(std::span<const Method> methods, const ib_uverbs_ioctl_hdr& header) {
  const auto found = std::ranges::find_if(methods, [&](const Method& method) {
    return method.object == header.object_id && method.method == header.method_id;
  });
  return found != methods.end() ? &*found : nullptr;
}

}  // namespace

Status dispatch(const Call& call) {
  const Context& context = call.context();
  const bool is_mlx5 = context.profile().family == sim::Family::Mlx5;
  if (call.header().driver_id != (is_mlx5 ? RDMA_DRIVER_MLX5 : RDMA_DRIVER_MLX4)) {
    return Error{EINVAL};
  }
  const Method* method = find_method(kMethods, call.header());
  if (method == nullptr && context.is_open()) {
    method = find_method(creation_methods(), call.header());

    for (const std::span<const Method> table : context.vendor().methods()) {
      if (method == nullptr) method = find_method(table, call.header());
    }
  }
  if (method == nullptr) return Error{EPROTONOSUPPORT};
  HCASIM_CHECK(call.check_attributes(method->attributes));
  return method->handler(call);
}

Status dispatch_in_child(const Call& call) {
  if (const Method* method =
          find_method(call.context().vendor().methods_in_child(), call.header())) {
    HCASIM_CHECK(call.check_attributes(method->attributes));
    return method->handler(call);
  }
  const Method* const method = find_method(kMethods, call.header());
  Handler handler = method != nullptr ? method->handler : nullptr;
  if (handler == invoke_write) {
    HCASIM_TRY(id, call.value(UVERBS_ATTR_WRITE_CMD));
    const auto* const command = std::ranges::find(kCommands, id, &Command::id);
    if (command != kCommands.end()) handler = command->handler;
  }
  const std::array<Handler, 4> queries{query_device, query_port, query_gid_entry, query_gid_table};
  return std::ranges::count(queries, handler) > 0 ? dispatch(call) : Error{EACCES};
}

}  // namespace hcasim::abi
