// RDMA WRITEs on an mlx5 adapter (ConnectX-4 and later) with direct verbs: the program builds each
// WQE, rings the doorbell and parses the CQE itself. Nothing here is specific to the simulator.
//
//   cc mlx5_write.c -o mlx5_write -lmlx5 -libverbs
//   hcasim run --device connectx6 -- ./mlx5_write

#include <endian.h>
#include <errno.h>
#include <inttypes.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <time.h>

#include <infiniband/mlx5dv.h>
#include <infiniband/verbs.h>

enum { kPort = 1, kWrites = 6, kMessageBytes = 4096, kTimeoutSeconds = 10 };

// A device is not another CPU, so C11's fences are too weak for it. write_barrier() orders stores,
// and pushes those to a write-combining register out of the CPU; read_barrier() orders loads.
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
    fprintf(stderr, "mlx5_write: " __VA_ARGS__); \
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

static struct ibv_context* open_first_mlx5_device(void) {
  struct ibv_device** devices = ibv_get_device_list(NULL);
  for (struct ibv_device** device = devices; device != NULL && *device != NULL; ++device) {
    if (!mlx5dv_is_supported(*device)) continue;
    struct ibv_context* context = need(ibv_open_device(*device), "open the device");
    ibv_free_device_list(devices);
    return context;
  }
  FAIL("no mlx5 device found; to simulate one, use `hcasim run --device connectx6 -- PROGRAM`");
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

// A WRITE with one pointer is three 16-byte segments, and so takes one 64-byte block of the ring.
struct WriteWqe {
  struct mlx5_wqe_ctrl_seg control;
  struct mlx5_wqe_raddr_seg remote;
  struct mlx5_wqe_data_seg local;
};

// `index` counts the blocks posted so far.
static void post_write(const struct mlx5dv_qp* qp, uint32_t qp_number, uint16_t index,
                       const struct ibv_mr* source, const struct ibv_mr* target) {
  const size_t slot = index & (qp->sq.wqe_cnt - 1);
  struct WriteWqe* wqe = (struct WriteWqe*)((char*)qp->sq.buf + slot * qp->sq.stride);
  *wqe = (struct WriteWqe){
      .remote = {.raddr = htobe64((uintptr_t)target->addr), .rkey = htobe32(target->rkey)}};
  mlx5dv_set_ctrl_seg(&wqe->control, index, MLX5_OPCODE_RDMA_WRITE, 0, qp_number,
                      MLX5_WQE_CTRL_CQ_UPDATE, sizeof *wqe / 16, 0, 0);
  mlx5dv_set_data_seg(&wqe->local, kMessageBytes, source->lkey, (uintptr_t)source->addr);

  // The device may fetch the WQE as soon as the doorbell record covers it.
  write_barrier();
  *(volatile __be32*)&qp->dbrec[MLX5_SND_DBR] = htobe32((uint16_t)(index + 1));

  // The doorbell is the WQE's first 8 bytes, in a single store. Successive doorbells alternate
  // between the register's two halves.
  const uint64_t doorbell =
      (uint64_t)be32toh(wqe->control.opmod_idx_opcode) << 32 | be32toh(wqe->control.qpn_ds);
  write_barrier();
  *(volatile __be64*)((char*)qp->bf.reg + (index % 2 ? qp->bf.size : 0)) = htobe64(doorbell);
  write_barrier();
}

// Waits for the CQ's `index`th completion, and returns its timestamp.
static uint64_t await_completion(const struct mlx5dv_cq* cq, uint32_t index) {
  // The CQE proper is the last 64 bytes of its slot.
  const size_t slot = index & (cq->cqe_cnt - 1);
  struct mlx5_cqe64* cqe = (struct mlx5_cqe64*)((char*)cq->buf + (slot + 1) * cq->cqe_size) - 1;

  // It is ours once it has a valid opcode and its owner bit, which flips on each lap, matches.
  const int lap = (index & cq->cqe_cnt) != 0;
  const time_t deadline = time(NULL) + kTimeoutSeconds;
  for (;;) {
    const uint8_t op_own = *(volatile uint8_t*)&cqe->op_own;
    if (op_own >> 4 != MLX5_CQE_INVALID && (op_own & MLX5_CQE_OWNER_MASK) == lap) break;
    if (time(NULL) > deadline) FAIL("no completion after %d seconds", kTimeoutSeconds);
  }
  read_barrier();

  if (mlx5dv_get_cqe_opcode(cqe) != MLX5_CQE_REQ) {
    const struct mlx5_err_cqe* error = (const struct mlx5_err_cqe*)cqe;
    FAIL("the WRITE failed: syndrome %#x, vendor's %#x", error->syndrome, error->vendor_err_synd);
  }
  const uint16_t completed = be16toh(cqe->wqe_counter);
  if (completed != (uint16_t)index) FAIL("WQE %u completed, not WQE %u", completed, index);
  const uint64_t timestamp = be64toh(cqe->timestamp);

  // Give the slot back only after reading it. The record's first word is the consumer index.
  read_barrier();
  *(volatile __be32*)cq->dbrec = htobe32((index + 1) & 0xffffff);
  return timestamp;
}

static void print_wall_clock(struct ibv_context* context, uint64_t timestamp) {
  struct mlx5dv_clock_info clock;
  check(mlx5dv_get_clock_info(context, &clock), "get the clock's calibration");
  const uint64_t nanoseconds = mlx5dv_ts_to_ns(&clock, timestamp);
  const time_t seconds = (time_t)(nanoseconds / 1000000000);
  char text[32];
  strftime(text, sizeof text, "%F %T", gmtime(&seconds));
  printf("%s.%09" PRIu64 " UTC\n", text, nanoseconds % 1000000000);
}

int main(void) {
  struct ibv_context* context = open_first_mlx5_device();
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

  // Ask where the rings, doorbell records and doorbell register are. From here on they are ours.
  struct mlx5dv_qp raw_qp = {0};
  struct mlx5dv_cq raw_cq = {0};
  struct mlx5dv_obj objects = {.qp = {requester, &raw_qp}, .cq = {cq, &raw_cq}};
  check(mlx5dv_init_obj(&objects, MLX5DV_OBJ_QP | MLX5DV_OBJ_CQ), "expose the queues");

  printf("%s: QP %#x writes to QP %#x; the device's clock runs at %" PRIu64 " kHz\n",
         ibv_get_device_name(context->device), requester->qp_num, responder->qp_num,
         device.hca_core_clock);
  for (uint32_t index = 0; index < kWrites; ++index) {
    for (size_t i = 0; i < sizeof source; ++i) source[i] = (uint8_t)(i % 251 + index + 1);
    const uint64_t posted = read_device_clock(context);
    post_write(&raw_qp, requester->qp_num, index, source_mr, target_mr);
    const uint64_t completed = await_completion(&raw_cq, index);
    if (memcmp(source, target, sizeof source) != 0) FAIL("WRITE %u delivered wrong data", index);

    const uint64_t ticks = (completed - posted) & device.completion_timestamp_mask;
    printf("  WRITE %u: timestamp %" PRIu64 ", %8.2f us after posting, ", index, completed,
           1e3 * (double)ticks / (double)device.hca_core_clock);
    print_wall_clock(context, completed);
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
