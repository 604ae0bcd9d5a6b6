#include "abi/devx/firmware.hpp"

#include <algorithm>

namespace hcasim::abi::devx {
namespace {

using enum Door;
using Kind = Resource::Kind;

Status answer_zeros(Command& /*command*/) { return {}; }

constexpr CommandInfo create(uint16_t opcode, const char* name, Status (*handler)(Command&),
                             Kind kind, Field last = {}) {
  return {opcode, name, Create, handler, kind, {}, last};
}

constexpr CommandInfo transition(uint16_t opcode, const char* name, Status (*handler)(Command&),
                                 Field last = qp_box::kQpc) {
  return {opcode, name, Modify, handler, Kind::Qp, qp_box::kQpn, last};
}

/// Linux lets all of these through as general commands, whatever they mean.
constexpr uint32_t kFirstGeneralOpcode = 0xb00;
constexpr uint32_t kEndOfGeneralOpcodes = 0xd00;

constexpr auto kCommands = std::to_array<CommandInfo>({
    {0x100, "QUERY_HCA_CAP", General, query_capabilities},
    {0x750, "QUERY_VPORT_STATE", General, query_vport_state},
    {0x754, "QUERY_NIC_VPORT_CONTEXT", General, query_nic_vport},
    {0x760, "QUERY_ROCE_ADDRESS", General, query_roce_address},
    {0x762, "QUERY_HCA_VPORT_CONTEXT", General, query_hca_vport},
    {0x80d, "NOP", General, answer_zeros},
    // One port is no bond, which is state 0.
    {0x842, "QUERY_LAG", General, answer_zeros},

    create(0x800, "ALLOC_PD", allocate_pd, Kind::Pd),
    create(0x200, "CREATE_MKEY", create_key, Kind::Key, key_box::kMkc),
    {0x201, "QUERY_MKEY", Query, query_key, Kind::Key, key_box::kMkeyIndex},
    create(0x400, "CREATE_CQ", create_cq, Kind::Cq, cq_box::kCqUmemId),
    {0x402, "QUERY_CQ", Query, query_cq, Kind::Cq, cq_box::kCqn},
    {0x403, "MODIFY_CQ", Modify, modify_cq, Kind::Cq, cq_box::kCqn, cq_box::kCqc},

    create(0x500, "CREATE_QP", create_qp, Kind::Qp, qp_box::kWqUmemId),
    transition(0x502, "RST2INIT_QP", reset_to_init),
    transition(0x50e, "INIT2INIT_QP", init_to_init),
    transition(0x503, "INIT2RTR_QP", init_to_rtr),
    transition(0x504, "RTR2RTS_QP", rtr_to_rts),
    transition(0x505, "RTS2RTS_QP", rts_to_rts),
    transition(0x506, "SQERR2RTS_QP", send_error_to_rts),
    transition(0x507, "2ERR_QP", to_error, {}),
    transition(0x50a, "2RST_QP", to_reset, {}),
    {0x50b, "QUERY_QP", Query, query_qp, Kind::Qp, qp_box::kQpn},
    create(0x710, "CREATE_DCT", create_dct, Kind::Dct, dct_box::kDctc),
    {0x713, "QUERY_DCT", Query, query_dct, Kind::Dct, dct_box::kDctn},
    {0x714, "ARM_DCT_FOR_KEY_VIOLATION", Modify, arm_dct, Kind::Dct, dct_box::kDctn},

    create(0x90c, "CREATE_RMP", create_rmp, Kind::Rmp, rmp_box::kWq),
    {0x90d, "MODIFY_RMP", Modify, modify_rmp, Kind::Rmp, rmp_box::kRmpn, rmp_box::kWq},
    {0x90f, "QUERY_RMP", Query, query_rmp, Kind::Rmp, rmp_box::kRmpn},
    create(0x717, "CREATE_XRQ", create_xrq, Kind::Xrq, xrq_box::kWq),
    {0x719, "QUERY_XRQ", Query, query_xrq, Kind::Xrq, xrq_box::kXrqn},
    {0x71a, "ARM_XRQ", Modify, arm_shared_queue, Kind::Xrq, xrq_box::kXrqn},
    create(0x771, "ALLOC_Q_COUNTER", allocate_counters, Kind::Counters),
    {0x773, "QUERY_Q_COUNTER", Query, query_counters, Kind::Counters, counter_box::kCounterSetId},

    {0x101, "QUERY_ADAPTER", General},
    {0x10a, "QUERY_ISSI", General},
    {0x740, "QUERY_ESW_FUNCTIONS", General},
    {0x752, "QUERY_ESW_VPORT_CONTEXT", General},
    {0x76f, "QUERY_VNIC_ENV", General},
    {0x770, "QUERY_VPORT_COUNTER", General},
    {0x80a, "GET_DROPPED_PACKET_LOG", General},
    {0x822, "QUERY_CONG_STATUS", General},
    {0x824, "QUERY_CONG_PARAMS", General},
    {0x826, "QUERY_CONG_STATISTICS", General},
    {kFirstGeneralOpcode, "0xb00..0xcff", General},
    {0x600, "CREATE_PSV", Create},
    {0x700, "CREATE_SRQ", Create},
    {0x705, "CREATE_XRC_SRQ", Create},
    {0x782, "CREATE_SCHEDULING_ELEMENT", Create},
    {0x806, "ATTACH_TO_MCG", Create},
    {0x80e, "ALLOC_XRCD", Create},
    {0x816, "ALLOC_TRANSPORT_DOMAIN", Create},
    {0x827, "ADD_VXLAN_UDP_DPORT", Create},
    {0x829, "SET_L2_TABLE_ENTRY", Create},
    {0x900, "CREATE_TIR", Create},
    {0x904, "CREATE_SQ", Create},
    {0x908, "CREATE_RQ", Create},
    {0x912, "CREATE_TIS", Create},
    {0x916, "CREATE_RQT", Create},
    {0x930, "CREATE_FLOW_TABLE", Create},
    {0x933, "CREATE_FLOW_GROUP", Create},
    {0x936, "SET_FLOW_TABLE_ENTRY", Create},
    {0x939, "ALLOC_FLOW_COUNTER", Create},
    {0x93d, "ALLOC_PACKET_REFORMAT_CONTEXT", Create},
    {0x940, "ALLOC_MODIFY_HEADER_CONTEXT", Create},
    {0xa00, "CREATE_GENERAL_OBJECT", Create},
    {0x703, "ARM_RQ", Modify},
    {0x708, "ARM_XRC_SRQ", Modify},
    {0x726, "SET_XRQ_DC_PARAMS_ENTRY", Modify},
    {0x729, "RELEASE_XRQ_ERROR", Modify},
    {0x72a, "MODIFY_XRQ", Modify},
    {0x901, "MODIFY_TIR", Modify},
    {0x905, "MODIFY_SQ", Modify},
    {0x909, "MODIFY_RQ", Modify},
    {0x913, "MODIFY_TIS", Modify},
    {0x917, "MODIFY_RQT", Modify},
    {0x702, "QUERY_SRQ", Query},
    {0x707, "QUERY_XRC_SRQ", Query},
    {0x725, "QUERY_XRQ_DC_PARAMS_ENTRY", Query},
    {0x727, "QUERY_XRQ_ERROR_PARAMS", Query},
    {0x903, "QUERY_TIR", Query},
    {0x907, "QUERY_SQ", Query},
    {0x90b, "QUERY_RQ", Query},
    {0x915, "QUERY_TIS", Query},
    {0x919, "QUERY_RQT", Query},
});

const char* function_of(Door door) {
  constexpr std::array kNames{"mlx5dv_devx_general_cmd", "mlx5dv_devx_obj_create", "a modify",
                              "a query"};
  return kNames[static_cast<size_t>(door)];
}

std::optional<sim::Allocation> allocation_of(Kind kind) {
  switch (kind) {
    case Kind::Pd: return sim::Allocation::Pd;
    case Kind::Cq: return sim::Allocation::Cq;
    case Kind::Key: return sim::Allocation::Mr;
    case Kind::Qp:
    case Kind::Dct: return sim::Allocation::Qp;
    case Kind::Rmp:
    case Kind::Xrq: return sim::Allocation::Srq;
    default: return std::nullopt;
  }
}

/// What Linux checks before the firmware sees the command.
Status check_passage(const CommandInfo& info, Door door, const Command& command) {
  if (info.door != door) {
    return Error{EINVAL, text("it takes {}, not {}", function_of(info.door), function_of(door))};
  }
  if (door != General && command.in[header::kVhcaTunnelId] != 0) {
    return Error{EINVAL, "vhca_tunnel_id is not 0"};
  }
  if ((door != Modify && door != Query) || info.handler == nullptr) return {};
  if (command.resource.kind != info.target) return Error{EINVAL, "the object is of another kind"};
  if (command.in[info.number] != command.resource.number) {
    return Error{EINVAL, text("{} is {:#x}, but the object's number is {:#x}", info.number.name,
                              command.in[info.number], command.resource.number)};
  }
  return {};
}

Status run(const CommandInfo& info, Door door, Command& command) {
  HCASIM_CHECK(check_passage(info, door, command));
  if (info.handler == nullptr) return command.not_modelled(text("the DEVX command {}", info.name));
  if (const size_t size = command.in.bytes().size(); size < info.last.end()) {
    return command.refuse(Refusal::BadInputLength, {"inlen"}, size,
                          text("the mailbox must reach to the end of {}, at byte {}",
                               info.last.name, info.last.end()));
  }
  if (const auto allocation = allocation_of(info.target); allocation && door == Create) {
    HCASIM_CHECK(command.context.check_allocation(*allocation));
  }
  Status status = info.handler(command);
  if (status || status.error().code != ENOMEM) return status;
  return command.refuse(Refusal::LimitExceeded, header::kOpcode, info.opcode,
                        "the adapter has no more such objects");
}

}  // namespace

std::span<const CommandInfo> commands() { return kCommands; }

Status execute(Door door, Command& command) {
  sim::Adapter& adapter = command.context.adapter();
  if (adapter.has_failed) return Error{EIO};
  const uint32_t opcode = command.in.word(header::kOpcode);
  const bool is_in_general_range = opcode >= kFirstGeneralOpcode && opcode < kEndOfGeneralOpcodes;
  const auto* const info = std::ranges::find(
      kCommands, is_in_general_range ? kFirstGeneralOpcode : opcode, &CommandInfo::opcode);
  const bool is_known = info != kCommands.end();
  const std::string name = is_known ? info->name : text("opcode {:#x}", opcode);
  Status status =
      is_known ? run(*info, door, command) : Error{EINVAL, "Linux lets no such command through"};

  if (!status && !status.error().why.empty()) {
    adapter.engine.reporter.report(
        {adapter.identity.name},
        sim::broke(sim::Rule::DevxCommand, "{} is refused: {}", name, status.error().why));
  }
  // Every ibv_open_device asks for the capabilities.
  if (sim::Observer* const observer = adapter.engine.observer;
      observer && (!status || info->handler != query_capabilities)) {
    observer->on_command(adapter, name, command.resource.number, static_cast<bool>(status));
  }
  return status;
}

}  // namespace hcasim::abi::devx
