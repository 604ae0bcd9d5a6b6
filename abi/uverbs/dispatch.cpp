#include <algorithm>

#include <rdma/ib_user_ioctl_verbs.h>

#include "abi/runtime/other_processes.hpp"
#include "abi/uverbs/commands.hpp"
#include "abi/uverbs/context.hpp"
#include "abi/uverbs/raw_packets.hpp"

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
  Verb verb;
  uint32_t id;
  Handler handler;
  /// The least room that the response needs.
  size_t response_size = 0;
  /// What an injected fault can refuse.
  std::optional<Allocation> allocation;
  Effect effect = Effect::Any;
};

constexpr Command query(Verb verb, uint32_t id, Handler handler, size_t response_size) {
  return {verb, id, handler, response_size, std::nullopt, Effect::Query};
}

constexpr Command teardown(Verb verb, uint32_t id, Handler handler, size_t response_size = 0) {
  return {verb, id, handler, response_size, std::nullopt, Effect::Teardown};
}

constexpr std::array kCommands{
    query({"ibv_query_device"}, IB_USER_VERBS_CMD_QUERY_DEVICE, query_device,
          sizeof(ib_uverbs_query_device_resp)),
    query({"ibv_query_device"}, extended(IB_USER_VERBS_EX_CMD_QUERY_DEVICE), query_device,
          offsetof(ib_uverbs_ex_query_device_resp, odp_caps)),
    query({"ibv_query_port"}, IB_USER_VERBS_CMD_QUERY_PORT, query_port,
          sizeof(ib_uverbs_query_port_resp)),
    Command{probed("ibv_alloc_pd"), IB_USER_VERBS_CMD_ALLOC_PD, alloc_pd,
            sizeof(ib_uverbs_alloc_pd_resp), Allocation::Pd},
    teardown(kDeallocPd, IB_USER_VERBS_CMD_DEALLOC_PD, dealloc_pd),
    Command{kCreateAh, IB_USER_VERBS_CMD_CREATE_AH, create_ah, sizeof(ib_uverbs_create_ah_resp)},
    teardown({"ibv_destroy_ah"}, IB_USER_VERBS_CMD_DESTROY_AH, destroy_ah),
    Command{probed("ibv_reg_mr"), IB_USER_VERBS_CMD_REG_MR, reg_mr, sizeof(ib_uverbs_reg_mr_resp),
            Allocation::Mr},
    Command{
        {"ibv_rereg_mr"}, IB_USER_VERBS_CMD_REREG_MR, rereg_mr, sizeof(ib_uverbs_rereg_mr_resp)},
    teardown({"ibv_dereg_mr"}, IB_USER_VERBS_CMD_DEREG_MR, dereg_mr),
    Command{probed("ibv_alloc_mw"), IB_USER_VERBS_CMD_ALLOC_MW, alloc_mw,
            sizeof(ib_uverbs_alloc_mw_resp), Allocation::Mw},
    teardown({"ibv_dealloc_mw"}, IB_USER_VERBS_CMD_DEALLOC_MW, dealloc_mw),
    Command{probed("ibv_open_xrcd"), IB_USER_VERBS_CMD_OPEN_XRCD, open_xrcd,
            sizeof(ib_uverbs_open_xrcd_resp), Allocation::Xrcd},
    teardown({"ibv_close_xrcd"}, IB_USER_VERBS_CMD_CLOSE_XRCD, close_xrcd),
    Command{probed("ibv_create_comp_channel"), IB_USER_VERBS_CMD_CREATE_COMP_CHANNEL,
            create_comp_channel, sizeof(ib_uverbs_create_comp_channel_resp), Allocation::Channel},
    Command{kCreateCq, IB_USER_VERBS_CMD_CREATE_CQ, create_cq, sizeof(ib_uverbs_create_cq_resp),
            Allocation::Cq},
    Command{kCreateCq, extended(IB_USER_VERBS_EX_CMD_CREATE_CQ), create_cq_ex,
            sizeof(ib_uverbs_ex_create_cq_resp), Allocation::Cq},
    Command{kResizeCq, IB_USER_VERBS_CMD_RESIZE_CQ, resize_cq, sizeof(ib_uverbs_resize_cq_resp)},
    Command{{"ibv_modify_cq"}, extended(IB_USER_VERBS_EX_CMD_MODIFY_CQ), modify_cq},
    teardown({"ibv_destroy_cq"}, IB_USER_VERBS_CMD_DESTROY_CQ, destroy_cq,
             sizeof(ib_uverbs_destroy_cq_resp)),
    Command{kCreateSrq, IB_USER_VERBS_CMD_CREATE_SRQ, create_srq, sizeof(ib_uverbs_create_srq_resp),
            Allocation::Srq},
    Command{kCreateSrq, IB_USER_VERBS_CMD_CREATE_XSRQ, create_xsrq,
            sizeof(ib_uverbs_create_srq_resp), Allocation::Srq},
    Command{{"ibv_modify_srq"}, IB_USER_VERBS_CMD_MODIFY_SRQ, modify_srq},
    Command{{"ibv_query_srq"},
            IB_USER_VERBS_CMD_QUERY_SRQ,
            query_srq,
            sizeof(ib_uverbs_query_srq_resp)},
    teardown({"ibv_destroy_srq"}, IB_USER_VERBS_CMD_DESTROY_SRQ, destroy_srq,
             sizeof(ib_uverbs_destroy_srq_resp)),
    Command{kCreateQp, IB_USER_VERBS_CMD_CREATE_QP, create_qp, sizeof(ib_uverbs_create_qp_resp),
            Allocation::Qp},
    Command{kCreateQp, extended(IB_USER_VERBS_EX_CMD_CREATE_QP), create_qp_ex,
            sizeof(ib_uverbs_ex_create_qp_resp), Allocation::Qp},
    Command{{"ibv_open_qp"}, IB_USER_VERBS_CMD_OPEN_QP, open_qp, sizeof(ib_uverbs_create_qp_resp)},
    Command{kModifyQp, IB_USER_VERBS_CMD_MODIFY_QP, modify_qp},
    Command{kModifyQp, extended(IB_USER_VERBS_EX_CMD_MODIFY_QP), modify_qp_ex},
    Command{
        {"ibv_query_qp"}, IB_USER_VERBS_CMD_QUERY_QP, query_qp, sizeof(ib_uverbs_query_qp_resp)},
    teardown({"ibv_destroy_qp"}, IB_USER_VERBS_CMD_DESTROY_QP, destroy_qp,
             sizeof(ib_uverbs_destroy_qp_resp)),
    Command{{"ibv_attach_mcast"}, IB_USER_VERBS_CMD_ATTACH_MCAST, attach_mcast},
    teardown({"ibv_detach_mcast"}, IB_USER_VERBS_CMD_DETACH_MCAST, detach_mcast),
    Command{kCreateWq, extended(IB_USER_VERBS_EX_CMD_CREATE_WQ), create_wq,
            sizeof(ib_uverbs_ex_create_wq_resp), Allocation::Qp},
    Command{{"ibv_modify_wq"}, extended(IB_USER_VERBS_EX_CMD_MODIFY_WQ), modify_wq},
    teardown({"ibv_destroy_wq"}, extended(IB_USER_VERBS_EX_CMD_DESTROY_WQ), destroy_wq,
             sizeof(ib_uverbs_ex_destroy_wq_resp)),
    Command{probed("ibv_create_rwq_ind_table"), extended(IB_USER_VERBS_EX_CMD_CREATE_RWQ_IND_TBL),
            create_indirection_table, sizeof(ib_uverbs_ex_create_rwq_ind_table_resp)},
    teardown({"ibv_destroy_rwq_ind_table"}, extended(IB_USER_VERBS_EX_CMD_DESTROY_RWQ_IND_TBL),
             destroy_indirection_table),
    Command{kCreateFlow, extended(IB_USER_VERBS_EX_CMD_CREATE_FLOW), create_flow,
            sizeof(ib_uverbs_create_flow_resp)},
    teardown({"ibv_destroy_flow"}, extended(IB_USER_VERBS_EX_CMD_DESTROY_FLOW), destroy_flow),
};

const Command* find_command(uint64_t id) {
  const auto* const found = std::ranges::find(kCommands, id, &Command::id);
  return found != kCommands.end() ? found : nullptr;
}

Status invoke_write(const Call& call) {
  HCASIM_TRY(id, call.value(UVERBS_ATTR_WRITE_CMD));
  const Command* const command = find_command(id);
  if (command == nullptr) return refusal(EOPNOTSUPP, "the adapter has no command {:#x}", id);
  Context& context = call.context();
  context.attempt().verb = command->verb;
  if (const size_t room = call.size_of(UVERBS_ATTR_CORE_OUT); room < command->response_size) {
    // libibverbs probes for the tunnel with an empty call.
    if (!call.has(UVERBS_ATTR_CORE_IN)) return answer(ENOSPC);
    return refusal(ENOSPC, "the response needs {} bytes, not {}", command->response_size, room);
  }
  if (!context.is_open()) return refusal(EINVAL, "the descriptor has no context yet");
  if (command->effect != Effect::Teardown) HCASIM_CHECK(context.check_alive());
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
    Method{{}, UVERBS_OBJECT_DEVICE, UVERBS_METHOD_INVOKE_WRITE, kInvokeWrite, invoke_write},
    Method{probed("ibv_open_device"), UVERBS_OBJECT_DEVICE, UVERBS_METHOD_GET_CONTEXT, kGetContext,
           get_context},
    Method{{"ibv_open_device"},
           UVERBS_OBJECT_ASYNC_EVENT,
           UVERBS_METHOD_ASYNC_EVENT_ALLOC,
           kAllocAsyncEvent,
           alloc_async_event,
           Needs::Engine,
           /*waits=*/false},
    Method{{"ibv_query_port"},
           UVERBS_OBJECT_DEVICE,
           UVERBS_METHOD_QUERY_PORT,
           kCoreAttributes<2>,
           query_port_natively},
    Method{{"ibv_query_gid"},
           UVERBS_OBJECT_DEVICE,
           UVERBS_METHOD_QUERY_GID_ENTRY,
           kQueryGidEntry,
           query_gid_entry},
    Method{probed("ibv_query_gid_table"), UVERBS_OBJECT_DEVICE, UVERBS_METHOD_QUERY_GID_TABLE,
           kQueryGidTable, query_gid_table},
};

const Method* find_method(std::span<const Method> methods, const ib_uverbs_ioctl_hdr& header) {
  const auto found = std::ranges::find_if(methods, [&](const Method& method) {
    return method.object == header.object_id && method.method == header.method_id;
  });
  return found != methods.end() ? &*found : nullptr;
}

const Method* method_of(const Call& call) {
  const Method* method = find_method(kMethods, call.header());
  if (method != nullptr || !call.context().is_open()) return method;
  method = find_method(creation_methods(), call.header());
  for (const std::span<const Method> table : call.context().vendor().methods()) {
    if (method == nullptr) method = find_method(table, call.header());
  }
  return method;
}

bool is_for_this_driver(const Call& call) {
  const bool is_mlx5 = call.context().profile().family == sim::Family::Mlx5;
  return call.header().driver_id == (is_mlx5 ? RDMA_DRIVER_MLX5 : RDMA_DRIVER_MLX4);
}

Result<bool> is_query(const Call& call) {
  if (call.header().object_id != UVERBS_OBJECT_DEVICE) return false;
  const uint16_t method = call.header().method_id;
  if (method == UVERBS_METHOD_INVOKE_WRITE) {
    HCASIM_TRY(id, call.value(UVERBS_ATTR_WRITE_CMD));
    const Command* const command = find_command(id);
    return command != nullptr && command->effect == Effect::Query;
  }
  return method == UVERBS_METHOD_QUERY_PORT || method == UVERBS_METHOD_QUERY_GID_ENTRY ||
         method == UVERBS_METHOD_QUERY_GID_TABLE;
}

}  // namespace

Status dispatch(const Call& call) {
  Context& context = call.context();
  if (!is_for_this_driver(call)) {
    return refusal(EINVAL, "the call is for driver {}, which is not this adapter's",
                   call.header().driver_id);
  }
  const Method* const method = method_of(call);
  if (method == nullptr) return answer(EPROTONOSUPPORT);
  context.attempt().verb = method->verb;
  HCASIM_CHECK(call.check_attributes(method->attributes));
  return method->handler(call);
}

bool lacks_method(const Call& call) {
  return is_for_this_driver(call) && method_of(call) == nullptr;
}

bool waits_for_firmware(const Call& call) {
  if (const Result<bool> asks = is_query(call); asks && *asks) return false;
  if (const Method* const method = method_of(call); method && !method->waits) return false;
  const ib_uverbs_ioctl_hdr& header = call.header();
  if (header.object_id != UVERBS_OBJECT_DEVICE) return true;
  if (header.method_id != UVERBS_METHOD_INVOKE_WRITE) return true;
  // An address handle is only memory, and programs make them on their data path.
  const Result<uint64_t> id = call.value(UVERBS_ATTR_WRITE_CMD);
  return id && *id != IB_USER_VERBS_CMD_CREATE_AH && *id != IB_USER_VERBS_CMD_DESTROY_AH;
}

Status dispatch_in_child(const Call& call) {
  const Method* const method = method_of(call);
  if (method != nullptr && method->needs == Needs::Context) return dispatch(call);
  if (method != nullptr && method->needs == Needs::Owner) {
    report_foreign_import(call.context().adapter().identity.name);
    return answer(EOPNOTSUPP);
  }
  HCASIM_TRY(allowed, is_query(call));
  if (allowed) return dispatch(call);
  const Result<uint64_t> id = call.value(UVERBS_ATTR_WRITE_CMD);
  const Command* const command =
      method != nullptr && method->handler == invoke_write && id ? find_command(*id) : nullptr;
  // libibverbs then tries the verb in another form, which has a name.
  if (method == nullptr) return answer(EPROTONOSUPPORT);
  // It probes for the tunnel with an empty call.
  if (method->handler == invoke_write && !call.has(UVERBS_ATTR_CORE_IN)) return answer(EACCES);
  Verb& verb = call.context().attempt().verb;
  verb = command ? command->verb : method->verb;
  verb.rule = sim::Rule::NotModelled;
  return as_mistake(
      refusal(EACCES, "under hcasim a forked child must open the device again to use it"));
}

}  // namespace hcasim::abi
