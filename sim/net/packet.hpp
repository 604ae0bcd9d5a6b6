#pragma once

#include <cstdint>
#include <optional>

#include "sim/check/rules.hpp"
#include "sim/format/work_request.hpp"
#include "sim/net/psn.hpp"

// What crosses the fabric. For speed, one Packet stands for a run of consecutive packets of one
// message. It names their MTU, so the receiver can still treat each as hardware would.

namespace hcasim::sim {

enum class PacketKind : uint8_t {
  Send,
  Write,
  ReadRequest,
  CompareSwap,
  FetchAdd,

  ReadResponse,
  AtomicAck,
  Ack,
  Nak,
  RnrNak,

  /// Not InfiniBand's: see Hints.
  Dropped,
  Probe,
  Echo,

  /// Not InfiniBand's either: these pass between an XRC target and its stand-ins.
  TargetEvent,
  TargetGone,
  TargetRecall,
  TargetProgress,
  Count,
};

/// Whether a cable would carry it.
constexpr bool is_real(PacketKind kind) { return kind < PacketKind::Dropped; }

constexpr bool is_request(PacketKind kind) { return kind <= PacketKind::FetchAdd; }

constexpr bool is_atomic(PacketKind kind) {
  return kind == PacketKind::CompareSwap || kind == PacketKind::FetchAdd;
}

/// A NAK's payload is our explanation, and an atomic's answer travels in a header.
constexpr bool carries_data(PacketKind kind) {
  return kind == PacketKind::Send || kind == PacketKind::Write || kind == PacketKind::ReadResponse;
}

inline constexpr uint32_t kMulticastQp = 0xffffff;

enum class NakCode : uint8_t { Sequence, InvalidRequest, Access, Operation };

struct BaseHeader {
  enum Flag : uint8_t {
    kFirst = 1 << 0,
    kLast = 1 << 1,
    kSolicited = 1 << 2,
    kHasGrh = 1 << 3,
    /// The sender's P_Key table entry is empty.
    kInvalidPkey = 1 << 4,
    kRelayed = 1 << 5,
    /// With Dropped: it was an answer, so the PSN is not the request's.
    kOfResponse = 1 << 6,
    /// Nobody waits for this request alone, and another follows at once.
    kAckCanWait = 1 << 7,
  };

  PacketKind kind = PacketKind::Ack;
  Service service = Service::Rc;
  uint8_t flags = 0;
  Extra extra = Extra::None;
  uint8_t mtu_log2 = 12;
  uint8_t service_level = 0;
  /// By `kind`: a NakCode, the RNR timer, a DropReason, an ibv_event_type or a request's epoch.
  uint8_t code = 0;
  /// A hint that goes with a NAK, whose payload is then the detail.
  Rule rule{};
  uint16_t source_lid = 0;
  uint16_t dlid = 0;
  /// Only UD and DC requests really have this. In any other packet it is a hint, or 0.
  uint32_t source_qp = 0;
  uint32_t destination_qp = 0;
  Psn psn;
  /// In a response, the count of messages that the responder has taken.
  uint32_t extra_word = 0;
  /// The rkey, or on UD the Q_Key. In a NAK it is a hint: the key at fault, or 0.
  uint32_t key = 0;

  bool has(Flag flag) const { return (flags & flag) != 0; }
  void set(Flag flag, bool on = true) { flags = on ? flags | flag : flags & ~flag; }
};

struct TransferHeader {
  uint64_t address = 0;
  uint32_t length = 0;
  uint32_t srq = 0;
};

struct AtomicHeader {
  uint64_t swap_or_add = 0;
  uint64_t compare = 0;
  AtomicMasks masks;
  /// Wide, so that no padding crosses the fabric.
  uint64_t is_masked = 0;
};

/// See DcInitiator.
struct DcHeader {
  uint64_t access_key = 0;
  /// The high half tells initiators' processes apart, and the low half counts up.
  uint64_t connection = 0;
  Psn first_psn;
  uint32_t reserved = 0;
};

/// As a UD receive shows it.
struct GlobalRouteHeader {
  static constexpr uint32_t kVersion = 6U << 28;
  static constexpr uint8_t kTransportFollows = 0x1b;

  Be32 version_class_flow_label;
  Be16 payload_length;
  uint8_t next_header;
  uint8_t hop_limit;
  Gid source_gid;
  Gid dgid;
};
static_assert(sizeof(GlobalRouteHeader) == sizeof(ibv_grh));

/// Goes with a GRH, and with it makes the headers of an Ethernet frame.
struct RoceHeader {
  GidType type = GidType::InfiniBand;
  uint8_t reserved = 0;
  uint16_t udp_port = 0;
  Mac source_mac{};
  Mac destination_mac{};
};

/// How far an XRC connection has come, whichever process has executed its requests.
struct XrcProgress {
  Psn expected;
  uint32_t messages = 0;
  /// Wide, so that no padding crosses the fabric.
  uint32_t awaits_resend = 0;
  uint32_t is_in_message = 0;

  bool operator==(const XrcProgress&) const = default;
};

/// Only with kRelayed. See XrcRelay.
struct XrcHeader {
  /// A new loan starts from `progress`. In a report, that is where the record `serial` has led.
  uint32_t loan = 0;
  uint32_t serial = 0;
  XrcProgress progress;

  /// Of the target QP.
  uint64_t domain = 0;
  uint32_t remote_qp = 0;
  uint8_t access = 0;
  uint8_t min_rnr_timer = 0;
  uint8_t target_mtu_log2 = 12;
  uint8_t max_reads = 0;
};

struct Packet : BaseHeader {
  TransferHeader transfer;
  AtomicHeader atomic;
  GlobalRouteHeader grh{};
  RoceHeader roce;
  XrcHeader xrc;
  DcHeader dc;
  /// No header: set on arrival, if it has come from this process.
  bool is_local = false;

  uint32_t mtu() const { return 1U << mtu_log2; }
  PortId source_port() const { return port_id(source_lid, grh.source_gid); }
  /// Whether a router would pass it on.
  bool is_routable() const {
    return roce.type == GidType::RoceV2 && !is_link_local(grh.source_gid) &&
           !is_link_local(grh.dgid);
  }
  bool is_multicast() const { return service == Service::Ud && destination_qp == kMulticastQp; }
};

constexpr uint32_t packets_for(uint64_t bytes, uint8_t mtu_log2) {
  return bytes == 0 ? 1 : ((bytes - 1) >> mtu_log2) + 1;
}

/// Such as "PSN sequence error".
const char* name_of(NakCode code);

/// Writes the headers that `packet` uses, at most sizeof(Packet) bytes, and returns their size.
size_t write_headers(const Packet& packet, std::byte* record);
/// Returns the payload, or nothing if `record` is no packet.
std::optional<Bytes> read_headers(Bytes record, Packet& packet);

}  // namespace hcasim::sim
