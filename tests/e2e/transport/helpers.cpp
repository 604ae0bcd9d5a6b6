#include "tests/e2e/transport/helpers.hpp"

#include <endian.h>

#include <ostream>
#include <stdexcept>

namespace hcasim::test {
namespace {

testing::AssertionResult flushes(Endpoint& endpoint, Completion (Endpoint::*next)(), uint64_t first,
                                 uint64_t last) {
  for (uint64_t id = first; id <= last; ++id) {
    const Completion completion = (endpoint.*next)();
    testing::AssertionResult flushed = has_status(completion, IBV_WC_WR_FLUSH_ERR);
    if (!flushed || completion.wr_id != id) {
      return testing::AssertionFailure() << flushed.message() << " in place of flush " << id;
    }
  }
  return testing::AssertionSuccess();
}

void begin_operation(ibv_qp_ex* qp, const Request& request) {
  const auto [address, key] = request.remote;
  const uint32_t immediate = htobe32(request.immediate);
  switch (request.opcode) {
    case IBV_WR_SEND: return ibv_wr_send(qp);
    case IBV_WR_SEND_WITH_IMM: return ibv_wr_send_imm(qp, immediate);
    case IBV_WR_SEND_WITH_INV: return ibv_wr_send_inv(qp, request.immediate);
    case IBV_WR_RDMA_WRITE: return ibv_wr_rdma_write(qp, key, address);
    case IBV_WR_RDMA_WRITE_WITH_IMM: return ibv_wr_rdma_write_imm(qp, key, address, immediate);
    case IBV_WR_RDMA_READ: return ibv_wr_rdma_read(qp, key, address);
    case IBV_WR_ATOMIC_CMP_AND_SWP:
      return ibv_wr_atomic_cmp_swp(qp, key, address, request.compare_or_add, request.swap);
    case IBV_WR_ATOMIC_FETCH_AND_ADD:
      return ibv_wr_atomic_fetch_add(qp, key, address, request.compare_or_add);
    default: throw std::invalid_argument("this opcode takes no data");
  }
}

}  // namespace

std::ostream& operator<<(std::ostream& stream, const Event& event) {
  return stream << '"' << ibv_event_type_str(event.type) << "\" on " << event.object;
}

Event next_event(const Context& context) {
  const ibv_async_event event = wait_for_async_event(context.get());
  switch (event.event_type) {
    case IBV_EVENT_CQ_ERR: return {event.event_type, event.element.cq};
    case IBV_EVENT_SRQ_ERR:
    case IBV_EVENT_SRQ_LIMIT_REACHED: return {event.event_type, event.element.srq};
    default: return {event.event_type, event.element.qp};
  }
}

Events pending_events(const Context& context) {
  let_device_run(ibv_get_device_name(context.get()->device));
  Events events;
  while (is_readable(context.get()->async_fd)) events.push_back(next_event(context));
  return events;
}

std::shared_ptr<Context> borrowed_context(const Endpoint& endpoint) {
  return {&endpoint.context(), [](const Context*) {}};
}

int modify(const Endpoint& endpoint, ibv_qp_attr attributes, int mask) {
  return ibv_modify_qp(endpoint.qp(), &attributes, mask);
}

void reconnect(Pair& pair, const ConnectOptions& options) {
  pair.requester.move_to(IBV_QPS_RESET);
  pair.responder.move_to(IBV_QPS_RESET);
  connect(pair.requester, pair.responder, options);
}

testing::AssertionResult reaches(const Endpoint& endpoint, ibv_qp_state state) {
  if (eventually([&] { return endpoint.state() == state; })) return testing::AssertionSuccess();
  return testing::AssertionFailure() << "the QP stays in state " << endpoint.state();
}

Request write_at(const Pair& pair, size_t offset, size_t length) {
  return Request::write(pair.requester.buffer.sge(offset, length),
                        pair.responder.buffer.remote(offset));
}

ibv_sge with_bad_key(ibv_sge entry) {
  // The families keep the index and the tag at opposite ends of a key.
  entry.lkey ^= 0x0055'5500;
  return entry;
}

testing::AssertionResult delivers(Endpoint& sender, Endpoint& receiver) {
  static uint32_t seed = 1000;
  sender.buffer.fill(++seed, 0, kMessage);
  receiver.post_receive(receiver.buffer.sge(0, kMessage), seed);
  const Completion sent = sender.run(Request::send(sender.buffer.sge(0, kMessage)).with_id(seed));
  if (!succeeded(sent)) return succeeded(sent);
  const Completion received = receiver.next_receive();
  if (!succeeded(received)) return succeeded(received);
  if (sent.wr_id != seed || received.wr_id != seed) {
    return testing::AssertionFailure() << "send " << sent.wr_id << " and receive " << received.wr_id
                                       << " completed in place of " << seed;
  }
  return testing::AssertionResult(receiver.buffer.holds(seed, 0, kMessage)) << "the data differs";
}

testing::AssertionResult flushes_sends(Endpoint& endpoint, uint64_t first, uint64_t last) {
  return flushes(endpoint, &Endpoint::next_send, first, last);
}

testing::AssertionResult flushes_receives(Endpoint& endpoint, uint64_t first, uint64_t last) {
  return flushes(endpoint, &Endpoint::next_receive, first, last);
}

ListResult post_list(ibv_qp* qp, std::span<const Request> requests) {
  std::vector<ibv_send_wr> list;
  for (const Request& request : requests) list.push_back(request.work_request());
  for (size_t index = 1; index < list.size(); ++index) list[index - 1].next = &list[index];
  ibv_send_wr* refused = list.data() + list.size();
  const int error = ibv_post_send(qp, list.data(), &refused);
  return {error, static_cast<size_t>(refused - list.data())};
}

void build(ibv_qp_ex* qp, const Request& request) {
  qp->wr_id = request.id;
  qp->wr_flags = request.flags & ~unsigned{IBV_SEND_INLINE};
  begin_operation(qp, request);
  if (request.ah) ibv_wr_set_ud_addr(qp, request.ah, request.remote_qpn, request.remote_qkey);
  if (qp->qp_base.qp_type == IBV_QPT_XRC_SEND) ibv_wr_set_xrc_srqn(qp, request.remote_srqn);
  if (request.flags & IBV_SEND_INLINE) {
    const ibv_sge& data = request.list.at(0);
    ibv_wr_set_inline_data(qp, reinterpret_cast<void*>(data.addr), data.length);
  } else {
    ibv_wr_set_sge_list(qp, request.list.size(), request.list.data());
  }
}

int post_batch(ibv_qp* qp, const std::vector<Request>& requests) {
  ibv_qp_ex* extended = ibv_qp_to_qp_ex(qp);
  ibv_wr_start(extended);
  for (const Request& request : requests) build(extended, request);
  return ibv_wr_complete(extended);
}

Owned<ibv_srq> create_srq(ibv_pd* pd, uint32_t depth, uint32_t max_sge) {
  ibv_srq_init_attr attributes{.attr = {.max_wr = depth, .max_sge = max_sge}};
  return own(ibv_create_srq(pd, &attributes), "ibv_create_srq");
}

ibv_qp_init_attr_ex attributes_beside(const Endpoint& host, ibv_qp_type type) {
  return {.send_cq = host.send_cq(),
          .recv_cq = host.receive_cq(),
          .cap = {.max_send_wr = 16, .max_recv_wr = 16, .max_send_sge = 1, .max_recv_sge = 1},
          .qp_type = type,
          .comp_mask = IBV_QP_INIT_ATTR_PD,
          .pd = host.context().pd()};
}

void connect(ibv_qp* qp, const Address& peer) {
  for (const ibv_qp_state state : {IBV_QPS_INIT, IBV_QPS_RTR, IBV_QPS_RTS}) {
    Transition step = transition_to(state, qp->qp_type, peer);
    check(ibv_modify_qp(qp, &step.attributes, step.mask), "ibv_modify_qp");
  }
}

void post_receive(ibv_qp* qp, ibv_sge into) {
  ibv_recv_wr wr{.sg_list = &into, .num_sge = 1};
  ibv_recv_wr* refused = nullptr;
  check(ibv_post_recv(qp, &wr, &refused), "ibv_post_recv");
}

}  // namespace hcasim::test
