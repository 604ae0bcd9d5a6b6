#include <algorithm>

#include <rdma/ib_user_ioctl_verbs.h>

#include "abi/raw/raw_packets.hpp"
#include "abi/uverbs/commands.hpp"
#include "abi/uverbs/context.hpp"

namespace hcasim::abi {
namespace {

using sim::Allocation;

enum class Effect : uint8_t {
  Any,
  /// Leaves the engine alone, so a forked child may ask it too.
  Query,
  /// Still works after a fatal error.
  Teardown,
};

struct Command {
  uint32_t id;
  Handler handler;
  /// The least room that the response needs.
  size_t response_size = 0;
  /// What an injected fault can refuse.
  std::optional<Allocation> allocation;
  Effect effect = Effect::Any;
};

constexpr Command query(uint32_t id, Handler handler, size_t response_size) {
  return {id, handler, response_size, std::nullopt, Effect::Query};
}

constexpr Command teardown(uint32_t id, Handler handler, size_t response_size = 0) {
  return {id, handler, response_size, std::nullopt, Effect::Teardown};
}

constexpr std::array kCommands{
    query(IB_USER_VERBS_CMD_QUERY_DEVICE, query_device, sizeof(ib_uverbs_query_device_resp)),
    query(extended(IB_USER_VERBS_EX_CMD_QUERY_DEVICE), query_device,
          offsetof(ib_uverbs_ex_query_device_resp, odp_caps)),
    query(IB_USER_VERBS_CMD_QUERY_PORT, query_port, sizeof(ib_uverbs_query_port_resp)),
    Command{IB_USER_VERBS_CMD_ALLOC_PD, alloc_pd, sizeof(ib_uverbs_alloc_pd_resp), Allocation::Pd},
    teardown(IB_USER_VERBS_CMD_DEALLOC_PD, dealloc_pd),
    Command{IB_USER_VERBS_CMD_CREATE_AH, create_ah, sizeof(ib_uverbs_create_ah_resp)},
    teardown(IB_USER_VERBS_CMD_DESTROY_AH, destroy_ah),
    Command{IB_USER_VERBS_CMD_REG_MR, reg_mr, sizeof(ib_uverbs_reg_mr_resp), Allocation::Mr},
    Command{IB_USER_VERBS_CMD_REREG_MR, rereg_mr, sizeof(ib_uverbs_rereg_mr_resp)},
    teardown(IB_USER_VERBS_CMD_DEREG_MR, dereg_mr),
    Command{IB_USER_VERBS_CMD_ALLOC_MW, alloc_mw, sizeof(ib_uverbs_alloc_mw_resp), Allocation::Mw},
    teardown(IB_USER_VERBS_CMD_DEALLOC_MW, dealloc_mw),
    Command{IB_USER_VERBS_CMD_OPEN_XRCD, open_xrcd, sizeof(ib_uverbs_open_xrcd_resp),
            Allocation::Xrcd},
    teardown(IB_USER_VERBS_CMD_CLOSE_XRCD, close_xrcd),
    Command{IB_USER_VERBS_CMD_CREATE_COMP_CHANNEL, create_comp_channel,
            sizeof(ib_uverbs_create_comp_channel_resp), Allocation::Channel},
    Command{IB_USER_VERBS_CMD_CREATE_CQ, create_cq, sizeof(ib_uverbs_create_cq_resp),
            Allocation::Cq},
    Command{extended(IB_USER_VERBS_EX_CMD_CREATE_CQ), create_cq_ex,
            sizeof(ib_uverbs_ex_create_cq_resp), Allocation::Cq},
    Command{IB_USER_VERBS_CMD_RESIZE_CQ, resize_cq, sizeof(ib_uverbs_resize_cq_resp)},
    teardown(IB_USER_VERBS_CMD_DESTROY_CQ, destroy_cq, sizeof(ib_uverbs_destroy_cq_resp)),
    Command{IB_USER_VERBS_CMD_CREATE_SRQ, create_srq, sizeof(ib_uverbs_create_srq_resp),
            Allocation::Srq},
    Command{IB_USER_VERBS_CMD_CREATE_XSRQ, create_xsrq, sizeof(ib_uverbs_create_srq_resp),
            Allocation::Srq},
    Command{IB_USER_VERBS_CMD_MODIFY_SRQ, modify_srq},
    Command{IB_USER_VERBS_CMD_QUERY_SRQ, query_srq, sizeof(ib_uverbs_query_srq_resp)},
    teardown(IB_USER_VERBS_CMD_DESTROY_SRQ, destroy_srq, sizeof(ib_uverbs_destroy_srq_resp)),
    Command{IB_USER_VERBS_CMD_CREATE_QP, create_qp, sizeof(ib_uverbs_create_qp_resp),
            Allocation::Qp},
    Command{extended(IB_USER_VERBS_EX_CMD_CREATE_QP), create_qp_ex,
            sizeof(ib_uverbs_ex_create_qp_resp), Allocation::Qp},
    Command{IB_USER_VERBS_CMD_OPEN_QP, open_qp, sizeof(ib_uverbs_create_qp_resp)},
    Command{IB_USER_VERBS_CMD_MODIFY_QP, modify_qp},
    Command{extended(IB_USER_VERBS_EX_CMD_MODIFY_QP), modify_qp_ex},
    Command{IB_USER_VERBS_CMD_QUERY_QP, query_qp, sizeof(ib_uverbs_query_qp_resp)},
    teardown(IB_USER_VERBS_CMD_DESTROY_QP, destroy_qp, sizeof(ib_uverbs_destroy_qp_resp)),
    Command{IB_USER_VERBS_CMD_ATTACH_MCAST, attach_mcast},
    teardown(IB_USER_VERBS_CMD_DETACH_MCAST, detach_mcast),
    Command{extended(IB_USER_VERBS_EX_CMD_CREATE_WQ), create_wq,
            sizeof(ib_uverbs_ex_create_wq_resp), Allocation::Qp},
    Command{extended(IB_USER_VERBS_EX_CMD_MODIFY_WQ), modify_wq},
    teardown(extended(IB_USER_VERBS_EX_CMD_DESTROY_WQ), destroy_wq,
             sizeof(ib_uverbs_ex_destroy_wq_resp)),
    Command{extended(IB_USER_VERBS_EX_CMD_CREATE_RWQ_IND_TBL), create_indirection_table,
            sizeof(ib_uverbs_ex_create_rwq_ind_table_resp)},
    teardown(extended(IB_USER_VERBS_EX_CMD_DESTROY_RWQ_IND_TBL), destroy_indirection_table),
    Command{extended(IB_USER_VERBS_EX_CMD_CREATE_FLOW), create_flow,
            sizeof(ib_uverbs_create_flow_resp)},
    teardown(extended(IB_USER_VERBS_EX_CMD_DESTROY_FLOW), destroy_flow),
};

const Command* find_command(uint64_t id) {
  const auto* const found = std::ranges::find(kCommands, id, &Command::id);
  return found != kCommands.end() ? found : nullptr;
}

Status invoke_write(const Call& call) {
  HCASIM_TRY(id, call.value(UVERBS_ATTR_WRITE_CMD));
  const Command* const command = find_command(id);
  if (command == nullptr) return Error{EOPNOTSUPP};
  // This is also the answer to the empty call with which libibverbs probes for the tunnel.
  if (call.size_of(UVERBS_ATTR_CORE_OUT) < command->response_size) return Error{ENOSPC};
  const Context& context = call.context();
  if (!context.is_open()) return Error{EINVAL};
  if (context.adapter().has_failed && command->effect != Effect::Teardown) return Error{EIO};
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

Status run_method(const Method& method, const Call& call) {
  HCASIM_CHECK(call.check_attributes(method.attributes));
  return method.handler(call);
}

Result<bool> is_query(const Call& call) {
  if (call.header().object_id != UVERBS_OBJECT_DEVICE) return false;
  const uint16_t method = call.header().method_id;
  if (method == UVERBS_METHOD_INVOKE_WRITE) {
    HCASIM_TRY(id, call.value(UVERBS_ATTR_WRITE_CMD));
    const Command* const command = find_command(id);
    return command != nullptr && command->effect == Effect::Query;
  }
  // We lack the native QUERY_PORT, but libibverbs must hear that to send the write command.
  return method == UVERBS_METHOD_QUERY_PORT || method == UVERBS_METHOD_QUERY_GID_ENTRY ||
         method == UVERBS_METHOD_QUERY_GID_TABLE;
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
  return run_method(*method, call);
}

Status dispatch_in_child(const Call& call) {
  const std::span<const Method> methods = call.context().vendor().methods_in_child();
  if (const Method* const method = find_method(methods, call.header()))
    return run_method(*method, call);
  HCASIM_TRY(allowed, is_query(call));
  return allowed ? dispatch(call) : Error{EACCES};
}

}  // namespace hcasim::abi
