// Where a packet's time goes, from the adapter's own clock. Nothing here is specific to the
// simulator.

#pragma once

#include <stdint.h>

#include <infiniband/verbs.h>

#ifdef __cplusplus
extern "C" {
#endif

// In nanoseconds. Together they reach from just before ibv_post_send to just after the poll.
struct layer_times {
  // Until the send CQE's timestamp: the library, the doorbell, and the adapter's fetch.
  int64_t sending;
  // Until the receive CQE's timestamp.
  int64_t wire;
  // Until the program has polled that CQE.
  int64_t receiving;
};

struct measurement {
  // IBV_QPT_UD or IBV_QPT_RAW_PACKET.
  enum ibv_qp_type type;
  // Of the message or the whole frame: 60 to 1024.
  uint32_t bytes;
  // Called, unless it is null, after each poll that finds nothing.
  void (*idle)(void);
};

// Sends `count` packets, one at a time, between two contexts of `device`, which share its clock.
// Returns null, or what failed with errno set.
const char* measure_layers(struct ibv_device* device, const struct measurement* measurement,
                           struct layer_times* times, int count);

#ifdef __cplusplus
}
#endif
