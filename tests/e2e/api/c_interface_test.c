// Calls every function of hcasim.h from C.

#include <errno.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include <hcasim/hcasim.h>
#include <infiniband/verbs.h>

#define REQUIRE(condition) require(condition, #condition, __LINE__)

static void require(bool holds, const char* condition, int line) {
  if (holds) return;
  fprintf(stderr, "line %d: %s is false; last error: %s\n", line, condition, hcasim_last_error());
  exit(EXIT_FAILURE);
}

static void break_a_rule(struct ibv_qp* qp) {
  struct ibv_qp_attr ready = {.qp_state = IBV_QPS_RTS};
  REQUIRE(ibv_modify_qp(qp, &ready, IBV_QP_STATE) == EINVAL);
}

static void check_reports(struct ibv_qp* qp) {
  struct hcasim_report report;
  break_a_rule(qp);
  break_a_rule(qp);
  REQUIRE(hcasim_report_count() == 1);
  REQUIRE(hcasim_get_report(0, &report) == 0);
  REQUIRE(strcmp(report.rule, "qp-modify") == 0 && report.severity == HCASIM_SEVERITY_ERROR);
  REQUIRE(report.object == qp->qp_num && report.wqe_index == -1 && report.count == 2);
  REQUIRE(strstr(report.text, "fix: ") != NULL);
  REQUIRE(hcasim_get_report(1, &report) == ERANGE);
  REQUIRE(hcasim_get_report(0, NULL) == EINVAL);

  hcasim_clear_reports();
  REQUIRE(hcasim_silence("qp-modify", true) == 0);
  break_a_rule(qp);
  REQUIRE(hcasim_report_count() == 0);
  REQUIRE(hcasim_silence("qp-modify", false) == 0);
  break_a_rule(qp);
  REQUIRE(hcasim_get_report(0, &report) == 0 && report.count == 1);
  REQUIRE(hcasim_silence("no-such", true) == EINVAL);
  REQUIRE(strstr(hcasim_last_error(), "'no-such'") != NULL);
  REQUIRE(hcasim_silence(NULL, true) == EINVAL);
}

int main(void) {
  REQUIRE(hcasim_report_count() == 0 && hcasim_now() > 0 && *hcasim_last_error() == '\0');
  REQUIRE(hcasim_begin_manual(1) == 0);
  REQUIRE(hcasim_set_timing(&(struct hcasim_timing){.fetch_ns = 1, .wire_ns = 2}) == 0);
  REQUIRE(hcasim_begin_chaos(2) == 0);
  hcasim_end_chaos();
  REQUIRE(hcasim_set_clock("steady") == 0);
  const uint64_t start = hcasim_now();
  REQUIRE(!hcasim_step() && hcasim_run_until_idle() == 0);
  REQUIRE(hcasim_advance(5) == 0 && hcasim_now() == start + 5);

  struct ibv_device** devices = ibv_get_device_list(NULL);
  REQUIRE(devices != NULL && devices[0] != NULL);
  struct ibv_context* context = ibv_open_device(devices[0]);
  REQUIRE(context != NULL);
  REQUIRE(hcasim_inject("alloc:count=all") == 0);
  REQUIRE(ibv_alloc_pd(context) == NULL && errno == ENOMEM);
  hcasim_clear_faults();

  struct ibv_pd* pd = ibv_alloc_pd(context);
  struct ibv_cq* cq = ibv_create_cq(context, 1, NULL, NULL, 0);
  REQUIRE(pd != NULL && cq != NULL);
  struct ibv_qp_init_attr queues = {
      .send_cq = cq, .recv_cq = cq, .cap = {1, 1, 1, 1}, .qp_type = IBV_QPT_RC};
  struct ibv_qp* qp = ibv_create_qp(pd, &queues);
  REQUIRE(qp != NULL);
  check_reports(qp);

  REQUIRE(ibv_destroy_qp(qp) == 0 && ibv_destroy_cq(cq) == 0 && ibv_dealloc_pd(pd) == 0);
  REQUIRE(ibv_close_device(context) == 0);
  ibv_free_device_list(devices);
  REQUIRE(hcasim_end_manual() == 0);
  return EXIT_SUCCESS;
}
