// Queues as GPU communication libraries make them, driven from the CPU: a DEVX QP in the program's
// own memory, a collapsed CQ, a non-cached doorbell page, a made-up doorbell value and masked
// atomics. Two processes each write a message to the other, and then signal it with an atomic.
// Nothing here is specific to the simulator.
//
//   cc devx_atomics.c -o devx_atomics -lmlx5 -libverbs
//   hcasim run -- ./devx_atomics

#include <endian.h>
#include <errno.h>
#include <stddef.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/socket.h>
#include <sys/wait.h>
#include <time.h>
#include <unistd.h>

#include <infiniband/mlx5dv.h>
#include <infiniband/verbs.h>

enum { kPort = 1, kRounds = 100, kMessageBytes = 1024, kTimeoutSeconds = 30 };
enum { kSendBlocksLog2 = 4, kSendBlocks = 1 << kSendBlocksLog2, kPageBytes = 4096 };

#if defined(__x86_64__)
#define device_barrier() __asm__ volatile("mfence" ::: "memory")
#elif defined(__aarch64__)
#define device_barrier() __asm__ volatile("dsb sy" ::: "memory")
#else
#define device_barrier() __sync_synchronize()
#endif

#define FAIL(...)                                  \
  do {                                             \
    fprintf(stderr, "devx_atomics: " __VA_ARGS__); \
    fputc('\n', stderr);                           \
    exit(EXIT_FAILURE);                            \
  } while (0)

static void* need(void* object, const char* action) {
  if (object == NULL) FAIL("cannot %s: %s", action, strerror(errno));
  return object;
}

// Firmware commands. rdma-core installs no header for their layouts, so each program brings the
// fields that it needs: here as a bit offset and a width, none of which crosses a 32-bit word.

enum { kCqc = 0x80, kQpc = 0xc0, kPath = kQpc + 0xc0 };

struct Mailbox {
  __be32 words[68];
};

static void set(struct Mailbox* box, unsigned offset, unsigned width, uint32_t value) {
  box->words[offset / 32] |= htobe32(value << (32 - offset % 32 - width));
}

static struct Mailbox command(unsigned opcode, uint32_t object) {
  struct Mailbox box = {0};
  set(&box, 0x00, 16, opcode);
  set(&box, 0x48, 24, object);
  return box;
}

static struct mlx5dv_devx_obj* create(struct ibv_context* context, struct Mailbox* in,
                                      uint32_t* number) {
  __be32 out[4] = {0};
  struct mlx5dv_devx_obj* object = mlx5dv_devx_obj_create(context, in, sizeof *in, out, sizeof out);
  if (object == NULL) FAIL("status %#x, syndrome %#x", be32toh(out[0]) >> 24, be32toh(out[1]));
  *number = be32toh(out[2]) & 0xffffff;
  return object;
}

static void modify(struct mlx5dv_devx_obj* object, struct Mailbox* in) {
  __be32 out[4] = {0};
  if (mlx5dv_devx_obj_modify(object, in, sizeof *in, out, sizeof out) != 0) {
    FAIL("status %#x, syndrome %#x", be32toh(out[0]) >> 24, be32toh(out[1]));
  }
}

// What the device works on. A GPU library would have all of this in GPU memory.
struct Queues {
  uint8_t send_ring[kSendBlocks][MLX5_SEND_WQE_BB];
  struct mlx5_cqe64 cqe;
  __be32 qp_record[2];
  __be32 cq_record[2];
};

struct Data {
  uint8_t outgoing[kMessageBytes];
  // Two, so that a side that is a round ahead does not overwrite what is being checked.
  uint8_t incoming[2][kMessageBytes];
  uint32_t signal;
  uint32_t fetched;
  uint64_t flags;
  uint64_t old_flags;
};

// What each side tells the other.
struct Address {
  uint32_t qp;
  uint32_t rkey;
  uint64_t data;
  uint16_t lid;
};

struct Side {
  struct ibv_context* context;
  struct ibv_pd* pd;
  struct ibv_mr* mr;
  struct mlx5dv_devx_umem* umem;
  struct mlx5dv_devx_uar* uar;
  struct mlx5dv_devx_obj* cq;
  struct mlx5dv_devx_obj* qp;
  struct Queues* queues;
  struct Data* data;
  struct Address self, peer;
  uint16_t next_index;
};

static void open_side(struct Side* side) {
  struct ibv_device** devices = ibv_get_device_list(NULL);
  for (struct ibv_device** device = devices; device != NULL && *device != NULL; ++device) {
    if (side->context != NULL || !mlx5dv_is_supported(*device)) continue;
    struct mlx5dv_context_attr devx = {.flags = MLX5DV_CONTEXT_FLAGS_DEVX};
    side->context = need(mlx5dv_open_device(*device, &devx), "open the device with DEVX");
  }
  if (side->context == NULL)
    FAIL("no mlx5 device found; to simulate one, use `hcasim run -- PROGRAM`");
  ibv_free_device_list(devices);
  struct ibv_port_attr port;
  if (ibv_query_port(side->context, kPort, &port) != 0 ||
      port.link_layer != IBV_LINK_LAYER_INFINIBAND) {
    FAIL("port %d is no InfiniBand port", kPort);
  }

  side->queues = need(aligned_alloc(kPageBytes, kPageBytes), "allocate the queues");
  memset(side->queues, 0, sizeof *side->queues);
  // So that the index of "the last completed WQE" starts just before 0.
  memset(&side->queues->cqe, 0xff, sizeof side->queues->cqe);
  side->umem =
      need(mlx5dv_devx_umem_reg(side->context, side->queues, kPageBytes, IBV_ACCESS_LOCAL_WRITE),
           "register the queues");
  side->uar =
      need(mlx5dv_devx_alloc_uar(side->context, MLX5DV_UAR_ALLOC_TYPE_NC), "allocate a UAR");

  side->data = need(calloc(1, sizeof *side->data), "allocate the data");
  side->pd = need(ibv_alloc_pd(side->context), "allocate a PD");
  const int rights = IBV_ACCESS_LOCAL_WRITE | IBV_ACCESS_REMOTE_WRITE | IBV_ACCESS_REMOTE_ATOMIC;
  side->mr =
      need(ibv_reg_mr(side->pd, side->data, sizeof *side->data, rights), "register the data");
  side->self.rkey = side->mr->rkey;
  side->self.data = (uintptr_t)side->data;
  side->self.lid = port.lid;
}

static void create_queues(struct Side* side) {
  uint32_t event_queue, cq_number;
  if (mlx5dv_devx_query_eqn(side->context, 0, &event_queue) != 0) FAIL("there is no event queue");
  struct Mailbox cq = command(0x400, 0);           // CREATE_CQ, of one entry
  set(&cq, kCqc + 0x0b, 1, 1);                     // cc: every CQE goes to entry 0
  set(&cq, kCqc + 0x0e, 1, 1);                     // oi: nobody keeps a consumer index
  set(&cq, kCqc + 0x20, 32, side->umem->umem_id);  // dbr_umem_id
  set(&cq, kCqc + 0x68, 24, side->uar->page_id);   // uar_page
  set(&cq, kCqc + 0xa0, 32, event_queue);          // c_eqn
  set(&cq, kCqc + 0x1e0, 32, offsetof(struct Queues, cq_record));  // dbr_addr
  set(&cq, 0x2a0, 32, offsetof(struct Queues, cqe));               // cq_umem_offset
  set(&cq, 0x2c0, 32, side->umem->umem_id);                        // cq_umem_id
  side->cq = create(side->context, &cq, &cq_number);

  struct mlx5dv_pd pd = {0};
  struct mlx5dv_obj objects = {.pd = {side->pd, &pd}};
  if (mlx5dv_init_obj(&objects, MLX5DV_OBJ_PD) != 0) FAIL("the PD has no number");
  struct Mailbox qp = command(0x500, 0);                           // CREATE_QP, of type RC
  set(&qp, kQpc + 0x13, 2, 3);                                     // pm_state: migrated
  set(&qp, kQpc + 0x28, 24, pd.pdn);                               // pd
  set(&qp, kQpc + 0x51, 4, kSendBlocksLog2);                       // log_sq_size
  set(&qp, kQpc + 0x58, 2, 1);                                     // ts_format: the default
  set(&qp, kQpc + 0x68, 24, side->uar->page_id);                   // uar_page
  set(&qp, kQpc + 0x3e8, 24, cq_number);                           // cqn_snd
  set(&qp, kQpc + 0x4e8, 24, cq_number);                           // cqn_rcv
  set(&qp, kQpc + 0x520, 32, offsetof(struct Queues, qp_record));  // dbr_addr
  set(&qp, kQpc + 0x565, 3, 3);                                    // rq_type: none
  set(&qp, kQpc + 0x720, 32, side->umem->umem_id);                 // dbr_umem_id
  set(&qp, 0x840, 32, side->umem->umem_id);                        // wq_umem_id
  side->qp = create(side->context, &qp, &side->self.qp);
}

static void connect_queues(struct Side* side) {
  struct Mailbox init = command(0x502, side->self.qp);  // RST2INIT_QP
  set(&init, kQpc + 0x13, 2, 3);                        // pm_state
  set(&init, kPath + 0x128, 8, kPort);                  // vhca_port_num
  set(&init, kQpc + 0x48c, 4, 3);                       // atomic_mode: masked ones too
  set(&init, kQpc + 0x491, 2, 3);                       // rwe and rae
  modify(side->qp, &init);

  struct Mailbox receive = command(0x503, side->self.qp);  // INIT2RTR_QP
  set(&receive, kQpc + 0x40, 3, IBV_MTU_1024);             // mtu
  set(&receive, kQpc + 0x43, 5, 30);                       // log_msg_max
  set(&receive, kQpc + 0xa8, 24, side->peer.qp);           // remote_qpn
  set(&receive, kPath + 0x30, 16, side->peer.lid);         // rlid
  set(&receive, kPath + 0x128, 8, kPort);                  // vhca_port_num
  set(&receive, kQpc + 0x488, 3, 4);                       // log_rra_max
  modify(side->qp, &receive);

  struct Mailbox send = command(0x504, side->self.qp);  // RTR2RTS_QP
  set(&send, kPath + 0x40, 5, 14);                      // ack_timeout
  set(&send, kQpc + 0x388, 3, 4);                       // log_sra_max
  set(&send, kQpc + 0x38d, 3, 7);                       // retry_count
  modify(side->qp, &send);
}

// The data path. Each WQE is written segment by segment, since one may straddle the ring's end.

static void* segment(struct Side* side, unsigned number) {
  const size_t offset = (size_t)side->next_index * MLX5_SEND_WQE_BB + (size_t)number * 16;
  return (uint8_t*)side->queues->send_ring + offset % sizeof side->queues->send_ring;
}

// The operands lie between the remote address and the local one. Every WQE asks for a CQE.
static void write_wqe(struct Side* side, uint8_t opcode, uint8_t modifier, size_t remote_offset,
                      const void* operands, unsigned operand_segments, void* local,
                      uint32_t length) {
  const unsigned size = 3 + operand_segments;
  memset(segment(side, 0), 0, 16);
  mlx5dv_set_ctrl_seg(segment(side, 0), side->next_index, opcode, modifier, side->self.qp,
                      MLX5_WQE_CTRL_CQ_UPDATE, size, 0, 0);
  *(struct mlx5_wqe_raddr_seg*)segment(side, 1) = (struct mlx5_wqe_raddr_seg){
      .raddr = htobe64(side->peer.data + remote_offset), .rkey = htobe32(side->peer.rkey)};
  for (unsigned i = 0; i < operand_segments; ++i) {
    memcpy(segment(side, 2 + i), (const uint8_t*)operands + (size_t)16 * i, 16);
  }
  mlx5dv_set_data_seg(segment(side, size - 1), length, side->mr->lkey, (uintptr_t)local);
  side->next_index += (size + 3) / 4;
}

// The doorbell is not the head of a WQE: it has the next free index, and no opcode or size.
static void ring(struct Side* side) {
  device_barrier();
  *(volatile __be32*)&side->queues->qp_record[MLX5_SND_DBR] = htobe32(side->next_index);
  device_barrier();
  *(volatile __be64*)side->uar->reg_addr =
      htobe64((uint64_t)side->next_index << 40 | side->self.qp << 8);
}

// A collapsed CQ tells only which WQE completed last.
static void await_wqe(struct Side* side, uint16_t index) {
  volatile struct mlx5_cqe64* cqe = &side->queues->cqe;
  for (const time_t deadline = time(NULL) + kTimeoutSeconds; be16toh(cqe->wqe_counter) != index;) {
    if (time(NULL) > deadline) FAIL("WQE %u has not completed", index);
  }
  device_barrier();
  if (cqe->op_own >> 4 != MLX5_CQE_REQ) FAIL("WQE %u, or one before it, has failed", index);
}

static uint8_t content(int rank, uint32_t round, size_t i) {
  return (uint8_t)(i * 7 + round + rank);
}

static void exchange_message(struct Side* side, int rank, uint32_t round) {
  struct Data* data = side->data;
  for (size_t i = 0; i < kMessageBytes; ++i) data->outgoing[i] = content(rank, round, i);
  const size_t place = offsetof(struct Data, incoming) + (size_t)(round % 2) * kMessageBytes;
  write_wqe(side, MLX5_OPCODE_RDMA_WRITE, 0, place, NULL, 0, data->outgoing, kMessageBytes);

  // Only a masked atomic can have 4 bytes, which the modifier 0x08 asks for.
  const uint16_t last = side->next_index;
  const __be32 add_one[4] = {htobe32(1)};
  write_wqe(side, MLX5_OPCODE_ATOMIC_MASKED_FA, 0x08, offsetof(struct Data, signal), add_one, 1,
            &data->fetched, 4);
  ring(side);
  await_wqe(side, last);
  // The answer to an atomic of 4 bytes is big-endian.
  if (be32toh(data->fetched) != round) FAIL("round %u fetched %u", round, be32toh(data->fetched));

  for (const time_t deadline = time(NULL) + kTimeoutSeconds;
       *(volatile uint32_t*)&data->signal <= round;) {
    if (time(NULL) > deadline) FAIL("the peer has not signalled round %u", round);
  }
  device_barrier();
  for (size_t i = 0; i < kMessageBytes; ++i) {
    if (data->incoming[round % 2][i] != content(1 - rank, round, i))
      FAIL("round %u has wrong data", round);
  }
}

// An atomic OR: compare no bits, and swap in one.
static void set_remote_flag(struct Side* side, uint64_t flag) {
  const uint16_t index = side->next_index;
  const __be64 swap_compare_and_their_masks[4] = {htobe64(flag), 0, htobe64(flag), 0};
  write_wqe(side, MLX5_OPCODE_ATOMIC_MASKED_CS, 0x09, offsetof(struct Data, flags),
            swap_compare_and_their_masks, 2, &side->data->old_flags, 8);
  ring(side);
  await_wqe(side, index);
}

static void trade(int link, const void* ours, void* theirs, size_t size) {
  if (send(link, ours, size, MSG_NOSIGNAL) != (ssize_t)size ||
      recv(link, theirs, size, MSG_WAITALL) != (ssize_t)size) {
    FAIL("the other process has gone");
  }
}

static void meet(int link) {
  char token = 0;
  trade(link, &token, &token, sizeof token);
}

int main(void) {
  int ends[2];
  if (socketpair(AF_UNIX, SOCK_STREAM, 0, ends) != 0) FAIL("no socket pair: %s", strerror(errno));
  const pid_t child = fork();
  if (child < 0) FAIL("cannot fork: %s", strerror(errno));
  const int rank = child == 0;
  const int link = ends[rank];
  close(ends[1 - rank]);

  struct Side side = {0};
  open_side(&side);
  create_queues(&side);
  trade(link, &side.self, &side.peer, sizeof side.self);
  connect_queues(&side);
  meet(link);

  for (uint32_t round = 0; round < kRounds; ++round) exchange_message(&side, rank, round);
  set_remote_flag(&side, 1);
  set_remote_flag(&side, 1ULL << 40);
  meet(link);
  if (side.data->flags != (1ULL << 40 | 1)) FAIL("the flags are wrong");

  if (mlx5dv_devx_obj_destroy(side.qp) != 0 || mlx5dv_devx_obj_destroy(side.cq) != 0 ||
      mlx5dv_devx_umem_dereg(side.umem) != 0 || ibv_dereg_mr(side.mr) != 0 ||
      ibv_dealloc_pd(side.pd) != 0) {
    FAIL("cannot clean up");
  }
  mlx5dv_devx_free_uar(side.uar);
  ibv_close_device(side.context);
  free(side.queues);
  free(side.data);
  if (child == 0) return EXIT_SUCCESS;

  int status = 0;
  if (waitpid(child, &status, 0) != child || status != 0) FAIL("the other process has failed");
  printf("verified %d messages each way, signalled by masked atomics\n", kRounds);
  return EXIT_SUCCESS;
}
