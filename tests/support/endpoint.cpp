#include "tests/support/endpoint.hpp"

#include <stdexcept>
#include <type_traits>
#include <utility>

#include <infiniband/mlx5dv.h>

#include "tests/support/wait.hpp"

namespace hcasim::test {
namespace {

static_assert(std::is_trivially_copyable_v<Address>);

Owned<ibv_cq> create_cq(const Context& context, const EndpointOptions& options) {
  if (options.shared_cq) return nullptr;
  if (options.wc_flags == 0 && options.cq_flags == 0 && options.mlx5_cqe_size == 0) {
    const auto depth = static_cast<int>(options.cq_depth);
    return own(ibv_create_cq(context.get(), depth, nullptr, options.channel, 0), "ibv_create_cq");
  }
  ibv_cq_init_attr_ex attributes{
      .cqe = options.cq_depth,
      .channel = options.channel,
      .wc_flags = options.wc_flags,
      .comp_mask = options.cq_flags != 0 ? uint32_t{IBV_CQ_INIT_ATTR_MASK_FLAGS} : 0,
      .flags = options.cq_flags};
  mlx5dv_cq_init_attr sized{.comp_mask = MLX5DV_CQ_INIT_ATTR_MASK_CQE_SIZE,
                            .cqe_size = options.mlx5_cqe_size};
  ibv_cq_ex* cq = options.mlx5_cqe_size != 0 ? mlx5dv_create_cq(context.get(), &attributes, &sized)
                                             : ibv_create_cq_ex(context.get(), &attributes);
  return own(ibv_cq_ex_to_cq(cq), "ibv_create_cq_ex");
}

ibv_qp_init_attr_ex qp_attributes(ibv_pd* pd, const EndpointOptions& options) {
  ibv_qp_init_attr_ex attributes{};
  attributes.qp_type = options.type;
  if (options.type == IBV_QPT_XRC_RECV) {
    attributes.comp_mask = IBV_QP_INIT_ATTR_XRCD;
    attributes.xrcd = options.xrcd;
    return attributes;
  }
  attributes.comp_mask = IBV_QP_INIT_ATTR_PD;
  attributes.pd = pd;
  attributes.srq = options.srq;
  attributes.sq_sig_all = options.signal_all;
  attributes.cap = {.max_send_wr = options.send_depth,
                    .max_send_sge = options.max_sge,
                    .max_inline_data = options.max_inline};
  if (!options.srq && options.type != IBV_QPT_XRC_SEND) {
    attributes.cap.max_recv_wr = options.receive_depth;
    attributes.cap.max_recv_sge = options.max_sge;
  }
  if (options.send_ops != 0) {
    attributes.comp_mask |= IBV_QP_INIT_ATTR_SEND_OPS_FLAGS;
    attributes.send_ops_flags = options.send_ops;
  }
  return attributes;
}

ibv_ah_attr route_to(const Address& peer, const ConnectOptions& options) {
  const bool is_global = options.global_route || peer.gid_index;
  return {.grh = {.dgid = is_global ? peer.gid : ibv_gid{},
                  .sgid_index = peer.gid_index.value_or(0),
                  .hop_limit = 1},
          .dlid = peer.lid,
          .sl = options.service_level,
          .is_global = is_global,
          .port_num = kPort};
}

int required_mask(ibv_qp_state state, ibv_qp_type type) {
  constexpr int kPath = IBV_QP_AV | IBV_QP_PATH_MTU | IBV_QP_DEST_QPN | IBV_QP_RQ_PSN;
  const bool datagram = type == IBV_QPT_UD;
  switch (state) {
    case IBV_QPS_INIT:
      return IBV_QP_PKEY_INDEX | IBV_QP_PORT | (datagram ? IBV_QP_QKEY : IBV_QP_ACCESS_FLAGS);
    case IBV_QPS_RTR:
      if (type == IBV_QPT_RC || type == IBV_QPT_XRC_RECV) {
        return kPath | IBV_QP_MAX_DEST_RD_ATOMIC | IBV_QP_MIN_RNR_TIMER;
      }
      return datagram ? 0 : kPath;
    case IBV_QPS_RTS:
      if (type == IBV_QPT_RC || type == IBV_QPT_XRC_SEND) {
        return IBV_QP_SQ_PSN | IBV_QP_TIMEOUT | IBV_QP_RETRY_CNT | IBV_QP_RNR_RETRY |
               IBV_QP_MAX_QP_RD_ATOMIC;
      }
      return IBV_QP_SQ_PSN | (type == IBV_QPT_XRC_RECV ? IBV_QP_TIMEOUT : 0);
    default: return 0;
  }
}

}  // namespace

Transition transition_to(ibv_qp_state state, ibv_qp_type type, const Address& peer,
                         const ConnectOptions& options) {
  return {.attributes = {.qp_state = state,
                         .path_mtu = options.mtu,
                         .qkey = options.qkey,
                         .rq_psn = options.receive_psn,
                         .sq_psn = options.send_psn,
                         .dest_qp_num = peer.qpn,
                         .qp_access_flags = options.access,
                         .ah_attr = route_to(peer, options),
                         .max_rd_atomic = options.max_rd_atomic,
                         .max_dest_rd_atomic = options.max_dest_rd_atomic,
                         .min_rnr_timer = options.min_rnr_timer,
                         .port_num = kPort,
                         .timeout = options.timeout,
                         .retry_cnt = options.retry_count,
                         .rnr_retry = options.rnr_retry},
          .mask = IBV_QP_STATE | required_mask(state, type)};
}

Endpoint::Endpoint(std::shared_ptr<Context> context, const EndpointOptions& options)
    : context_(std::move(context)),
      buffer(options.pd ? options.pd : context_->pd(), options.buffer_size),
      own_send_cq_(create_cq(*context_, options)),
      own_receive_cq_(create_cq(*context_, options)),
      send_cq_(options.shared_cq ? options.shared_cq : own_send_cq_.get()),
      receive_cq_(options.shared_cq ? options.shared_cq : own_receive_cq_.get()) {
  ibv_qp_init_attr_ex attributes = qp_attributes(options.pd ? options.pd : context_->pd(), options);
  if (options.type != IBV_QPT_XRC_RECV) {
    attributes.send_cq = send_cq_;
    attributes.recv_cq = options.type == IBV_QPT_XRC_SEND ? nullptr : receive_cq_;
  }
  mlx5dv_qp_init_attr flagged{.comp_mask = MLX5DV_QP_INIT_ATTR_MASK_QP_CREATE_FLAGS,
                              .create_flags = options.mlx5_qp_flags};
  qp_ = own(options.mlx5_qp_flags != 0 ? mlx5dv_create_qp(context_->get(), &attributes, &flagged)
                                       : ibv_create_qp_ex(context_->get(), &attributes),
            "ibv_create_qp");
  capabilities_ = attributes.cap;

  if (options.path == Path::ByHand && options.type != IBV_QPT_XRC_RECV) {
    if (options.shared_cq) throw std::invalid_argument("a CQ polled by hand cannot be shared");
    const QueueObjects objects{qp(), send_cq_, options.srq ? nullptr : receive_cq_,
                               options.signal_all};
    direct_ = context_->family() == Family::Mlx5 ? mlx5_queues(objects) : mlx4_queues(objects);
  }
}

Endpoint::Endpoint(std::string_view device, const EndpointOptions& options)
    : Endpoint(open_context(device), options) {}

DirectQueues& Endpoint::direct() const {
  if (!direct_) throw std::logic_error("this endpoint goes through verbs");
  return *direct_;
}

Address Endpoint::address(uint8_t gid_index) const {
  const ibv_port_attr port = context_->port_attributes();
  Address address{.lid = port.lid, .qpn = qp_->qp_num, .buffer = buffer.remote()};
  if (port.link_layer == IBV_LINK_LAYER_ETHERNET) address.gid_index = gid_index;
  check(ibv_query_gid(context_->get(), kPort, address.gid_index.value_or(0), &address.gid),
        "ibv_query_gid");
  return address;
}

void Endpoint::connect(const Address& peer, const ConnectOptions& options) {
  move_to(IBV_QPS_INIT, peer, options);
  move_to(IBV_QPS_RTR, peer, options);
  if (qp_->qp_type != IBV_QPT_XRC_RECV) move_to(IBV_QPS_RTS, peer, options);
}

void Endpoint::move_to(ibv_qp_state state, const Address& peer, const ConnectOptions& options) {
  Transition step = transition_to(state, qp_->qp_type, peer, options);
  check(ibv_modify_qp(qp(), &step.attributes, step.mask), "ibv_modify_qp");
  if (state == IBV_QPS_RESET && direct_) direct_->restart();
}

ibv_qp_attr Endpoint::query() const {
  constexpr int kEveryAttribute = (IBV_QP_DEST_QPN << 1) - 1;
  ibv_qp_attr attributes{};
  ibv_qp_init_attr initial{};
  check(ibv_query_qp(qp(), &attributes, kEveryAttribute, &initial), "ibv_query_qp");
  return attributes;
}

Owned<ibv_ah> Endpoint::path_to(const Address& peer, const ConnectOptions& options) const {
  ibv_ah_attr route = route_to(peer, options);
  return own(ibv_create_ah(context_->pd(), &route), "ibv_create_ah");
}

void Endpoint::post(const Request& request) {
  if (direct_) {
    direct_->write(request);
    direct_->ring();
    return;
  }
  ibv_send_wr wr = request.work_request();
  ibv_send_wr* refused = nullptr;
  check(ibv_post_send(qp(), &wr, &refused), "ibv_post_send");
}

void Endpoint::post_receive(const SgeList& into, uint64_t id) {
  if (receives_by_hand()) {
    direct_->post_receive(into, id);
    return;
  }
  ibv_recv_wr wr{.wr_id = id,
                 .sg_list = const_cast<ibv_sge*>(into.data()),
                 .num_sge = static_cast<int>(into.size())};
  ibv_recv_wr* refused = nullptr;
  check(qp_->srq ? ibv_post_srq_recv(qp_->srq, &wr, &refused) : ibv_post_recv(qp(), &wr, &refused),
        "posting a receive");
}

std::optional<Completion> Endpoint::poll_send() {
  return direct_ ? direct_->poll_send() : poll_once(send_cq_);
}

std::optional<Completion> Endpoint::poll_receive() {
  return receives_by_hand() ? direct_->poll_receive() : poll_once(receive_cq_);
}

Completion Endpoint::next_send() {
  return wait_for([this] { return poll_send(); });
}

Completion Endpoint::next_receive() {
  return wait_for([this] { return poll_receive(); });
}

Completion Endpoint::run(const Request& request) {
  post(request);
  return next_send();
}

void connect(Endpoint& first, Endpoint& second, const ConnectOptions& options) {
  ConnectOptions mirrored = options;
  std::swap(mirrored.send_psn, mirrored.receive_psn);
  first.connect(second.address(), options);
  second.connect(first.address(), mirrored);
}

Pair::Pair(std::string_view device, const EndpointOptions& options,
           const ConnectOptions& connection)
    : requester(device, options), responder(device, options) {
  connect(requester, responder, connection);
}

}  // namespace hcasim::test
