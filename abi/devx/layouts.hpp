#pragma once

#include "abi/devx/fields.hpp"

// The fields of mailboxes that we read or write, but for those that only one answer has.

namespace hcasim::abi::devx {

/// What every command and every answer begins with.
namespace header {
inline constexpr Field kOpcode{"opcode", 0x0, 16};
inline constexpr Field kVhcaTunnelId{"vhca_tunnel_id", 0x20, 16};
inline constexpr Field kOpMod{"op_mod", 0x30, 16};
inline constexpr Field kStatus{"status", 0x0, 8};
inline constexpr Field kSyndrome{"syndrome", 0x20, 32};
}  // namespace header

/// A path, as a QP has it.
namespace path {
inline constexpr Field kPkeyIndex{"pkey_index", 0x10, 16};
inline constexpr Field kGrh{"grh", 0x28, 1};
inline constexpr Field kMlid{"mlid", 0x29, 7};
inline constexpr Field kRlid{"rlid", 0x30, 16};
inline constexpr Field kAckTimeout{"ack_timeout", 0x40, 5};
inline constexpr Field kSrcAddrIndex{"src_addr_index", 0x48, 8};
inline constexpr Field kStatRate{"stat_rate", 0x54, 4};
inline constexpr Field kHopLimit{"hop_limit", 0x58, 8};
inline constexpr Field kTclass{"tclass", 0x64, 8};
inline constexpr Field kFlowLabel{"flow_label", 0x6c, 20};
inline constexpr Field kRgidRip{"rgid_rip", 0x80, 128};
inline constexpr Field kDscp{"dscp", 0x10a, 6};
inline constexpr Field kUdpSport{"udp_sport", 0x110, 16};
inline constexpr Field kEthPrio{"eth_prio", 0x121, 3};
inline constexpr Field kSl{"sl", 0x124, 4};
inline constexpr Field kVhcaPortNum{"vhca_port_num", 0x128, 8};
inline constexpr Field kRmac{"rmac", 0x130, 48};
}  // namespace path

/// CREATE_QP, the transitions and the answer to QUERY_QP.
namespace qp_box {
inline constexpr Field kQpcExt{"qpc_ext", 0x40, 1};
inline constexpr Field kQpn{"qpn", 0x48, 24};
inline constexpr Field kOptParamMask{"opt_param_mask", 0x80, 32};
inline constexpr Field kQpc{"qpc", 0xc0, 1856};
inline constexpr Field kWqUmemOffset{"wq_umem_offset", 0x800, 64};
inline constexpr Field kWqUmemId{"wq_umem_id", 0x840, 32};
inline constexpr Field kOptParamMask9532{"opt_param_mask_95_32", 0x840, 64};
inline constexpr Field kMmo{"mmo", 0x882, 1};
inline constexpr Field kDciStreamChannelId{"dci_stream_channel_id", 0x890, 16};
}  // namespace qp_box

namespace qpc {
inline constexpr Field kState{"state", 0x0, 4};
inline constexpr Field kSt{"st", 0x8, 8};
inline constexpr Field kPmState{"pm_state", 0x13, 2};
inline constexpr Field kOffloadType{"offload_type", 0x18, 4};
inline constexpr Field kWqSignature{"wq_signature", 0x20, 1};
inline constexpr Field kBlockLbMc{"block_lb_mc", 0x21, 1};
inline constexpr Field kDrainSigerr{"drain_sigerr", 0x25, 1};
inline constexpr Field kPd{"pd", 0x28, 24};
inline constexpr Field kMtu{"mtu", 0x40, 3};
inline constexpr Field kLogMsgMax{"log_msg_max", 0x43, 5};
inline constexpr Field kLogRqSize{"log_rq_size", 0x49, 4};
inline constexpr Field kLogRqStride{"log_rq_stride", 0x4d, 3};
inline constexpr Field kNoSq{"no_sq", 0x50, 1};
inline constexpr Field kLogSqSize{"log_sq_size", 0x51, 4};
inline constexpr Field kTsFormat{"ts_format", 0x58, 2};
inline constexpr Field kCounterSetId{"counter_set_id", 0x60, 8};
inline constexpr Field kUarPage{"uar_page", 0x68, 24};
inline constexpr Field kSendDbrMode{"send_dbr_mode", 0x80, 2};
inline constexpr Field kUserIndex{"user_index", 0x88, 24};
inline constexpr Field kRemoteQpn{"remote_qpn", 0xa8, 24};
inline constexpr Field kPrimaryAddressPath{"primary_address_path", 0xc0, 352};
inline constexpr Field kLogSraMax{"log_sra_max", 0x388, 3};
inline constexpr Field kRetryCount{"retry_count", 0x38d, 3};
inline constexpr Field kRnrRetry{"rnr_retry", 0x390, 3};
inline constexpr Field kNextSendPsn{"next_send_psn", 0x3c8, 24};
inline constexpr Field kLogNumDciStreamChannels{"log_num_dci_stream_channels", 0x3e3, 5};
inline constexpr Field kCqnSnd{"cqn_snd", 0x3e8, 24};
inline constexpr Field kLogNumDciErroredStreams{"log_num_dci_errored_streams", 0x403, 5};
inline constexpr Field kLogRraMax{"log_rra_max", 0x488, 3};
inline constexpr Field kAtomicMode{"atomic_mode", 0x48c, 4};
inline constexpr Field kRre{"rre", 0x490, 1};
inline constexpr Field kRwe{"rwe", 0x491, 1};
inline constexpr Field kRae{"rae", 0x492, 1};
inline constexpr Field kCdSlaveReceive{"cd_slave_receive", 0x49d, 1};
inline constexpr Field kCdSlaveSend{"cd_slave_send", 0x49e, 1};
inline constexpr Field kMinRnrNak{"min_rnr_nak", 0x4a3, 5};
inline constexpr Field kNextRcvPsn{"next_rcv_psn", 0x4a8, 24};
inline constexpr Field kCqnRcv{"cqn_rcv", 0x4e8, 24};
inline constexpr Field kDbrAddr{"dbr_addr", 0x500, 64};
inline constexpr Field kQKey{"q_key", 0x540, 32};
inline constexpr Field kRqType{"rq_type", 0x565, 3};
inline constexpr Field kSrqnRmpnXrqn{"srqn_rmpn_xrqn", 0x568, 24};
inline constexpr Field kHwSqWqebbCounter{"hw_sq_wqebb_counter", 0x5a0, 16};
inline constexpr Field kSwSqWqebbCounter{"sw_sq_wqebb_counter", 0x5b0, 16};
inline constexpr Field kHwRqCounter{"hw_rq_counter", 0x5c0, 32};
inline constexpr Field kSwRqCounter{"sw_rq_counter", 0x5e0, 32};
inline constexpr Field kCsReq{"cs_req", 0x630, 8};
inline constexpr Field kCsRes{"cs_res", 0x638, 8};
inline constexpr Field kDbrUmemId{"dbr_umem_id", 0x720, 32};
}  // namespace qpc

namespace dct_box {
inline constexpr Field kDctn{"dctn", 0x48, 24};
inline constexpr Field kDctc{"dctc", 0x80, 512};
}  // namespace dct_box

namespace dctc {
inline constexpr Field kOffloadType{"offload_type", 0x18, 4};
inline constexpr Field kUserIndex{"user_index", 0x28, 24};
inline constexpr Field kCqn{"cqn", 0x48, 24};
inline constexpr Field kCounterSetId{"counter_set_id", 0x60, 8};
inline constexpr Field kAtomicMode{"atomic_mode", 0x68, 4};
inline constexpr Field kRre{"rre", 0x6c, 1};
inline constexpr Field kRwe{"rwe", 0x6d, 1};
inline constexpr Field kRae{"rae", 0x6e, 1};
inline constexpr Field kCsRes{"cs_res", 0x88, 8};
inline constexpr Field kMinRnrNak{"min_rnr_nak", 0x93, 5};
inline constexpr Field kSrqnXrqn{"srqn_xrqn", 0xa8, 24};
inline constexpr Field kPd{"pd", 0xc8, 24};
inline constexpr Field kTclass{"tclass", 0xe0, 8};
inline constexpr Field kFlowLabel{"flow_label", 0xec, 20};
inline constexpr Field kDcAccessKey{"dc_access_key", 0x100, 64};
inline constexpr Field kMtu{"mtu", 0x145, 3};
inline constexpr Field kPort{"port", 0x148, 8};
inline constexpr Field kPkeyIndex{"pkey_index", 0x150, 16};
inline constexpr Field kMyAddrIndex{"my_addr_index", 0x168, 8};
inline constexpr Field kHopLimit{"hop_limit", 0x178, 8};
inline constexpr Field kDcAccessKeyViolationCount{"dc_access_key_violation_count", 0x180, 32};
}  // namespace dctc

namespace cq_box {
inline constexpr Field kCqn{"cqn", 0x48, 24};
inline constexpr Field kModifyFieldSelect{"modify_field_select", 0x60, 32};
inline constexpr Field kCqc{"cqc", 0x80, 512};
inline constexpr Field kCqUmemOffset{"cq_umem_offset", 0x280, 64};
inline constexpr Field kCqUmemId{"cq_umem_id", 0x2c0, 32};
}  // namespace cq_box

namespace cqc {
inline constexpr Field kStatus{"status", 0x0, 4};
inline constexpr Field kCqeSz{"cqe_sz", 0x8, 3};
inline constexpr Field kCc{"cc", 0xb, 1};
inline constexpr Field kOi{"oi", 0xe, 1};
inline constexpr Field kCqeCompEn{"cqe_comp_en", 0x11, 1};
inline constexpr Field kMiniCqeResFormat{"mini_cqe_res_format", 0x12, 2};
inline constexpr Field kSt{"st", 0x14, 4};
inline constexpr Field kCqeCompLayout{"cqe_comp_layout", 0x1e, 2};
inline constexpr Field kDbrUmemId{"dbr_umem_id", 0x20, 32};
inline constexpr Field kLogCqSize{"log_cq_size", 0x63, 5};
inline constexpr Field kUarPage{"uar_page", 0x68, 24};
inline constexpr Field kCEqn{"c_eqn", 0xa0, 32};
inline constexpr Field kConsumerCounter{"consumer_counter", 0x148, 24};
inline constexpr Field kProducerCounter{"producer_counter", 0x168, 24};
inline constexpr Field kDbrAddr{"dbr_addr", 0x1c0, 64};
}  // namespace cqc

namespace rmp_box {
inline constexpr Field kRmpState{"rmp_state", 0x40, 4};
inline constexpr Field kRmpn{"rmpn", 0x48, 24};
inline constexpr Field kBitmaskLwm{"bitmask_lwm", 0xbf, 1};
inline constexpr Field kState{"state", 0x108, 4};
inline constexpr Field kBasicCyclicRcvWqe{"basic_cyclic_rcv_wqe", 0x120, 1};
inline constexpr Field kWq{"wq", 0x280, 1536};
}  // namespace rmp_box

/// ARM_RQ has the same shape as ARM_XRQ.
namespace xrq_box {
inline constexpr Field kXrqn{"xrqn", 0x48, 24};
inline constexpr Field kLwm{"lwm", 0x70, 16};
inline constexpr Field kState{"state", 0x80, 4};
inline constexpr Field kTopology{"topology", 0x94, 4};
inline constexpr Field kOffload{"offload", 0x9c, 4};
inline constexpr Field kWq{"wq", 0x480, 1536};
}  // namespace xrq_box

/// The receive queue of an RMP or XRQ.
namespace wq {
inline constexpr Field kWqType{"wq_type", 0x0, 4};
inline constexpr Field kLwm{"lwm", 0x30, 16};
inline constexpr Field kPd{"pd", 0x48, 24};
inline constexpr Field kDbrAddr{"dbr_addr", 0x80, 64};
inline constexpr Field kHwCounter{"hw_counter", 0xc0, 32};
inline constexpr Field kSwCounter{"sw_counter", 0xe0, 32};
inline constexpr Field kLogWqStride{"log_wq_stride", 0x10c, 4};
inline constexpr Field kLogWqSz{"log_wq_sz", 0x11b, 5};
inline constexpr Field kDbrUmemId{"dbr_umem_id", 0x140, 32};
inline constexpr Field kWqUmemId{"wq_umem_id", 0x160, 32};
inline constexpr Field kWqUmemOffset{"wq_umem_offset", 0x180, 64};
}  // namespace wq

namespace key_box {
inline constexpr Field kMkeyIndex{"mkey_index", 0x48, 24};
inline constexpr Field kPgAccess{"pg_access", 0x60, 1};
inline constexpr Field kMkc{"mkc", 0x80, 512};
inline constexpr Field kTranslationsOctwordActualSize{"translations_octword_actual_size", 0x300,
                                                      32};
inline constexpr Field kMkeyUmemId{"mkey_umem_id", 0x320, 32};
inline constexpr Field kMkeyUmemOffset{"mkey_umem_offset", 0x340, 64};
}  // namespace key_box

namespace mkc {
inline constexpr Field kFree{"free", 0x1, 1};
inline constexpr Field kAccessMode42{"access_mode_4_2", 0x3, 3};
inline constexpr Field kUmrEn{"umr_en", 0x10, 1};
inline constexpr Field kA{"a", 0x11, 1};
inline constexpr Field kRw{"rw", 0x12, 1};
inline constexpr Field kRr{"rr", 0x13, 1};
inline constexpr Field kLw{"lw", 0x14, 1};
inline constexpr Field kLr{"lr", 0x15, 1};
inline constexpr Field kAccessMode10{"access_mode_1_0", 0x16, 2};
inline constexpr Field kQpn{"qpn", 0x20, 24};
inline constexpr Field kMkey70{"mkey_7_0", 0x38, 8};
inline constexpr Field kLength64{"length64", 0x60, 1};
inline constexpr Field kBsfEn{"bsf_en", 0x61, 1};
inline constexpr Field kEnRinval{"en_rinval", 0x67, 1};
inline constexpr Field kPd{"pd", 0x68, 24};
inline constexpr Field kStartAddr{"start_addr", 0x80, 64};
inline constexpr Field kLen{"len", 0xc0, 64};
inline constexpr Field kTranslationsOctwordSize{"translations_octword_size", 0x1a0, 32};
inline constexpr Field kLogEntitySize{"log_entity_size", 0x1db, 5};
inline constexpr Field kCryptoEn{"crypto_en", 0x1e3, 2};
}  // namespace mkc

namespace pd_box {
inline constexpr Field kPd{"pd", 0x48, 24};
}  // namespace pd_box

namespace counter_box {
inline constexpr Field kCounterSetId{"counter_set_id", 0xf8, 8};
inline constexpr Field kClear{"clear", 0xc0, 1};
}  // namespace counter_box

}  // namespace hcasim::abi::devx
