#pragma once

#include <cstdint>
#include <optional>
#include <span>
#include <string>
#include <string_view>

#include <infiniband/verbs.h>

#include "sim/base/stack_id.hpp"
#include "sim/base/text.hpp"

namespace hcasim::sim {

/// What an error CQE says.
struct Syndrome {
  ibv_wc_status status = IBV_WC_SUCCESS;
  uint8_t vendor = 0;
  /// mlx5's undocumented hw_err_synd byte.
  uint8_t hardware = 0;
};

enum class Rule : uint8_t {
  WqeSize,
  WqeIndex,
  WqeQpNumber,
  WqeOpcode,
  WqeInline,
  WqeAddressVector,
  WqeEthernet,
  WqeInlineHeader,
  TsoHeader,
  FrameIcrc,
  WqeByteOrder,
  WqeNotWrapped,
  WqeStamp,
  WqeOwner,
  WqeOverwritten,
  BufferOverwritten,
  RegionInUse,
  FenceMissing,
  ReceiveEarly,
  ReceiveRecord,
  SegmentEmpty,
  MessageTooLong,
  AtomicLength,
  LkeyInvalid,
  LkeyRange,
  LkeyAccess,
  ReceiveLkey,
  ReceiveTooSmall,
  RkeyInvalid,
  RkeyRange,
  RkeyAccess,
  QpAccess,
  AtomicAlignment,
  MtuMismatch,
  TooManyReads,
  PacketSequence,
  XrcSrq,
  TagList,
  RemoteRefusal,
  BadResponse,
  RetryExceeded,
  RnrRetryExceeded,
  PageFault,
  WindowBind,
  WindowExcess,
  InvalidateKey,
  KeyConfigure,
  KeyOffload,
  SignatureWrong,
  WaitCq,
  CqOverrun,
  CqIndexUnpublished,
  CqIndexOrder,
  CqIndexAhead,
  CqArmIndex,
  SqUnsignaled,
  DoorbellMissing,
  DoorbellUar,
  DoorbellSize,
  DoorbellValue,
  DoorbellEarly,
  BlueFlameCopy,
  BlueFlameSize,
  BlueFlameRace,
  QueueInherited,
  QpModify,
  AhCreate,
  DevxCommand,
  DoorbellRecord,
  DoorbellRecordWord,
  DoorbellRecordDirty,
  DoorbellStale,
  DoorbellRegister,
  BlueFlameHalf,
  RnrTimerLongest,
  RegionUnmapped,
  HeapMisuse,
  PacketDropped,
  WaitEndless,
  TagCount,
  TagHeader,
  TagReceives,
  NotModelled,
  FaultInjected,
  VerbRefused,
  EventsUnacknowledged,
  ReceiveAwaited,
  CqeAwaited,
  PeerStopped,
  PageNotInherited,
  FrameUnmatched,
  RendezvousIncomplete,
  Count,
};

enum class Severity : uint8_t {
  /// Hardware punishes it.
  Error,
  /// Hardware tolerates it, for now or in silence.
  Warning,
  /// Hardware would have done it, but we cannot.
  NotModelled,
  /// Explains what the user asked for, or what a correct program may also meet.
  Note,
};

const char* name_of(Severity severity);

struct RuleInfo {
  Rule rule;
  std::string_view id;
  Severity severity;
  /// Of the WQE that broke the rule. A requester learns of a responder's refusal by the NAK.
  Syndrome syndrome;
  std::string_view mistake;
  std::string_view fix;
};

std::span<const RuleInfo> rules();
inline const RuleInfo& info(Rule rule) { return rules()[static_cast<size_t>(rule)]; }

/// What a request's CQE usually says with this status.
Syndrome usual_syndrome(ibv_wc_status status);

class KeyRecords;

struct Violation {
  Rule rule;
  /// What was found and what was expected.
  std::string detail;
  /// The report shows who registered it, and who deregistered it.
  std::optional<uint32_t> key;
  /// Set if the key is another adapter's.
  const KeyRecords* keys = nullptr;
  /// Who unmapped or freed the memory.
  StackId released_by = StackId::None;
  /// A correct program may meet this case of the rule, so its report is a note.
  bool is_excused = false;

  Violation excused(bool is = true) && {
    is_excused = is;
    return std::move(*this);
  }
  Violation with_key(uint32_t concerned) && {
    key = concerned;
    return std::move(*this);
  }
};

/// Empty if all is well.
using Verdict = std::optional<Violation>;

template <class... Args>
[[gnu::cold, gnu::noinline]] Violation broke(Rule rule, fmt::format_string<const Args&...> format,
                                             const Args&... arguments) {
  return {rule, text(format, arguments...)};
}

}  // namespace hcasim::sim
