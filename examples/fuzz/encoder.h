// A small mlx5 encoder, such as a messaging library has.
#ifndef ENCODER_H
#define ENCODER_H

#include <stddef.h>
#include <stdint.h>

enum { kMaxInline = 200, kMaxWqeSize = 256 };

struct Write {
  const void* source;
  uint32_t length;
  uint32_t lkey;
  void* target;
  uint32_t rkey;
};

// Builds a signaled RDMA WRITE at `wqe`, inline if it is short, and returns the WQE's size.
size_t encode_write(void* wqe, uint32_t qp_number, uint16_t index, const struct Write* write);

#endif
