// What the firmware says of the adapter and its port. A capability that is not named here is 0.

#include <bit>

#include "abi/devx/command.hpp"
#include "abi/mlx5/uars.hpp"

namespace hcasim::abi::devx {
namespace {

/// Every one of these answers has its content here.
constexpr Field kContent{"", 0x80, 0x8000};

struct Entry {
  Field field;
  uint64_t value = 1;
};

void fill(Fields out, std::initializer_list<Entry> entries) {
  for (const Entry& entry : entries) out.set(entry.field, entry.value);
}

constexpr uint32_t floor_log2(uint64_t value) { return std::bit_width(value) - 1; }

/// Free-running alone, or both formats.
uint32_t timestamp_formats(const sim::Profile& profile) {
  return profile.real_time_timestamps ? 2 : 0;
}

void describe_limits(const sim::AdapterIdentity& identity, Fields out) {
  const sim::Profile& profile = *identity.profile;
  const uint32_t reads = floor_log2(sim::kMaxResponderReads);
  fill(out, {{{"log_dma_mmo_max_size", 0x6b, 5}, floor_log2(sim::kMaxCopySize)},
             {{"log_max_srq_sz", 0x80, 8}, floor_log2(profile.max_srq_wr + 1)},
             {{"log_max_qp_sz", 0x88, 8}, floor_log2(profile.max_qp_wr)},
             {{"log_max_qp", 0x9b, 5}, floor_log2(profile.max_qp)},
             {{"log_max_srq", 0xab, 5}, floor_log2(profile.max_srq)},
             {{"log_max_cq_sz", 0xc8, 8}, floor_log2(sim::kMaxCqEntries + 1)},
             {{"log_max_cq", 0xdb, 5}, floor_log2(profile.max_cq)},
             {{"log_max_mkey", 0xea, 6}, floor_log2(profile.max_mr)},
             {{"max_indirection", 0x100, 8}, sim::kMaxIndirection},
             {{"log_max_mrw_sz", 0x109, 7}, 64},
             {{"log_max_klm_list_size", 0x11a, 6}, floor_log2(sim::kMaxKeyPieces)},
             {{"log_max_ra_req_dc", 0x12a, 6}, reads},
             {{"log_max_ra_res_dc", 0x13a, 6}, reads},
             {{"log_max_ra_req_qp", 0x14a, 6}, reads},
             {{"log_max_ra_res_qp", 0x15a, 6}, reads},
             {{"max_qp_cnt", 0x186, 10}, UINT8_MAX},
             {{"local_ca_ack_delay", 0x1ab, 5}, profile.local_ack_delay},
             {{"log_max_msg", 0x1c3, 5}, floor_log2(sim::kMaxMessageSize)},
             {{"log_pg_sz", 0x258, 8}, std::countr_zero(profile.page_size_cap) + 0U},
             {{"log_bf_reg_size", 0x26b, 5}, floor_log2(Mlx5Uars::kRegisterSize)},
             {{"max_wqe_sz_sq", 0x290, 16}, kMlx5MaxSendWqeSize},
             {{"max_wqe_sz_rq", 0x2b0, 16}, kMlx5MaxReceiveWqeSize},
             {{"max_wqe_sz_sq_dc", 0x2d0, 16}, kMlx5MaxSendWqeSize},
             {{"max_qp_mcg", 0x2e7, 25}, profile.max_multicast_attachments},
             {{"log_max_mcg", 0x318, 8}, floor_log2(profile.max_multicast_groups)},
             {{"log_max_pd", 0x32b, 5}, floor_log2(profile.max_pd)},
             {{"log_max_rmp", 0x383, 5}, floor_log2(profile.max_srq)},
             {{"log_max_wq_sz", 0x3db, 5}, floor_log2(profile.max_qp_wr)},
             {{"log_uar_page_sz", 0x490, 16}, floor_log2(sim::page_size() / 4096)},
             {{"log_max_dci_stream_channels", 0x58b, 5}, sim::kMaxDcStreamsLog2},
             {{"log_max_dci_errored_streams", 0x593, 5}, sim::kMaxDcStreamsLog2},
             {{"cqe_compression_timeout", 0x5c0, 16}, sim::mlx5::Compressor::kTimeout.count()},
             {{"cqe_compression_max_num", 0x5d0, 16}, sim::kMaxCompressedCqes},
             {{"log_max_xrq", 0x5fb, 5}, floor_log2(profile.max_srq)}});
}

void describe_general(const sim::AdapterIdentity& identity, Fields out) {
  const sim::Profile& profile = *identity.profile;
  describe_limits(identity, out);
  fill(out, {{{"hca_cap_2", 0x20, 1}},
             {{"dump_fill_mkey", 0xf8, 1}},
             {{"fixed_buffer_size", 0x108, 1}},
             {{"umr_extended_translation_offset", 0x118, 1}},
             {{"null_mkey", 0x119, 1}},
             {{"qpc_extension", 0x122, 1}},
             {{"rts2rts_qp_counters_set_id", 0x169, 1}},
             {{"out_of_seq_cnt", 0x180, 1}},
             {{"retransmission_q_counters", 0x182, 1}},
             {{"device_memory", 0x1a8, 1}},
             {{"port_type", 0x1b6, 2}, identity.is_ethernet()},
             {{"num_ports", 0x1b8, 8}},
             {{"cqe_version", 0x1fc, 4}},
             {{"compact_address_vector", 0x200, 1}},
             {{"umr_modify_entity_size_disabled", 0x207, 1}},
             {{"sctr_data_cqe", 0x215, 1}},
             {{"dct", 0x21a, 1}},
             {{"roce", 0x21d, 1}, identity.is_ethernet()},
             {{"atomic", 0x21e, 1}},
             {{"cq_oi", 0x220, 1}},
             {{"cq_resize", 0x221, 1}},
             {{"pg", 0x227, 1}},
             {{"block_lb_mc", 0x228, 1}},
             {{"imaicl", 0x231, 1}},
             {{"qkv", 0x236, 1}},
             {{"pkv", 0x237, 1}},
             {{"xrc", 0x23c, 1}},
             {{"ud", 0x23d, 1}},
             {{"uc", 0x23e, 1}},
             {{"rc", 0x23f, 1}},
             {{"bf", 0x260, 1}},
             {{"num_lag_ports", 0x27c, 4}},
             {{"basic_cyclic_rcv_wqe", 0x380, 1}},
             {{"sq_ts_format", 0x440, 2}, timestamp_formats(profile)},
             {{"rq_ts_format", 0x442, 2}, timestamp_formats(profile)},
             {{"device_frequency_mhz", 0x4c0, 32}, profile.core_clock_khz / 1000},
             {{"device_frequency_khz", 0x4e0, 32}, profile.core_clock_khz},
             {{"num_of_uars_per_page", 0x520, 32}},
             {{"mini_cqe_resp_stride_index", 0x5bc, 1}},
             {{"cqe_128_always", 0x5bd, 1}},
             {{"cqe_compression_128", 0x5be, 1}},
             {{"cqe_compression", 0x5bf, 1}},
             {{"dma_mmo_qp", 0x748, 1}}});
}

void describe_atomics(Fields out) {
  constexpr uint32_t kPlainAndMasked = 0xf;
  constexpr uint32_t kSizes = sizeof(uint32_t) | sizeof(uint64_t);
  // Mode 1: the answer to an atomic of 8 bytes is in host order.
  fill(out, {{{"atomic_req_8B_endianness_mode", 0x40, 2}},
             {{"supported_atomic_req_8B_endianness_mode_1", 0x46, 1}},
             {{"atomic_operations", 0x90, 16}, kPlainAndMasked},
             {{"atomic_size_qp", 0xb0, 16}, kSizes},
             {{"atomic_size_dc", 0xd0, 16}, kSizes}});
}

void describe_paging(Fields out) {
  // From the top: send, receive, write, read, atomic, receive through an SRQ.
  fill(out, {{{"rc_odp_caps", 0x80, 6}, 0b111111},
             {{"ud_odp_caps", 0xc0, 6}, 0b100000},
             {{"xrc_odp_caps", 0xe0, 6}, 0b101111},
             {{"dc_odp_caps", 0x100, 6}, 0b101111}});
}

void describe_roce(const sim::AdapterIdentity& identity, Fields out) {
  out.set({"qp_ts_format", 0x1e, 2}, timestamp_formats(*identity.profile));
  if (!identity.is_ethernet()) return;
  fill(out, {{{"sw_r_roce_src_udp_port", 0x4, 1}},
             {{"l3_type", 0x8c, 4}, 0b111},
             {{"roce_version", 0x98, 8}, 0b101},
             {{"r_roce_dest_udp_port", 0xb0, 16}, 4791},
             {{"r_roce_max_src_udp_port", 0xc0, 16}, 0xffff},
             {{"r_roce_min_src_udp_port", 0xd0, 16}, 0xc000},
             {{"roce_address_table_size", 0xf0, 16}, identity.gid_table_length()}});
}

void describe_device_memory(Fields out) {
  fill(out, {{{"memic", 0x0, 1}}, {{"max_memic_size", 0xa0, 32}, sim::kDeviceMemorySize}});
}

Status check_own_vport(const Command& command) {
  return command.forbid(command.in, {{"other_vport", 0x40, 1}});
}

}  // namespace

Status query_capabilities(Command& command) {
  enum Group : uint8_t { kGeneral = 0, kPaging = 2, kAtomics = 3, kRoce = 4, kDeviceMemory = 15 };
  const sim::AdapterIdentity& identity = command.context.adapter().identity;
  const Fields out = command.out.part(kContent);
  // The lowest bit chooses between the current and the most, which are the same.
  switch (command.in[header::kOpMod] >> 1) {
    case kGeneral: describe_general(identity, out); break;
    case kPaging: describe_paging(out); break;
    case kAtomics: describe_atomics(out); break;
    case kRoce: describe_roce(identity, out); break;
    case kDeviceMemory: describe_device_memory(out); break;
    default: break;
  }
  return {};
}

Status query_hca_vport(Command& command) {
  constexpr uint8_t kPolling = 2;
  constexpr uint8_t kLinkUp = 5;
  HCASIM_CHECK(check_own_vport(command));
  HCASIM_CHECK(command.within(command.in, {"port_num", 0x4c, 4}, 0, sim::kPortNumber));
  const sim::Adapter& adapter = command.context.adapter();
  const sim::AdapterIdentity& identity = adapter.identity;
  if (identity.is_ethernet()) {
    return command.refuse(Refusal::BadOpcode, header::kOpcode, command.in[header::kOpcode],
                          "the port is not InfiniBand");
  }
  const uint32_t state = adapter.port_is_up ? IBV_PORT_ACTIVE : IBV_PORT_DOWN;
  fill(command.out.part(kContent),
       {{{"port_physical_state", 0x110, 4}, adapter.port_is_up ? kLinkUp : kPolling},
        {{"port_state", 0x118, 4}, state},
        {{"vport_state", 0x11c, 4}, state},
        {{"system_image_guid", 0x140, 64}, identity.node_guid},
        {{"port_guid", 0x180, 64}, identity.port_guid},
        {{"node_guid", 0x1c0, 64}, identity.node_guid},
        {{"cap_mask1", 0x200, 32}, sim::kPortCapabilities},
        {{"lid", 0x300, 16}, identity.lid},
        {{"sm_lid", 0x320, 16}, sim::kSubnetManagerLid},
        {{"qkey_violation_counter", 0x340, 16}, adapter.qkey_violations},
        {{"pkey_violation_counter", 0x350, 16}, adapter.pkey_violations}});
  return {};
}

Status query_nic_vport(Command& command) {
  HCASIM_CHECK(check_own_vport(command));
  const sim::Adapter& adapter = command.context.adapter();
  const sim::AdapterIdentity& identity = adapter.identity;
  const Fields out = command.out.part(kContent);
  fill(out, {{{"system_image_guid", 0x140, 64}, identity.node_guid},
             {{"port_guid", 0x180, 64}, identity.port_guid},
             {{"node_guid", 0x1c0, 64}, identity.node_guid},
             {{"qkey_violation_counter", 0x340, 16}, adapter.qkey_violations}});
  if (!identity.is_ethernet()) return {};
  fill(out, {{{"roce_en", 0x1f, 1}}, {{"mtu", 0x130, 16}, sim::kEthernetMtu}});
  out.set_array({"permanent_address", 0x7b0, 48}, identity.mac());
  return {};
}

Status query_vport_state(Command& command) {
  HCASIM_CHECK(check_own_vport(command));
  fill(command.out,
       {{{"admin_state", 0x78, 4}}, {{"state", 0x7c, 4}, command.context.adapter().port_is_up}});
  return {};
}

Status query_roce_address(Command& command) {
  constexpr Field kIndex{"roce_address_index", 0x40, 16};
  HCASIM_CHECK(command.within(command.in, {"vhca_port_num", 0x5c, 4}, 0, sim::kPortNumber));
  const sim::AdapterIdentity& identity = command.context.adapter().identity;
  if (!identity.is_ethernet()) {
    return command.refuse(Refusal::BadOpcode, header::kOpcode, command.in[header::kOpcode],
                          "the port is not Ethernet");
  }
  HCASIM_TRY(index, command.within(command.in, kIndex, 0, identity.gid_table_length() - 1));
  const std::optional<sim::GidEntry> entry = identity.gid_entry(index);
  if (!entry) return {};
  const bool is_v2 = entry->type == sim::GidType::RoceV2;
  command.out.part(kContent)
      .set_array({"source_l3_address", 0x0, 128}, entry->gid)
      .set_array({"source_mac", 0x90, 48}, identity.mac())
      .set({"roce_l3_type", 0xd4, 4}, is_v2 && !sim::is_ipv4(entry->gid))
      .set({"roce_version", 0xd8, 8}, is_v2 ? 2 : 0);
  return {};
}

}  // namespace hcasim::abi::devx
