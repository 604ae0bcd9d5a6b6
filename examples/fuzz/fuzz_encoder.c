// A libFuzzer target for encoder.c. ci.sh builds and runs it.

#include <stdalign.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include <hcasim/fuzz.h>

#include "encoder.h"

enum { kBufferSize = 4096 };

static void expect(bool holds, const char* what) {
  if (holds) return;
  fprintf(stderr, "expected %s\n", what);
  abort();
}

static void expect_none(const struct hcasim_violation* broken) {
  if (!broken) return;
  fprintf(stderr, "[%s] %s\n  fix: %s\n", broken->rule, broken->detail, broken->fix);
  abort();
}

int LLVMFuzzerTestOneInput(const uint8_t* data, size_t size) {
  static struct hcasim_pair* pair;
  if (!pair) pair = hcasim_create_pair(HCASIM_MLX5, IBV_QPT_RC, kBufferSize);
  expect(pair, "a pair");
  hcasim_reset_pair(pair);

  // The input chooses a valid request: a length, and an offset at each end.
  uint16_t choice[3];
  if (size < sizeof choice) return 0;
  memcpy(choice, data, sizeof choice);
  const uint32_t length = choice[0] % kBufferSize;
  const struct Write write = {.source = pair->local + choice[1] % (kBufferSize - length),
                              .length = length,
                              .lkey = pair->lkey,
                              .target = pair->remote + choice[2] % (kBufferSize - length),
                              .rkey = pair->rkey};
  alignas(16) uint8_t wqe[kMaxWqeSize];
  const size_t wqe_size = encode_write(wqe, pair->qp_num, pair->index, &write);

  // Does the WQE say what was meant?
  const struct hcasim_request* request =
      hcasim_decode_wqe(HCASIM_MLX5, IBV_QPT_RC, pair->qp_num, pair->index, wqe, wqe_size);
  expect_none(request->violation);
  expect(request->opcode == IBV_WR_RDMA_WRITE && request->length == length, "the same request");

  // Does it do what was meant?
  const struct hcasim_outcome* outcome = hcasim_execute_wqe(pair, wqe, wqe_size);
  expect_none(outcome->violation);
  expect(outcome->sent && outcome->sent->status == IBV_WC_SUCCESS, "a successful completion");
  expect(memcmp(write.target, write.source, length) == 0, "the bytes to arrive");
  return 0;
}
