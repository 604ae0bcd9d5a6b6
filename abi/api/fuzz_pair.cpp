#include <vector>

#include "abi/api/fuzz_terms.hpp"
#include "sim/harness/pair.hpp"

namespace hcasim::abi {
namespace {

using sim::harness::Endpoint;

/// What a program holds a pointer to the public part of.
class Pair : public hcasim_pair {
 public:
  Pair(sim::Family family, sim::Service service, size_t size) : pair_(family, service, size) {
    reset();
  }

  void reset() {
    pair_.reset();
    const sim::Srq* const srq = pair_.receiver().srq();
    static_cast<hcasim_pair&>(*this) = {.qp_num = pair_.sender().qp().number(),
                                        .index = pair_.sender().next_index(),
                                        .pdn = pair_.sender().qp().config().pd,
                                        .buffer_size = pair_.buffer_size(),
                                        .local = reinterpret_cast<uint8_t*>(pair_.local().data()),
                                        .remote = reinterpret_cast<uint8_t*>(pair_.remote().data()),
                                        .lkey = pair_.local().key(),
                                        .rkey = pair_.remote().key(),
                                        .remote_lid = sim::harness::Bench::kLid,
                                        .remote_qpn = pair_.receiver().qp().number(),
                                        .remote_qkey = pair_.receiver().qp().attributes().qkey,
                                        .remote_srqn = srq != nullptr ? srq->number() : 0};
  }

  const hcasim_outcome& execute(Bytes wqe) {
    pair_.execute(wqe);
    index = pair_.sender().next_index();
    outcome_ = {.violation = link_violations(),
                .sent = completion_at(pair_.sender(), sent_),
                .received = completion_at(pair_.receiver(), received_),
                .message = reinterpret_cast<const uint8_t*>(pair_.message())};
    if (outcome_.received != nullptr && received_.opcode == IBV_WC_RECV) {
      outcome_.message_length = received_.byte_len - pair_.header_room();
    }
    return outcome_;
  }

 private:
  static const ibv_wc* completion_at(const Endpoint& endpoint, ibv_wc& room) {
    if (endpoint.completions.empty()) return nullptr;
    room = work_completion_of(endpoint.completions.front());
    return &room;
  }

  const hcasim_violation* link_violations() {
    violations_.resize(pair_.reports().size());
    const hcasim_violation* first = nullptr;
    for (size_t i = violations_.size(); i-- > 0;) {
      const sim::Report& report = *pair_.reports().at(i);
      violations_[i] = violation_of(report.rule, report.detail);
      violations_[i].next = std::exchange(first, &violations_[i]);
    }
    return first;
  }

  sim::harness::Pair pair_;
  std::vector<hcasim_violation> violations_;
  ibv_wc sent_{};
  ibv_wc received_{};
  hcasim_outcome outcome_{};
};

Result<hcasim_pair*> create_pair(hcasim_family its_family, ibv_qp_type type, size_t buffer_size) {
  HCASIM_TRY(family, family_of(its_family));
  HCASIM_TRY(service, service_of(family, type));
  if (buffer_size == 0 || buffer_size > sim::kMaxMessageSize) {
    return Error{EINVAL,
                 text("a buffer has 1 to {} bytes, not {}", sim::kMaxMessageSize, buffer_size)};
  }
  return new Pair(family, service, buffer_size);
}

}  // namespace
}  // namespace hcasim::abi

using namespace hcasim;
using namespace hcasim::abi;

hcasim_pair* hcasim_create_pair(hcasim_family family, ibv_qp_type qp_type, size_t buffer_size) {
  return pointer_or_null([&] { return create_pair(family, qp_type, buffer_size); });
}

void hcasim_destroy_pair(hcasim_pair* pair) { delete static_cast<Pair*>(pair); }

void hcasim_reset_pair(hcasim_pair* pair) {
  if (pair != nullptr) static_cast<Pair*>(pair)->reset();
}

const hcasim_outcome* hcasim_execute_wqe(hcasim_pair* pair, const void* wqe, size_t size) {
  return pointer_or_null([&]() -> Result<const hcasim_outcome*> {
    if (pair == nullptr) return Error{EINVAL, "the pair is NULL"};
    return &static_cast<Pair*>(pair)->execute(bytes_at(wqe, size));
  });
}
