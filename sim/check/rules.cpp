#include "sim/check/rules.hpp"

#include <array>

namespace hcasim::sim {
namespace {

using enum Rule;

// docs/behaviour.md gives the basis of each vendor syndrome.
constexpr Syndrome kNoCqe{};
constexpr Syndrome kMalformed{IBV_WC_LOC_QP_OP_ERR, 0x68};
constexpr Syndrome kLength{IBV_WC_LOC_LEN_ERR, 0x68};
constexpr Syndrome kRefusedAccess{IBV_WC_LOC_ACCESS_ERR, 0x88};
constexpr Syndrome kRefusedRequest{IBV_WC_REM_INV_REQ_ERR, 0x8a};
constexpr Syndrome kBind{IBV_WC_MW_BIND_ERR, 0x78};

constexpr RuleInfo error(Rule rule, std::string_view id, Syndrome syndrome, std::string_view fix) {
  return {rule, id, Severity::Error, syndrome, fix};
}

constexpr RuleInfo warning(Rule rule, std::string_view id, std::string_view fix) {
  return {rule, id, Severity::Warning, kNoCqe, fix};
}

constexpr std::array kRules{
    error(WqeSize, "wqe-size", kMalformed,
          "the size counts 16-byte units from 1 to 63, the control segment included"),
    error(WqeIndex, "wqe-index", kMalformed,
          "give each WQE the low 16 bits of the count of 64-byte blocks posted before it"),
    error(WqeQpNumber, "wqe-qp-number", kMalformed,
          "put the sending QP's own number in the control segment, big-endian"),
    error(WqeOpcode, "wqe-opcode", kMalformed,
          "use an opcode that this kind of QP has, in a big-endian control segment"),
    error(WqeInline, "wqe-inline", kMalformed,
          "an inline segment takes 4 bytes plus its data, rounded up to 16, and only sends data"),
    error(WqeAddressVector, "wqe-address-vector", kMalformed,
          "copy the vector of an address handle made on this QP's port and protection domain"),
    error(MessageTooLong, "message-too-long", kLength,
          "split the message, and leave empty segments out: a byte count of 0 means 2 GiB"),
    error(AtomicLength, "atomic-length", kLength, "give an atomic one pointer segment of 8 bytes"),
    error(LkeyInvalid, "lkey-invalid", {IBV_WC_LOC_PROT_ERR, 0x52, 0x92},
          "use the lkey of a live region in the QP's protection domain, big-endian"),
    error(LkeyRange, "lkey-range", {IBV_WC_LOC_PROT_ERR, 0x53, 0x9d},
          "keep the segment inside its region"),
    error(LkeyAccess, "lkey-access", {IBV_WC_LOC_PROT_ERR, 0x33},
          "register the buffer with IBV_ACCESS_LOCAL_WRITE"),
    error(ReceiveLkey, "receive-lkey", {IBV_WC_LOC_PROT_ERR, 0x32, 0x92},
          "post receives inside a live region of the queue's protection domain that has "
          "IBV_ACCESS_LOCAL_WRITE"),
    error(ReceiveTooSmall, "receive-too-small", kLength,
          "post a larger receive; on UD the first 40 bytes go to the header"),
    error(RkeyInvalid, "rkey-invalid", kRefusedAccess,
          "use the rkey of a live region or bound window in the responder's protection domain"),
    error(RkeyRange, "rkey-range", kRefusedAccess, "keep the remote range inside its region"),
    error(RkeyAccess, "rkey-access", kRefusedAccess,
          "register the remote region with the right that the operation needs"),
    error(QpAccess, "qp-access", kRefusedRequest,
          "set qp_access_flags on the responder, and max_dest_rd_atomic for READs and atomics"),
    error(AtomicAlignment, "atomic-alignment", kRefusedRequest,
          "aim atomics at a multiple of 8 bytes"),
    error(MtuMismatch, "mtu-mismatch", kRefusedRequest, "give both QPs the same path_mtu"),
    error(TooManyReads, "too-many-reads", kRefusedRequest,
          "keep max_rd_atomic at or below the responder's max_dest_rd_atomic"),
    error(PacketSequence, "packet-sequence", kRefusedRequest,
          "reset and reconnect both QPs together"),
    error(XrcSrq, "xrc-srq", kRefusedRequest, "name an XRC SRQ of the target QP's domain"),
    error(BadResponse, "bad-response", {IBV_WC_BAD_RESP_ERR, 0x8b},
          "connect the two QPs to each other alone, with the same path_mtu"),
    error(
        RetryExceeded, "retry-exceeded", {IBV_WC_RETRY_EXC_ERR, 0x81},
        "check the address, QP number and PSNs, and that the peer is ready before the first send"),
    error(RnrRetryExceeded, "rnr-retry-exceeded", {IBV_WC_RNR_RETRY_EXC_ERR, 0x87},
          "post receives before the peer sends, or set rnr_retry to 7 to wait for them"),
    error(WindowBind, "window-bind", kBind,
          "bind inside a region with IBV_ACCESS_MW_BIND, and invalidate a type 2 window first"),
    error(InvalidateKey, "invalidate-key", kBind,
          "invalidate only a type 2 window, on the QP that bound it"),
    error(CqOverrun, "cq-overrun", kNoCqe,
          "size the CQ for all of its queues, and publish the consumer index big-endian"),
    error(DoorbellUar, "doorbell-uar", kNoCqe, "ring the register that the QP was created with"),
    error(QpModify, "qp-modify", kNoCqe, "see the tables in the ibv_modify_qp manual page"),
    warning(DoorbellRecord, "doorbell-record",
            "store the big-endian block count in word 1 of the record before ringing; otherwise "
            "error CQEs never come"),
    warning(RegionUnmapped, "region-unmapped", "deregister a region before freeing its memory"),
    warning(PacketDropped, "packet-dropped",
            "unreliable transports lose such packets without an error; check the address and keys"),
    RuleInfo{NotModelled, "not-modelled", Severity::NotModelled, kMalformed,
             "this is a limit of hcasim, and may work on hardware"},
};

constexpr bool is_in_enum_order() {
  for (size_t i = 0; i < kRules.size(); ++i) {
    if (kRules[i].rule != static_cast<Rule>(i)) return false;
  }
  return kRules.size() == static_cast<size_t>(Count);
}
static_assert(is_in_enum_order());

}  // namespace

const char* name_of(Severity severity) {
  switch (severity) {
    case Severity::Error: return "error";
    case Severity::Warning: return "warning";
    case Severity::NotModelled: return "limit";
  }
  return "";
}

std::span<const RuleInfo> rules() { return kRules; }

}  // namespace hcasim::sim
