// Prints the time that a packet spends in each layer, on every device: on UD, and on Ethernet
// ports also on RAW_PACKET.
//
//   cc main.c measure.c -o layer_times -libverbs
//   hcasim run --device connectx6:eth --device connectx3:eth -- ./layer_times

#include <inttypes.h>
#include <stdbool.h>
#include <stdio.h>
#include <stdlib.h>

#include "measure.h"

enum { kPackets = 201, kBytes = 64 };

static int compare(const void* left, const void* right) {
  const int64_t a = *(const int64_t*)left;
  const int64_t b = *(const int64_t*)right;
  return (a > b) - (a < b);
}

static int64_t median(int64_t values[kPackets]) {
  qsort(values, kPackets, sizeof values[0], compare);
  return values[kPackets / 2];
}

static bool print_row(struct ibv_device* device, enum ibv_qp_type type, const char* name) {
  const struct measurement measurement = {.type = type, .bytes = kBytes};
  struct layer_times times[kPackets];
  const char* const failure = measure_layers(device, &measurement, times, kPackets);
  if (failure) {
    perror(failure);
    return false;
  }
  int64_t sending[kPackets], wire[kPackets], receiving[kPackets];
  for (int i = 0; i < kPackets; ++i) {
    sending[i] = times[i].sending;
    wire[i] = times[i].wire;
    receiving[i] = times[i].receiving;
  }
  printf("%-8s %-10s %10" PRId64 " %10" PRId64 " %10" PRId64 "\n", ibv_get_device_name(device),
         name, median(sending), median(wire), median(receiving));
  return true;
}

static bool is_ethernet(struct ibv_device* device) {
  struct ibv_context* const context = ibv_open_device(device);
  if (!context) return false;
  struct ibv_port_attr port;
  const bool found = ibv_query_port(context, 1, &port) == 0;
  ibv_close_device(context);
  return found && port.link_layer == IBV_LINK_LAYER_ETHERNET;
}

int main(void) {
  struct ibv_device** const devices = ibv_get_device_list(NULL);
  if (!devices || !devices[0]) {
    fprintf(stderr, "layer_times: there is no RDMA device\n");
    return EXIT_FAILURE;
  }
  printf("Medians of %d packets of %d bytes, in nanoseconds\n", kPackets, kBytes);
  printf("%-8s %-10s %10s %10s %10s\n", "device", "queue", "sending", "wire", "receiving");
  bool succeeded = true;
  for (struct ibv_device** device = devices; *device; ++device) {
    succeeded &= print_row(*device, IBV_QPT_UD, "UD");
    if (is_ethernet(*device)) succeeded &= print_row(*device, IBV_QPT_RAW_PACKET, "RAW_PACKET");
  }
  ibv_free_device_list(devices);
  return succeeded ? EXIT_SUCCESS : EXIT_FAILURE;
}
