#include "sim/harness/lone_wqe.hpp"

#include <algorithm>

#include "sim/mlx4/format.hpp"
#include "sim/mlx4/layout.hpp"
#include "sim/mlx5/format.hpp"

namespace hcasim::sim::harness {
namespace {

/// Of a WQE that has its control segment.
size_t size_of(Bytes wqe) {
  Doorbell head;
  std::memcpy(&head, wqe.data(), sizeof head);
  return std::max(claimed_size(head.second_word.get()), kSegmentSize);
}

uint32_t domain_of_mlx4_vector(Bytes wqe) {
  ByteReader reader(wqe);
  Be32 port_and_pd;
  const bool found = reader.skip(sizeof(mlx4::ControlSegment)) && reader.take(port_and_pd);
  return found ? port_and_pd.get() & 0xffffff : 0;
}

}  // namespace

Verdict check_complete(Bytes wqe) {
  if (wqe.size() < kSegmentSize) {
    return broke(Rule::WqeSize, "{} bytes were given, but a control segment alone has {}",
                 wqe.size(), kSegmentSize);
  }
  if (const size_t size = size_of(wqe); size > wqe.size()) {
    return broke(Rule::WqeSize, "the size field is {}, or {} bytes, but only {} were given",
                 size / kSegmentSize, size, wqe.size());
  }
  return {};
}

Verdict decode(Family family, WqeContext context, Bytes wqe, WorkRequest& request) {
  if (auto verdict = check_complete(wqe)) return verdict;
  request.clear();
  request.bytes.resize(size_of(wqe), boost::container::default_init);
  std::memcpy(request.bytes.data(), wqe.data(), request.bytes.size());
  if (family == Family::Mlx5) return Mlx5Format().decode(context, request);
  context.pd = domain_of_mlx4_vector(wqe);
  return Mlx4Format().decode(context, request);
}

}  // namespace hcasim::sim::harness
