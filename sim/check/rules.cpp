#include "sim/check/rules.hpp"

#include <algorithm>
#include <array>

namespace hcasim::sim {
namespace {

using enum Rule;

// docs/behaviour.md gives the basis of each vendor syndrome.
constexpr Syndrome kNoCqe{};
constexpr Syndrome kMalformed{IBV_WC_LOC_QP_OP_ERR, 0x68};
constexpr Syndrome kLength{IBV_WC_LOC_LEN_ERR, 0x68};
constexpr Syndrome kInvalidLkey{IBV_WC_LOC_PROT_ERR, 0x52, 0x92};
constexpr Syndrome kBind{IBV_WC_MW_BIND_ERR, 0x78};
constexpr Syndrome kBadResponse{IBV_WC_BAD_RESP_ERR, 0x8b};
constexpr Syndrome kRetries{IBV_WC_RETRY_EXC_ERR, 0x81};
constexpr Syndrome kRnrRetries{IBV_WC_RNR_RETRY_EXC_ERR, 0x87};
constexpr Syndrome kRefusedAccess{IBV_WC_LOC_ACCESS_ERR, 0x88};
constexpr Syndrome kRefusedRequest{IBV_WC_REM_INV_REQ_ERR, 0x8a};

constexpr std::array kUsualSyndromes{kMalformed,
                                     kLength,
                                     kInvalidLkey,
                                     kBind,
                                     kBadResponse,
                                     kRetries,
                                     kRnrRetries,
                                     kRefusedRequest,
                                     Syndrome{IBV_WC_REM_ACCESS_ERR, 0x88},
                                     Syndrome{IBV_WC_REM_OP_ERR, 0x89}};

constexpr RuleInfo error(Rule rule, std::string_view id, Syndrome syndrome,
                         std::string_view mistake, std::string_view fix) {
  return {rule, id, Severity::Error, syndrome, mistake, fix};
}

constexpr RuleInfo warning(Rule rule, std::string_view id, std::string_view mistake,
                           std::string_view fix) {
  return {rule, id, Severity::Warning, kNoCqe, mistake, fix};
}

constexpr RuleInfo note(Rule rule, std::string_view id, std::string_view event,
                        std::string_view advice) {
  return {rule, id, Severity::Note, kNoCqe, event, advice};
}

constexpr std::array kRules{
    error(WqeSize, "wqe-size", kMalformed,
          "A WQE's size is zero, too large, or too small for its opcode.",
          "the size counts 16-byte units from 1 to 63, the control segment included"),
    error(WqeIndex, "wqe-index", kMalformed,
          "An mlx5 WQE has the wrong index, or is left from an earlier lap.",
          "give each WQE the low 16 bits of the count of 64-byte blocks posted before it"),
    error(WqeQpNumber, "wqe-qp-number", kMalformed, "An mlx5 WQE names another QP.",
          "put the sending QP's own number in the control segment"),
    error(WqeOpcode, "wqe-opcode", kMalformed,
          "The opcode does not exist, or not on this type of QP.",
          "use an opcode that this type of QP has, in a big-endian control segment"),
    error(WqeInline, "wqe-inline", kMalformed,
          "Inline data overruns its WQE, crosses a 64-byte boundary on mlx4, or is in a READ or "
          "atomic.",
          "an inline segment takes 4 bytes plus its data, rounded up to 16, and only sends data"),
    error(WqeAddressVector, "wqe-address-vector", kMalformed,
          "A UD WQE's address vector has a wrong port, domain or GID index.",
          "copy the vector of an address handle made on this QP's port and protection domain"),
    error(WqeEthernet, "wqe-ethernet", kMalformed,
          "A raw packet WQE's inline headers overrun it, or a frame has no whole Ethernet header.",
          "give each frame at least 14 bytes, and count the inline headers in the WQE's size"),
    error(WqeInlineHeader, "wqe-inline-header", kMalformed,
          "A raw packet WQE lacks the inline L2 header that a ConnectX-4 needs.",
          "put the frame's first 18 bytes, with any VLAN tag, in the Ethernet segment"),
    error(TsoHeader, "tso-header", kMalformed,
          "A TSO WQE has an MSS of 0, or its inline headers are not exactly the frame's.",
          "inline the Ethernet, IP and TCP headers and nothing more, and give the MSS"),
    error(FrameIcrc, "frame-icrc", kNoCqe,
          "An mlx4 raw packet WQE leaves InfiniBand's checksum on.",
          "set MLX4_WQE_CTRL_SOLICIT, which on a raw packet QP means that there is no ICRC"),
    error(WqeByteOrder, "wqe-byte-order", kMalformed,
          "An mlx5 control segment is in host byte order.",
          "store each word of a WQE with htobe32 or htobe64"),
    error(WqeNotWrapped, "wqe-not-wrapped", kNoCqe,
          "A WQE that crosses the ring's end was written past it.",
          "go on at the start of the ring when a segment or inline data reaches its end"),
    error(WqeStamp, "wqe-stamp", kNoCqe, "The inside of an old mlx4 WQE looks like a new WQE.",
          "once a WQE of several strides completes, reset the ownership bit of each of them"),
    error(
        WqeOwner, "wqe-owner", kNoCqe,
        "An mlx4 WQE is rung with the ownership bit of another lap, and so is never executed.",
        "clear the top bit of the first word on the ring's even laps, and set it on the odd ones"),
    error(WqeOverwritten, "wqe-overwritten", kMalformed,
          "The send ring is overrun: a WQE's place is reused before a CQE has covered it.",
          "count free room in blocks, and reuse a WQE's only after a CQE for it or a later one"),
    error(BufferOverwritten, "buffer-overwritten", kNoCqe,
          "A send buffer changed between the doorbell and the completion.",
          "reuse the buffer only after a CQE for this WQE or a later one, or send it inline"),
    error(RegionInUse, "region-in-use", kNoCqe,
          "A region is deregistered before a WQE that uses it has completed.",
          "deregister after a CQE for this WQE or a later one, or after destroying the QP"),
    error(FenceMissing, "fence-missing", kNoCqe,
          "A request can overtake an unfinished READ or atomic whose memory it uses.",
          "set the fence bit (IBV_SEND_FENCE) on this WQE, or wait for the earlier one's CQE"),
    error(ReceiveEarly, "receive-early", kNoCqe,
          "A receive WQE is written after the doorbell record has posted it.",
          "write the WQE, then a barrier, then the record, and leave it alone until its CQE"),
    error(ReceiveRecord, "receive-record", kNoCqe,
          "A doorbell record posts more receives than the ring holds.",
          "store the big-endian count of receives, and post no more than have completed plus the "
          "ring's size"),
    error(SegmentEmpty, "segment-empty", kLength,
          "A data segment has a byte count of 0, which means 2 GiB.",
          "leave empty segments out of the WQE"),
    error(MessageTooLong, "message-too-long", kLength,
          "A message is over 1 GiB, on UD over the MTU, or on RAW_PACKET over the TSO limit.",
          "split the message"),
    error(AtomicLength, "atomic-length", kLength,
          "An atomic's buffer is not as long as its operands.",
          "give an atomic one pointer segment of 8 bytes, or of 4 for a masked one of that size"),
    error(LkeyInvalid, "lkey-invalid", kInvalidLkey,
          "A send WQE's lkey is unknown, stale or of another domain.",
          "use the lkey of a live region in the QP's protection domain, big-endian"),
    error(LkeyRange, "lkey-range", {IBV_WC_LOC_PROT_ERR, 0x53, 0x9d},
          "A send WQE's segment leaves its region.", "keep the segment inside its region"),
    error(LkeyAccess, "lkey-access", {IBV_WC_LOC_PROT_ERR, 0x33},
          "A READ or atomic lands in a region that is not writable.",
          "register the buffer with IBV_ACCESS_LOCAL_WRITE"),
    error(ReceiveLkey, "receive-lkey", {IBV_WC_LOC_PROT_ERR, 0x32, 0x92},
          "A receive WQE's key, range or rights are wrong.",
          "post receives inside a live region of the queue's protection domain that has "
          "IBV_ACCESS_LOCAL_WRITE"),
    error(ReceiveTooSmall, "receive-too-small", kLength, "A message is longer than its receive.",
          "post a larger receive; on UD the first 40 bytes go to the header"),
    error(RkeyInvalid, "rkey-invalid", kRefusedAccess,
          "An rkey is unknown, stale, unbound or of another domain.",
          "use the rkey of a live region or bound window in the responder's protection domain"),
    error(RkeyRange, "rkey-range", kRefusedAccess, "A remote range leaves its region or window.",
          "keep the remote range inside its region"),
    error(RkeyAccess, "rkey-access", kRefusedAccess,
          "A remote region or window lacks the right for the operation.",
          "register the remote region with the right that the operation needs"),
    error(QpAccess, "qp-access", kRefusedRequest,
          "The responder's QP does not allow the operation.",
          "set qp_access_flags on the responder, and max_dest_rd_atomic for READs and atomics"),
    error(AtomicAlignment, "atomic-alignment", kRefusedRequest,
          "An atomic's remote address is not aligned.", "aim atomics at a multiple of their size"),
    error(MtuMismatch, "mtu-mismatch", kRefusedRequest,
          "Two connected QPs have different path MTUs.", "give both QPs the same path_mtu"),
    error(TooManyReads, "too-many-reads", kRefusedRequest,
          "More READs and atomics are in flight than the responder takes.",
          "keep max_rd_atomic at or below the responder's max_dest_rd_atomic"),
    error(PacketSequence, "packet-sequence", kRefusedRequest,
          "A packet does not continue the message that the responder is in.",
          "reset and reconnect both QPs together"),
    error(XrcSrq, "xrc-srq", kRefusedRequest, "An XRC request names no SRQ of the target's domain.",
          "name an XRC SRQ of the target QP's domain"),
    error(TagList, "tag-list", kMalformed,
          "A TAG_MATCHING WQE names an entry outside its list, or appends to one that is in use.",
          "an append fills the entry that the last one named, at first 0, and names a free one"),
    error(RemoteRefusal, "remote-refusal", kRefusedRequest,
          "The responder refused a request, and the link does not say why.",
          "read the responder's own report, which names the rule"),
    error(BadResponse, "bad-response", kBadResponse, "An answer does not fit its READ or atomic.",
          "connect the two QPs to each other alone, with the same path_mtu"),
    error(
        RetryExceeded, "retry-exceeded", kRetries, "Nobody answered; the report says why.",
        "check the address, QP number and PSNs, and that the peer is ready before the first send"),
    error(RnrRetryExceeded, "rnr-retry-exceeded", kRnrRetries,
          "The peer had no receive posted for longer than rnr_retry allows.",
          "post receives before the peer sends, or set rnr_retry to 7 to wait for them"),
    error(PageFault, "page-fault", kRnrRetries,
          "A page of the peer's on-demand region faults, and rnr_retry does not allow the wait.",
          "set rnr_retry to 7, or have the peer prefetch the range with ibv_advise_mr"),
    error(WindowBind, "window-bind", kBind, "A memory window cannot be bound as asked.",
          "bind inside a region with IBV_ACCESS_MW_BIND, and invalidate a type 2 window first"),
    warning(WindowExcess, "window-excess",
            "An mlx5 window is bound to a range or rights that its region lacks.",
            "bind inside the region, and give it IBV_ACCESS_LOCAL_WRITE for remote writes or "
            "atomics"),
    error(InvalidateKey, "invalidate-key", kBind, "A key cannot be invalidated.",
          "invalidate only an indirect key, or a type 2 window on the QP that bound it"),
    error(KeyConfigure, "key-configure", kBind, "A UMR cannot change its key as asked.",
          "configure an indirect key of the QP's protection domain, with no more entries than it "
          "was created for"),
    error(KeyOffload, "key-offload", kInvalidLkey,
          "A signature or crypto key cannot convert the data as asked.",
          "configure the key first, keep its DEK and PSVs alive, and move whole blocks through it"),
    note(SignatureWrong, "signature-wrong", "A block does not match its signature.",
         "if the data is sound, compare the block size, seed and tags with the writer's; configure "
         "the key again after each error"),
    error(WaitCq, "wait-cq", kMalformed, "A WAIT names no CQ, or its QP may not wait for one.",
          "create the QP with cd_master, and put the entry's index and then the CQ's number, both "
          "big-endian, in the last 8 bytes of the wait segment"),
    error(CqOverrun, "cq-overrun", kNoCqe, "A CQ got more entries than it holds.",
          "size the CQ for all of its queues, poll it, and publish the consumer index"),
    error(CqIndexUnpublished, "cq-index-unpublished", kNoCqe,
          "A CQ overran because its consumer index is never published.",
          "after polling, store the low 24 bits of the index, big-endian, in word 0 of the record"),
    warning(CqIndexOrder, "cq-index-order", "A CQ's consumer index is in host byte order.",
            "store the index with htobe32"),
    error(CqIndexAhead, "cq-index-ahead", kNoCqe,
          "The program consumed CQEs that were never written.",
          "take a CQE only if its ownership bit fits the lap and, on mlx5, its opcode is valid"),
    error(CqArmIndex, "cq-arm-index", kNoCqe, "A CQ is armed with an index cut to 16 bits.",
          "keep 24 bits of the consumer index"),
    error(SqUnsignaled, "sq-unsignaled", kNoCqe, "A send queue is full of unsignaled WQEs.",
          "signal at least one WQE in each queue's worth, and poll its CQE"),
    error(DoorbellMissing, "doorbell-missing", kNoCqe,
          "A WQE is posted, but its doorbell never comes.",
          "write to the QP's doorbell register after posting"),
    error(DoorbellUar, "doorbell-uar", kNoCqe,
          "A doorbell is written to a UAR that is not the QP's.",
          "ring the register that the QP was created with"),
    error(DoorbellSize, "doorbell-size", kNoCqe,
          "A BlueFlame copy goes to an mlx5 register that has no BlueFlame.",
          "when bf.size is 0, write only the first 8 bytes of the WQE, always at offset 0"),
    error(DoorbellValue, "doorbell-value", kNoCqe,
          "A doorbell is byte-swapped, partly written, or otherwise names no queue.",
          "on mlx5 store the first 8 bytes of the last WQE as they are, and on mlx4 the 4 bytes "
          "of htobe32(qp_num << 8); to arm a CQ, store its number and the request as two "
          "big-endian words at once"),
    error(DoorbellEarly, "doorbell-early", kNoCqe,
          "A send WQE is still written to after its doorbell or its record.",
          "finish the WQE, then a barrier, then the record, then a barrier, then ring"),
    error(BlueFlameCopy, "blueflame-copy", kNoCqe,
          "A BlueFlame copy differs from the WQE in the ring.",
          "copy the finished WQE from the ring, and go on at the ring's start after its end"),
    error(BlueFlameSize, "blueflame-size", kNoCqe,
          "A BlueFlame copy is shorter than its WQE, or longer than the buffer.",
          "copy all of the WQE in blocks of 64 bytes, or only 8 bytes if it exceeds bf.size"),
    error(BlueFlameRace, "blueflame-race", kNoCqe,
          "Two threads copy to one register, or ring it in halves, at the same time.",
          "hold one lock for each register during the copy, or give each thread a register of "
          "its own; QPs share registers unless they are in different thread domains"),
    error(QueueInherited, "queue-inherited", kNoCqe, "A forked child uses a queue of its parent's.",
          "fork before you create queues, or open the device again in the child"),
    error(QpModify, "qp-modify", kNoCqe,
          "ibv_modify_qp is given a transition or a value that the QP cannot take.",
          "see the tables in the ibv_modify_qp manual page"),
    error(AhCreate, "ah-create", kNoCqe,
          "ibv_create_ah is given a port or a GID that cannot be used.",
          "on Ethernet, give a filled sgid_index and a GID of the same IP version that a port has"),
    error(DevxCommand, "devx-command", kNoCqe,
          "A DEVX command is refused; the report names the field.",
          "check the field against QUERY_HCA_CAP, the object's state and the objects of this "
          "context"),
    warning(DoorbellRecord, "doorbell-record",
            "An mlx5 doorbell reaches past its record, and is not repeated after it.",
            "store the big-endian block count in word 1 of the record, then a barrier, then ring; "
            "otherwise error CQEs never come"),
    warning(DoorbellRecordWord, "doorbell-record-word",
            "An mlx5 count is in the wrong word of the record.",
            "store sends in dbrec[MLX5_SND_DBR] and receives in dbrec[MLX5_RCV_DBR]; otherwise "
            "CQEs go missing"),
    warning(DoorbellRecordDirty, "doorbell-record-dirty",
            "An mlx5 QP starts on a record that is not zero.",
            "zero the memory that your allocator gives for a record, and again after a reset"),
    warning(DoorbellStale, "doorbell-stale",
            "An mlx5 doorbell names an earlier WQE than the last one.",
            "ring with the first 8 bytes of the last WQE of the batch"),
    warning(DoorbellRegister, "doorbell-register",
            "An mlx5 doorbell goes to the register of the other send_dbr_mode.",
            "ring a QP that has no record at offset 0x600 of its UAR page, and any other at "
            "reg_addr"),
    warning(BlueFlameHalf, "blueflame-half",
            "Successive BlueFlame copies go to the same half of the register.",
            "after each copy, flush it and do offset ^= bf.size"),
    warning(RnrTimerLongest, "rnr-timer-longest", "A SEND waits 655 ms because min_rnr_timer is 0.",
            "set the responder's min_rnr_timer to 1 for the shortest wait, or to the usual 12"),
    warning(RegionUnmapped, "region-unmapped",
            "A key is used after its pages were unmapped, replaced, moved or given back by free.",
            "deregister a region before releasing its memory, and drop it from any cache"),
    warning(HeapMisuse, "heap-misuse",
            "In a program with AddressSanitizer, the device uses freed memory or leaves a heap "
            "block.",
            "free a buffer only after its completion, and keep requests within it"),
    warning(PacketDropped, "packet-dropped",
            "A UD or UC packet or a raw frame is lost; the report says why.",
            "these transports give no error; mend the cause that the report names, and post "
            "receives first"),
    warning(WaitEndless, "wait-endless",
            "In an input of a fuzzer, the program waits for a device that has nothing left to do.",
            "compare what the program waits for with the CQEs that it has been given"),
    warning(
        TagCount, "tag-count", "The program counts more unexpected messages than have come.",
        "count the eager and rendezvous messages that match no tag, and no FIN or untagged one"),
    warning(TagHeader, "tag-header", "A SEND to a tag-matching SRQ has a malformed header.",
            "begin each SEND with an ibv_tmh, or with the one byte IBV_TMH_NO_TAG"),
    warning(TagReceives, "tag-receives", "A tag-matching SRQ is used with too few receives.",
            "post at least 33 receives with ibv_post_srq_recv before the first message"),
    RuleInfo{NotModelled, "not-modelled", Severity::NotModelled, kMalformed,
             "The program uses something that hcasim does not model.",
             "this is a limit of hcasim, and may work on hardware"},
    note(FaultInjected, "fault-injected", "A WQE or a QP fails because of an injected fault.",
         "none is needed; the fault was asked for"),
    note(VerbRefused, "verb-refused", "A control verb is refused; the report says why.",
         "see the verb's manual page, and the limits that ibv_query_device gives"),
    note(EventsUnacknowledged, "events-unacknowledged",
         "A destroy waits for events that the program has not acknowledged.",
         "acknowledge every event that you get before you destroy its object"),
    note(ReceiveAwaited, "receive-awaited",
         "A SEND has been retrying for a long time because no receive is posted.",
         "post receives at the peer; with rnr_retry 7 the sender waits for ever"),
    note(CqeAwaited, "cqe-awaited", "A WAIT has held its queue for a long time.",
         "a WAIT names a CQE by its index from 0, and an unsignaled WQE adds none"),
    note(PeerStopped, "peer-stopped",
         "A request waits for a stopped process, for which a real adapter would answer.",
         "resume that process; its device then takes the request, which has used up no retries"),
    note(PageNotInherited, "page-not-inherited",
         "A forked child touches a page that it lacks because a region lies in it.",
         "register whole pages that hold nothing else, or do without ibv_fork_init"),
    note(FrameUnmatched, "frame-unmatched",
         "No flow rule takes a frame for a port's own MAC; the report names the nearest rule.",
         "compare that rule's field with the frame; on hardware the net device gets such frames"),
    note(RendezvousIncomplete, "rendezvous-incomplete",
         "A rendezvous request matches a tag, but the device cannot read its data.",
         "use a QP in RTS with max_send_wr 0 and a large buffer, or do the READ and FIN yourself"),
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
    case Severity::Note: return "note";
  }
  return "";
}

std::span<const RuleInfo> rules() { return kRules; }

Syndrome usual_syndrome(ibv_wc_status status) {
  const auto* const found = std::ranges::find(kUsualSyndromes, status, &Syndrome::status);
  return found != kUsualSyndromes.end() ? *found : kMalformed;
}

}  // namespace hcasim::sim
