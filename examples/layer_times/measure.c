#include "measure.h"

#include <errno.h>
#include <stdbool.h>
#include <string.h>
#include <time.h>

enum { kPort = 1, kQkey = 0x11111111, kHeaderRoom = 40, kMostBytes = 1024, kTimeoutSeconds = 20 };

// A port loops multicast back to its other contexts. The type is one for experiments.
static const uint8_t kFrameHeader[] = {3, 0, 0, 0, 0, 1, 2, 0, 0, 0, 0, 1, 0x88, 0xb5};

struct side {
  struct ibv_context* context;
  struct ibv_pd* pd;
  struct ibv_mr* mr;
  struct ibv_cq_ex* cq;
  struct ibv_qp* qp;
  struct ibv_ah* path;
  struct ibv_flow* flow;
  uint8_t buffer[kHeaderRoom + kMostBytes];
};

// Verbs that return an errno value do not set errno.
static bool failed(int error) {
  if (error != 0) errno = error;
  return error != 0;
}

static const char* make_ready(struct ibv_qp* qp) {
  const bool is_ud = qp->qp_type == IBV_QPT_UD;
  struct ibv_qp_attr init = {.qp_state = IBV_QPS_INIT, .port_num = kPort, .qkey = kQkey};
  struct ibv_qp_attr receiving = {.qp_state = IBV_QPS_RTR};
  struct ibv_qp_attr sending = {.qp_state = IBV_QPS_RTS};
  const int keys = is_ud ? IBV_QP_PKEY_INDEX | IBV_QP_QKEY : 0;
  if (failed(ibv_modify_qp(qp, &init, IBV_QP_STATE | IBV_QP_PORT | keys)) ||
      failed(ibv_modify_qp(qp, &receiving, IBV_QP_STATE)) ||
      failed(ibv_modify_qp(qp, &sending, IBV_QP_STATE | (is_ud ? IBV_QP_SQ_PSN : 0)))) {
    return "ibv_modify_qp";
  }
  return NULL;
}

static const char* open_side(struct side* side, struct ibv_device* device, enum ibv_qp_type type) {
  side->context = ibv_open_device(device);
  if (!side->context) return "ibv_open_device";
  side->pd = ibv_alloc_pd(side->context);
  if (!side->pd) return "ibv_alloc_pd";
  side->mr = ibv_reg_mr(side->pd, side->buffer, sizeof side->buffer, IBV_ACCESS_LOCAL_WRITE);
  if (!side->mr) return "ibv_reg_mr";
  struct ibv_cq_init_attr_ex cq = {.cqe = 4, .wc_flags = IBV_WC_EX_WITH_COMPLETION_TIMESTAMP};
  side->cq = ibv_create_cq_ex(side->context, &cq);
  if (!side->cq) return "ibv_create_cq_ex";
  struct ibv_qp_init_attr qp = {
      .send_cq = ibv_cq_ex_to_cq(side->cq),
      .recv_cq = ibv_cq_ex_to_cq(side->cq),
      .cap = {.max_send_wr = 2, .max_recv_wr = 2, .max_send_sge = 1, .max_recv_sge = 1},
      .qp_type = type,
      .sq_sig_all = 1};
  side->qp = ibv_create_qp(side->pd, &qp);
  return side->qp ? make_ready(side->qp) : "ibv_create_qp";
}

static void close_side(struct side* side) {
  if (side->flow) ibv_destroy_flow(side->flow);
  if (side->path) ibv_destroy_ah(side->path);
  if (side->qp) ibv_destroy_qp(side->qp);
  if (side->cq) ibv_destroy_cq(ibv_cq_ex_to_cq(side->cq));
  if (side->mr) ibv_dereg_mr(side->mr);
  if (side->pd) ibv_dealloc_pd(side->pd);
  if (side->context) ibv_close_device(side->context);
}

// A route header works on both link layers.
static const char* aim_datagrams(struct side* sender) {
  struct ibv_port_attr port;
  if (failed(ibv_query_port(sender->context, kPort, &port))) return "ibv_query_port";
  struct ibv_ah_attr path = {
      .grh = {.hop_limit = 1}, .dlid = port.lid, .is_global = 1, .port_num = kPort};
  if (ibv_query_gid(sender->context, kPort, 0, &path.grh.dgid) != 0) return "ibv_query_gid";
  sender->path = ibv_create_ah(sender->pd, &path);
  return sender->path ? NULL : "ibv_create_ah";
}

static const char* aim_frames(struct side* sender, struct side* receiver) {
  memcpy(sender->buffer, kFrameHeader, sizeof kFrameHeader);
  struct {
    struct ibv_flow_attr flow;
    struct ibv_flow_spec_eth ethernet;
  } rule = {{.size = sizeof rule, .num_of_specs = 1, .port = kPort},
            {.type = IBV_FLOW_SPEC_ETH, .size = sizeof rule.ethernet}};
  memcpy(rule.ethernet.val.dst_mac, kFrameHeader, sizeof rule.ethernet.val.dst_mac);
  memset(rule.ethernet.mask.dst_mac, 0xff, sizeof rule.ethernet.mask.dst_mac);
  receiver->flow = ibv_create_flow(receiver->qp, &rule.flow);
  return receiver->flow ? NULL : "ibv_create_flow";
}

static const char* read_clock(const struct side* side, uint64_t* cycles) {
  struct ibv_values_ex values = {.comp_mask = IBV_VALUES_MASK_RAW_CLOCK};
  if (failed(ibv_query_rt_values_ex(side->context, &values))) return "ibv_query_rt_values_ex";
  // Both providers put the whole count in the field for nanoseconds.
  *cycles = (uint64_t)values.raw_clock.tv_nsec;
  return NULL;
}

static const char* await_stamp(const struct side* side, void (*idle)(void), uint64_t* cycles) {
  const time_t deadline = time(NULL) + kTimeoutSeconds;
  struct ibv_poll_cq_attr attributes = {0};
  int error;
  while ((error = ibv_start_poll(side->cq, &attributes)) == ENOENT) {
    if (idle) idle();
    if (failed(time(NULL) > deadline ? ETIMEDOUT : 0)) return "waiting for a completion";
  }
  if (failed(error)) return "ibv_start_poll";
  const enum ibv_wc_status status = side->cq->status;
  *cycles = ibv_wc_read_completion_ts(side->cq);
  ibv_end_poll(side->cq);
  return failed(status == IBV_WC_SUCCESS ? 0 : EIO) ? ibv_wc_status_str(status) : NULL;
}

// The counter is narrower than 64 bits and wraps. A send may be stamped after its receive.
static int64_t nanoseconds(const struct ibv_device_attr_ex* device, uint64_t from, uint64_t to) {
  const uint64_t mask = device->completion_timestamp_mask;
  const uint64_t ahead = (to - from) & mask;
  const int64_t cycles = ahead <= mask / 2 ? (int64_t)ahead : -(int64_t)((from - to) & mask);
  return cycles * 1000000 / (int64_t)device->hca_core_clock;
}

static const char* measure_one(struct side* sender, struct side* receiver,
                               const struct ibv_device_attr_ex* device,
                               const struct measurement* measurement, struct layer_times* times) {
  struct ibv_sge room = {(uintptr_t)receiver->buffer, sizeof receiver->buffer, receiver->mr->lkey};
  struct ibv_recv_wr receive = {.sg_list = &room, .num_sge = 1};
  struct ibv_recv_wr* refused_receive;
  if (failed(ibv_post_recv(receiver->qp, &receive, &refused_receive))) return "ibv_post_recv";
  struct ibv_sge data = {(uintptr_t)sender->buffer, measurement->bytes, sender->mr->lkey};
  struct ibv_send_wr send = {.sg_list = &data,
                             .num_sge = 1,
                             .opcode = IBV_WR_SEND,
                             .wr.ud = {sender->path, receiver->qp->qp_num, kQkey}};
  struct ibv_send_wr* refused_send;

  uint64_t posted = 0, sent = 0, received = 0, polled = 0;
  const char* failure = read_clock(sender, &posted);
  if (!failure && failed(ibv_post_send(sender->qp, &send, &refused_send))) return "ibv_post_send";
  if (!failure) failure = await_stamp(receiver, measurement->idle, &received);
  if (!failure) failure = read_clock(receiver, &polled);
  if (!failure) failure = await_stamp(sender, measurement->idle, &sent);

  times->sending = nanoseconds(device, posted, sent);
  times->wire = nanoseconds(device, sent, received);
  times->receiving = nanoseconds(device, received, polled);
  return failure;
}

const char* measure_layers(struct ibv_device* device, const struct measurement* measurement,
                           struct layer_times* times, int count) {
  struct side sender = {0};
  struct side receiver = {0};
  struct ibv_device_attr_ex attributes;
  const char* failure = open_side(&sender, device, measurement->type);
  if (!failure) failure = open_side(&receiver, device, measurement->type);
  if (!failure) {
    failure =
        measurement->type == IBV_QPT_UD ? aim_datagrams(&sender) : aim_frames(&sender, &receiver);
  }
  if (!failure && failed(ibv_query_device_ex(sender.context, NULL, &attributes))) {
    failure = "ibv_query_device_ex";
  }
  if (!failure && failed(attributes.hca_core_clock == 0 ? EOPNOTSUPP : 0)) failure = "timestamps";
  for (int i = 0; !failure && i < count; ++i) {
    failure = measure_one(&sender, &receiver, &attributes, measurement, &times[i]);
  }

  const int error = errno;
  close_side(&sender);
  close_side(&receiver);
  errno = error;
  return failure;
}
