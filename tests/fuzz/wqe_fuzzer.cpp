// A program that puts anything into the rings, records and doorbells of two connected QPs. Built
// once for each family.

#include "sim/fabric/local_fabric.hpp"
#include "sim/harness/lone_wqe.hpp"
#include "tests/fuzz/rig.hpp"

namespace hcasim::fuzz {
namespace {

using sim::Service;

constexpr sim::Family kFamily = sim::Family::FUZZED_FAMILY;

void decode_alone(Input& input, Service service) {
  const Buffer wqe = input.bytes(1100);
  sim::WorkRequest request;
  if (sim::harness::decode(kFamily, {.service = service}, wqe, request)) return;
  uint64_t length = 0;
  for (const sim::Segment& segment : request.segments) {
    require(!segment.is_inline || fits(segment.address, segment.length, wqe.size()),
            "inline data lies outside its WQE");
    length += segment.length;
  }
  require(sim::is_local(request.operation) || length == request.length,
          "the segments do not add up to the message");
}

}  // namespace

void run(Input& input) {
  const Service last = kFamily == sim::Family::Mlx5 ? Service::Dc : Service::Rc;
  const Service service = input.one_of({Service::Rc, Service::Uc, Service::Ud, Service::Xrc, last});
  if (input.rarely()) return decode_alone(input, service);

  sim::LocalFabric fabric;
  Rig rig(input, kFamily, fabric);
  Queues& first = rig.add(service);
  Queues& second = input.rarely()
                       ? rig.add(input.one_of({Service::Rc, Service::Uc, Service::Xrc}))
                       : rig.add(service, service == Service::Xrc || service == Service::Dc);
  const uint8_t mtu_log2 = 8 + input.below(5);
  const sim::Psn psn(-uint64_t{input.any<uint8_t>()});
  first.connect(second.address(), mtu_log2, psn);
  second.connect(first.address(), mtu_log2, psn);

  while (!input.is_spent()) {
    switch (input.below(8)) {
      case 0: rig.pick_queues().post_send(); break;
      case 1: rig.pick_queues().post_receive(); break;
      case 2:
      case 3: input.rarely() ? rig.inject_fault() : rig.pick_queues().act(); break;
      case 4:
      case 5: rig.run(); break;
      default:
        second.post_receive();
        first.post_send();
        rig.run();
    }
  }
  rig.finish();
}

}  // namespace hcasim::fuzz
