// QUERY_QP and QUERY_DCT.

#include <bit>

#include "abi/devx/qp_context.hpp"
#include "sim/format/segments.hpp"

namespace hcasim::abi::devx {
namespace {

using sim::kMtuLog2Bias;
using sim::Service;

/// By the value of `state`.
constexpr std::array kStates{IBV_QPS_RESET, IBV_QPS_INIT, IBV_QPS_RTR, IBV_QPS_RTS,
                             IBV_QPS_SQE,   IBV_QPS_SQD,  IBV_QPS_ERR};

constexpr uint32_t kMigrated = 3;

void describe_path(const sim::Adapter& adapter, const sim::AddressVector& vector, Fields out) {
  if (adapter.identity.is_ethernet()) {
    out.set(path::kEthPrio, vector.service_level)
        .set(path::kDscp, vector.traffic_class >> 2)
        .set(path::kUdpSport, vector.udp_port)
        .set_array(path::kRmac, vector.mac);
  } else {
    out.set(path::kRlid, vector.dlid)
        .set(path::kSl, vector.service_level)
        .set(path::kGrh, vector.global);
  }
  out.set(path::kMlid, vector.path_bits)
      .set(path::kStatRate, vector.static_rate)
      .set(path::kSrcAddrIndex, vector.gid_index)
      .set(path::kHopLimit, vector.hop_limit)
      .set(path::kTclass, vector.traffic_class)
      .set(path::kFlowLabel, vector.flow_label)
      .set_array(path::kRgidRip, vector.dgid);
}

uint32_t atomic_mode_of(const sim::QpAttributes& attributes) {
  if (!(attributes.access & IBV_ACCESS_REMOTE_ATOMIC)) return kNoAtomics;
  return attributes.takes_masked_atomics ? kUpTo8Bytes : kPlainAtomics;
}

uint32_t counter_set_of(const Command& command) {
  const auto* const set = static_cast<CounterSet*>(command.resource.as<QpBody>().counters.get());
  return set != nullptr && qp_of(command).attributes().counters != nullptr ? set->id : 0;
}

uint32_t log2_of(uint32_t count) { return std::countr_zero(std::bit_ceil(count)); }

}  // namespace

Status query_qp(Command& command) {
  sim::Qp& qp = qp_of(command);
  const sim::QpConfig& config = qp.config();
  const sim::QpAttributes& attributes = qp.attributes();
  const sim::Ring& receive_ring = config.receive_queue.ring();
  const Fields out = command.out.part(qp_box::kQpc);
  out.set(qpc::kState, std::ranges::find(kStates, qp.state()) - kStates.begin())
      .set(qpc::kSt, std::ranges::find(kServices, std::optional(qp.service())) - kServices.begin())
      .set(qpc::kPmState, kMigrated)
      .set(qpc::kPd, config.pd)
      .set(qpc::kUserIndex, config.user_index)
      .set(qpc::kCounterSetId, counter_set_of(command))
      .set(qpc::kMtu, attributes.mtu_log2 - kMtuLog2Bias)
      .set(qpc::kLogMsgMax, attributes.max_message_log2)
      .set(qpc::kRemoteQpn, attributes.remote_qp_as_given)
      .set(qpc::kQKey, attributes.qkey)
      .set(qpc::kLogSraMax, log2_of(attributes.max_requester_reads))
      .set(qpc::kLogRraMax, log2_of(attributes.max_responder_reads))
      .set(qpc::kRetryCount, attributes.retry_count)
      .set(qpc::kRnrRetry, attributes.rnr_retry_count)
      .set(qpc::kMinRnrNak, attributes.min_rnr_timer)
      .set(qpc::kRre, (attributes.access & IBV_ACCESS_REMOTE_READ) != 0)
      .set(qpc::kRwe, (attributes.access & IBV_ACCESS_REMOTE_WRITE) != 0)
      .set(qpc::kRae, (attributes.access & IBV_ACCESS_REMOTE_ATOMIC) != 0)
      .set(qpc::kAtomicMode, atomic_mode_of(attributes))
      .set(qpc::kNextSendPsn, qp.requester().next_psn().value())
      .set(qpc::kNextRcvPsn, qp.responder().expected_psn().value())
      .set(qpc::kCsReq, config.requester_scatter_size / 32 * 0x11ULL)
      .set(qpc::kCsRes, config.responder_scatter_size / 32)
      .set(qpc::kLogNumDciStreamChannels, config.dc_streams_log2)
      .set(qpc::kLogNumDciErroredStreams, config.dc_failed_streams_log2)
      .set(qpc::kNoSq, config.send_ring.count == 0)
      .set(qpc::kLogSqSize, log2_of(config.send_ring.count))
      .set(qpc::kHwSqWqebbCounter, qp.requester().oldest_index())
      .set(qpc::kSwSqWqebbCounter, qp.requester().rung())
      .set(qpc::kRqType, config.srq != nullptr    ? kShared
                         : receive_ring.count > 0 ? kOwn
                                                  : kNone);
  if (config.uar != nullptr) out.set(qpc::kUarPage, config.uar->page);
  if (config.send_cq != nullptr) out.set(qpc::kCqnSnd, config.send_cq->number());
  if (config.receive_cq != nullptr) out.set(qpc::kCqnRcv, config.receive_cq->number());
  if (config.srq != nullptr) out.set(qpc::kSrqnRmpnXrqn, config.srq->number());
  if (receive_ring.count > 0) {
    out.set(qpc::kLogRqSize, log2_of(receive_ring.count))
        .set(qpc::kLogRqStride, log2_of(receive_ring.stride / sim::kSegmentSize))
        .set(qpc::kHwRqCounter, qp.responder().receives_taken())
        .set(qpc::kSwRqCounter, config.receive_queue.record().acquire_be32() & 0xffff);
  }
  const Fields primary = out.part(qpc::kPrimaryAddressPath);
  primary.set(path::kPkeyIndex, attributes.pkey_index)
      .set(path::kAckTimeout, attributes.timeout)
      .set(path::kVhcaPortNum, qp.state() == IBV_QPS_RESET ? 0 : sim::kPortNumber);
  if (qp.service() != Service::Dc) describe_path(qp.adapter(), attributes.path, primary);
  return {};
}

Status query_dct(Command& command) {
  sim::Qp& qp = qp_of(command);
  const sim::QpConfig& config = qp.config();
  const sim::QpAttributes& attributes = qp.attributes();
  command.out.part(dct_box::kDctc)
      .set(dctc::kUserIndex, config.user_index)
      .set(dctc::kCqn, config.receive_cq->number())
      .set(dctc::kCounterSetId, counter_set_of(command))
      .set(dctc::kAtomicMode, atomic_mode_of(attributes))
      .set(dctc::kRre, (attributes.access & IBV_ACCESS_REMOTE_READ) != 0)
      .set(dctc::kRwe, (attributes.access & IBV_ACCESS_REMOTE_WRITE) != 0)
      .set(dctc::kRae, (attributes.access & IBV_ACCESS_REMOTE_ATOMIC) != 0)
      .set(dctc::kCsRes, config.responder_scatter_size / 32)
      .set(dctc::kMinRnrNak, attributes.min_rnr_timer)
      .set(dctc::kSrqnXrqn, config.srq->number())
      .set(dctc::kPd, config.pd)
      .set(dctc::kTclass, attributes.path.traffic_class)
      .set(dctc::kFlowLabel, attributes.path.flow_label)
      .set(dctc::kDcAccessKey, config.dc_key)
      .set(dctc::kMtu, attributes.mtu_log2 - kMtuLog2Bias)
      .set(dctc::kPort, sim::kPortNumber)
      .set(dctc::kPkeyIndex, attributes.pkey_index)
      .set(dctc::kMyAddrIndex, attributes.path.gid_index)
      .set(dctc::kHopLimit, attributes.path.hop_limit)
      .set(dctc::kDcAccessKeyViolationCount, qp.responder().connections()->key_violations());
  return {};
}

}  // namespace hcasim::abi::devx
