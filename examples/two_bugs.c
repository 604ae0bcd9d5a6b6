/* Two everyday mistakes, to try the tools of docs/debugging.md on. A QP talks to itself.
 *
 *   two_bugs error   WRITEs past the end of a region, and gets an error completion
 *   two_bugs hang    SENDs with no receive posted, and waits for ever */
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include <infiniband/verbs.h>

static void* must(void* object, const char* call) {
  if (object != NULL) return object;
  perror(call);
  exit(2);
}

static void modify(struct ibv_qp* qp, struct ibv_qp_attr* attributes, enum ibv_qp_state state,
                   int mask) {
  attributes->qp_state = state;
  must(ibv_modify_qp(qp, attributes, IBV_QP_STATE | mask) == 0 ? qp : NULL, "ibv_modify_qp");
}

static void connect_to_itself(struct ibv_qp* qp) {
  struct ibv_port_attr port;
  must(ibv_query_port(qp->context, 1, &port) == 0 ? qp : NULL, "ibv_query_port");
  struct ibv_qp_attr all = {.port_num = 1,
                            .qp_access_flags = IBV_ACCESS_REMOTE_WRITE,
                            .ah_attr = {.dlid = port.lid, .port_num = 1},
                            .path_mtu = IBV_MTU_1024,
                            .dest_qp_num = qp->qp_num,
                            .min_rnr_timer = 26,
                            .timeout = 14,
                            .retry_cnt = 7,
                            .rnr_retry = 7};
  modify(qp, &all, IBV_QPS_INIT, IBV_QP_PKEY_INDEX | IBV_QP_PORT | IBV_QP_ACCESS_FLAGS);
  modify(qp, &all, IBV_QPS_RTR,
         IBV_QP_AV | IBV_QP_PATH_MTU | IBV_QP_DEST_QPN | IBV_QP_RQ_PSN | IBV_QP_MAX_DEST_RD_ATOMIC |
             IBV_QP_MIN_RNR_TIMER);
  modify(qp, &all, IBV_QPS_RTS,
         IBV_QP_SQ_PSN | IBV_QP_TIMEOUT | IBV_QP_RETRY_CNT | IBV_QP_RNR_RETRY |
             IBV_QP_MAX_QP_RD_ATOMIC);
}

int main(int argc, char** argv) {
  const int hangs = argc == 2 && strcmp(argv[1], "hang") == 0;
  if (!hangs && (argc != 2 || strcmp(argv[1], "error") != 0)) {
    fputs("usage: two_bugs error|hang\n", stderr);
    return 2;
  }

  static char buffer[4096];
  struct ibv_device** devices = must(ibv_get_device_list(NULL), "ibv_get_device_list");
  struct ibv_context* context =
      must(ibv_open_device(must(devices[0], "no device")), "ibv_open_device");
  struct ibv_pd* pd = must(ibv_alloc_pd(context), "ibv_alloc_pd");
  struct ibv_mr* mr =
      must(ibv_reg_mr(pd, buffer, sizeof buffer, IBV_ACCESS_LOCAL_WRITE | IBV_ACCESS_REMOTE_WRITE),
           "ibv_reg_mr");
  struct ibv_cq* cq = must(ibv_create_cq(context, 15, NULL, NULL, 0), "ibv_create_cq");
  struct ibv_qp_init_attr shape = {
      .send_cq = cq, .recv_cq = cq, .cap = {4, 4, 1, 1}, .qp_type = IBV_QPT_RC};
  struct ibv_qp* qp = must(ibv_create_qp(pd, &shape), "ibv_create_qp");
  connect_to_itself(qp);

  struct ibv_sge data = {(uintptr_t)buffer, 64, mr->lkey};
  struct ibv_send_wr request = {.sg_list = &data,
                                .num_sge = 1,
                                .opcode = hangs ? IBV_WR_SEND : IBV_WR_RDMA_WRITE,
                                .send_flags = IBV_SEND_SIGNALED,
                                .wr.rdma = {(uintptr_t)buffer + sizeof buffer - 32, mr->rkey}};
  struct ibv_send_wr* refused;
  must(ibv_post_send(qp, &request, &refused) == 0 ? qp : NULL, "ibv_post_send");

  struct ibv_wc completion;
  while (ibv_poll_cq(cq, 1, &completion) == 0) usleep(1000);
  printf("completed: %s\n", ibv_wc_status_str(completion.status));
  return 0;
}
