// RDMA WRITEs on an mlx4 adapter (ConnectX-3) with direct verbs: the program builds each
// WQE, rings the doorbell and parses the CQE itself. Nothing here is specific to the simulator.
//
//   cc mlx4_write.c -o mlx4_write -lmlx4 -libverbs
//   hcasim run --device connectx3 -- ./mlx4_write

#include <endian.h>
#include <errno.h>
#include <inttypes.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <time.h>

#include <infiniband/mlx4dv.h>
#include <infiniband/verbs.h>

enum { kPort = 1, kWrites = 6, kMessageBytes = 4096, kTimeoutSeconds = 10 };

// A device is not another CPU, so C11's fences are too weak for it. write_barrier() orders stores,
// to memory and to registers; read_barrier() orders loads.
#if defined(__x86_64__)
#define write_barrier() __asm__ volatile("sfence" ::: "memory")
#define read_barrier() __asm__ volatile("lfence" ::: "memory")
#elif defined(__aarch64__)
#define write_barrier() __asm__ volatile("dsb st" ::: "memory")
#define read_barrier() __asm__ volatile("dsb ld" ::: "memory")
#elif defined(__powerpc64__)
#define write_barrier() __asm__ volatile("sync" ::: "memory")
#define read_barrier() __asm__ volatile("lwsync" ::: "memory")
#else
#error "Define the DMA barriers for this processor"
#endif

#define FAIL(...)                                \
  do {                                           \
    fprintf(stderr, "mlx4_write: " __VA_ARGS__); \
    fputc('\n', stderr);                         \
    exit(EXIT_FAILURE);                          \
  } while (0)

// Verbs either return an error number, or return an object and set errno.
static void check(int error, const char* action) {
  if (error != 0) FAIL("cannot %s: %s", action, strerror(error));
}

static void* need(void* object, const char* action) {
  if (object == NULL) FAIL("cannot %s: %s", action, strerror(errno));
  return object;
}

// The control path is ordinary verbs.

// libmlx4 has no call that recognises its devices, but their PCI ids do: ConnectX-3 and its Pro.
static int is_connectx3(struct ibv_context* context) {
  struct ibv_device_attr attr;
  check(ibv_query_device(context, &attr), "query the device");
  return attr.vendor_id == 0x02c9 && (attr.vendor_part_id == 4099 || attr.vendor_part_id == 4103);
}

static struct ibv_context* open_first_mlx4_device(void) {
  struct ibv_device** devices = ibv_get_device_list(NULL);
  for (struct ibv_device** device = devices; device != NULL && *device != NULL; ++device) {
    struct ibv_context* context = need(ibv_open_device(*device), "open a device");
    if (is_connectx3(context)) {
      ibv_free_device_list(devices);
      return context;
    }
    ibv_close_device(context);
  }
  FAIL("no mlx4 device found; to simulate one, use `hcasim run --device connectx3 -- PROGRAM`");
}

static struct ibv_qp* create_qp(struct ibv_pd* pd, struct ibv_cq* cq) {
  struct ibv_qp_init_attr attr = {.send_cq = cq,
                                  .recv_cq = cq,
                                  .cap = {.max_send_wr = 1, .max_send_sge = 1},
                                  .qp_type = IBV_QPT_RC};
  return need(ibv_create_qp(pd, &attr), "create a QP");
}

static void connect_qp(struct ibv_qp* qp, uint32_t peer, const struct ibv_port_attr* port) {
  struct ibv_qp_attr attr = {.qp_state = IBV_QPS_INIT,
                             .port_num = kPort,
                             .qp_access_flags = IBV_ACCESS_REMOTE_WRITE,
                             .ah_attr = {.dlid = port->lid, .port_num = kPort},
                             .path_mtu = port->active_mtu,
                             .dest_qp_num = peer,
                             .min_rnr_timer = 12,
                             .timeout = 14,
                             .retry_cnt = 7,
                             .rnr_retry = 7};
  int mask = IBV_QP_STATE | IBV_QP_PKEY_INDEX | IBV_QP_PORT | IBV_QP_ACCESS_FLAGS;
  check(ibv_modify_qp(qp, &attr, mask), "move the QP to INIT");
  attr.qp_state = IBV_QPS_RTR;
  mask = IBV_QP_STATE | IBV_QP_AV | IBV_QP_PATH_MTU | IBV_QP_DEST_QPN | IBV_QP_RQ_PSN |
         IBV_QP_MAX_DEST_RD_ATOMIC | IBV_QP_MIN_RNR_TIMER;
  check(ibv_modify_qp(qp, &attr, mask), "move the QP to RTR");
  attr.qp_state = IBV_QPS_RTS;
  mask = IBV_QP_STATE | IBV_QP_SQ_PSN | IBV_QP_TIMEOUT | IBV_QP_RETRY_CNT | IBV_QP_RNR_RETRY |
         IBV_QP_MAX_QP_RD_ATOMIC;
  check(ibv_modify_qp(qp, &attr, mask), "move the QP to RTS");
}

static uint64_t read_device_clock(struct ibv_context* context) {
  struct ibv_values_ex values = {.comp_mask = IBV_VALUES_MASK_RAW_CLOCK};
  check(ibv_query_rt_values_ex(context, &values), "read the device's clock");
  return (uint64_t)values.raw_clock.tv_nsec;  // ticks, despite the field's name
}

// The data path calls no library.

// A WRITE with one pointer is three 16-byte segments. Each WQE takes one slot of the ring.
struct WriteWqe {
  struct mlx4_wqe_ctrl_seg control;
  struct mlx4_wqe_raddr_seg remote;
  struct mlx4_wqe_data_seg local;
};

// `index` counts the WQEs posted so far. These stay within their slot's first 64 bytes. A longer
// one must be stamped before its slot is reused (0xffffffff at the start of each later 64 bytes),
// or the device's prefetcher could take the stale bytes for new ones.
static void post_write(const struct mlx4dv_qp* qp, uint32_t index, const struct ibv_mr* source,
                       const struct ibv_mr* target) {
  const size_t slot = index & (qp->sq.wqe_cnt - 1);
  struct WriteWqe* wqe =
      (struct WriteWqe*)((char*)qp->buf.buf + qp->sq.offset + (slot << qp->sq.wqe_shift));
  wqe->control.bf_qpn = htobe32(sizeof *wqe / 16);  // the last byte is fence_size; the rest is zero
  wqe->control.srcrb_flags = htobe32(MLX4_WQE_CTRL_CQ_UPDATE);
  wqe->control.imm = 0;
  wqe->remote = (struct mlx4_wqe_raddr_seg){.raddr = htobe64((uintptr_t)target->addr),
                                            .rkey = htobe32(target->rkey)};
  mlx4dv_set_data_seg(&wqe->local, kMessageBytes, source->lkey, (uintptr_t)source->addr);

  // There is no doorbell record. The device may run the WQE as soon as its owner bit, which flips
  // on each lap, matches; so that word goes last (mlx4dv_set_ctrl_seg would write it first).
  const uint32_t owner = (index & qp->sq.wqe_cnt) != 0 ? 1U << 31 : 0;
  write_barrier();
  *(volatile __be32*)&wqe->control.owner_opcode = htobe32(owner | MLX4_OPCODE_RDMA_WRITE);

  // The doorbell only names the QP.
  write_barrier();
  *(volatile uint32_t*)qp->sdb = qp->doorbell_qpn;
}

// Waits for the CQ's `index`th completion, and returns its timestamp.
static uint64_t await_completion(const struct mlx4dv_cq* cq, uint32_t index) {
  // The CQE proper is the last 32 bytes of its slot.
  const size_t slot = index & (cq->cqe_cnt - 1);
  struct mlx4_cqe* cqe = (struct mlx4_cqe*)((char*)cq->buf.buf + (slot + 1) * cq->cqe_size) - 1;

  // It is ours once its owner bit, which flips on each lap, matches.
  const int owner = (index & cq->cqe_cnt) != 0 ? MLX4_CQE_OWNER_MASK : 0;
  const time_t deadline = time(NULL) + kTimeoutSeconds;
  while ((*(volatile uint8_t*)&cqe->owner_sr_opcode & MLX4_CQE_OWNER_MASK) != owner) {
    if (time(NULL) > deadline) FAIL("no completion after %d seconds", kTimeoutSeconds);
  }
  read_barrier();

  if (mlx4dv_get_cqe_opcode(cqe) == MLX4_CQE_OPCODE_ERROR) {
    const struct mlx4_err_cqe* error = (const struct mlx4_err_cqe*)cqe;
    FAIL("the WRITE failed: syndrome %#x, vendor's %#x", error->syndrome, error->vendor_err);
  }
  const uint16_t completed = be16toh(cqe->wqe_index);
  if (completed != (uint16_t)index) FAIL("WQE %u completed, not WQE %u", completed, index);
  // On a CQ with timestamps, the upper 32 of their 48 bits replace the sender's SL and LID.
  const uint64_t timestamp =
      (uint64_t)be32toh(cqe->ts_47_16) << 16 | (uint64_t)cqe->ts_15_8 << 8 | cqe->ts_7_0;

  // Give the slot back only after reading it.
  read_barrier();
  *(volatile __be32*)cq->set_ci_db = htobe32((index + 1) & 0xffffff);
  return timestamp;
}

int main(void) {
  struct ibv_context* context = open_first_mlx4_device();
  struct ibv_device_attr_ex device;
  check(ibv_query_device_ex(context, NULL, &device), "query the device");
  struct ibv_port_attr port;
  check(ibv_query_port(context, kPort, &port), "query the port");
  if (port.state != IBV_PORT_ACTIVE || port.link_layer != IBV_LINK_LAYER_INFINIBAND) {
    FAIL("port %d is not an active InfiniBand port", kPort);
  }

  static uint8_t source[kMessageBytes], target[kMessageBytes];
  const int writable = IBV_ACCESS_LOCAL_WRITE | IBV_ACCESS_REMOTE_WRITE;
  struct ibv_pd* pd = need(ibv_alloc_pd(context), "allocate a PD");
  struct ibv_mr* source_mr = need(ibv_reg_mr(pd, source, sizeof source, 0), "register memory");
  struct ibv_mr* target_mr =
      need(ibv_reg_mr(pd, target, sizeof target, writable), "register memory");
  struct ibv_cq_init_attr_ex cq_attr = {.cqe = 3, .wc_flags = IBV_WC_EX_WITH_COMPLETION_TIMESTAMP};
  struct ibv_cq* cq = ibv_cq_ex_to_cq(need(ibv_create_cq_ex(context, &cq_attr), "create a CQ"));

  // Two QPs of one adapter, connected to each other.
  struct ibv_qp* requester = create_qp(pd, cq);
  struct ibv_qp* responder = create_qp(pd, cq);
  connect_qp(requester, responder->qp_num, &port);
  connect_qp(responder, requester->qp_num, &port);

  // Ask where the rings, the CQ's record and the doorbell register are. They are now ours.
  struct mlx4dv_qp raw_qp = {0};
  struct mlx4dv_cq raw_cq = {0};
  struct mlx4dv_obj objects = {.qp = {requester, &raw_qp}, .cq = {cq, &raw_cq}};
  check(mlx4dv_init_obj(&objects, MLX4DV_OBJ_QP | MLX4DV_OBJ_CQ), "expose the queues");

  printf("%s: QP %#x writes to QP %#x; the device's clock runs at %" PRIu64 " kHz\n",
         ibv_get_device_name(context->device), requester->qp_num, responder->qp_num,
         device.hca_core_clock);
  for (uint32_t index = 0; index < kWrites; ++index) {
    for (size_t i = 0; i < sizeof source; ++i) source[i] = (uint8_t)(i % 251 + index + 1);
    const uint64_t posted = read_device_clock(context);
    post_write(&raw_qp, index, source_mr, target_mr);
    const uint64_t completed = await_completion(&raw_cq, index);
    if (memcmp(source, target, sizeof source) != 0) FAIL("WRITE %u delivered wrong data", index);

    const uint64_t ticks = (completed - posted) & device.completion_timestamp_mask;
    printf("  WRITE %u: timestamp %" PRIu64 ", %8.2f us after posting\n", index, completed,
           1e3 * (double)ticks / (double)device.hca_core_clock);
  }

  check(ibv_destroy_qp(requester), "destroy a QP");
  check(ibv_destroy_qp(responder), "destroy a QP");
  check(ibv_destroy_cq(cq), "destroy the CQ");
  check(ibv_dereg_mr(source_mr), "deregister memory");
  check(ibv_dereg_mr(target_mr), "deregister memory");
  check(ibv_dealloc_pd(pd), "free the PD");
  if (ibv_close_device(context) != 0) FAIL("cannot close the device: %s", strerror(errno));
  printf("verified %d WRITEs of %d bytes\n", kWrites, kMessageBytes);
  return EXIT_SUCCESS;
}
