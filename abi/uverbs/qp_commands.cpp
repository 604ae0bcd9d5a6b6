#include <algorithm>

#include "abi/raw/raw_packets.hpp"
#include "abi/uverbs/commands.hpp"
#include "abi/uverbs/objects.hpp"

namespace hcasim::abi {
namespace {

Result<sim::Service> service_of(const Context& context, uint8_t type) {
  switch (type) {
    case IBV_QPT_RC: return sim::Service::Rc;
    case IBV_QPT_UC: return sim::Service::Uc;
    case IBV_QPT_UD: return sim::Service::Ud;
    case IBV_QPT_XRC_SEND:
    case IBV_QPT_XRC_RECV: return sim::Service::Xrc;
    case IBV_QPT_RAW_PACKET:
      if (context.adapter().identity.is_ethernet()) return sim::Service::RawPacket;
      return context.not_modelled("a raw packet QP on an InfiniBand port");
    case IBV_QPT_DRIVER:
      if (context.profile().family == sim::Family::Mlx4) return Error{EOPNOTSUPP};
      return sim::Service::Dc;
    default: return Error{EINVAL};
  }
}

Status check_create_flags(const ib_uverbs_ex_create_qp& request) {
  if (request.comp_mask & ~IB_UVERBS_CREATE_QP_MASK_IND_TABLE) return Error{EINVAL};
  if (request.qp_type == IBV_QPT_RAW_PACKET) return {};
  if (request.create_flags & ~IBV_QP_CREATE_BLOCK_SELF_MCAST_LB) return Error{EOPNOTSUPP};
  return {};
}

/// Finds the objects that the request names, and makes `body` hold on to them.
Status link(ObjectTable& objects, ib_uverbs_ex_create_qp& request, QpBody& body,
            sim::QpConfig& config) {
  HCASIM_TRY(pd, objects.get<PdObject>(request.pd_handle));
  HCASIM_TRY(send_cq, objects.get<CqObject>(request.send_cq_handle));
  body.dependencies = {pd, send_cq};
  config.pd = pd->number();
  config.send_cq = &*send_cq->cq;
  if (request.qp_type == IBV_QPT_XRC_SEND) {
    request.max_recv_wr = request.max_recv_sge = request.is_srq = 0;
    return {};
  }

  HCASIM_TRY(receive_cq, objects.get<CqObject>(request.recv_cq_handle));
  body.dependencies.push_back(receive_cq);
  config.receive_cq = &*receive_cq->cq;
  if (request.is_srq) {
    HCASIM_TRY(srq, objects.get<SrqObject>(request.srq_handle));
    if (srq->srq->config().xrc_domain != 0) return Error{EINVAL};
    body.dependencies.push_back(srq);
    config.srq = &*srq->srq;
    request.max_recv_wr = request.max_recv_sge = 0;
  }
  return {};
}

Status publish_qp(const Call& call, const std::shared_ptr<QpObject>& object) {
  const ib_uverbs_ex_create_qp& sizes = object->body->created_as;
  ib_uverbs_ex_create_qp_resp response{};
  response.base.qp_handle = call.context().objects().next_handle();
  response.base.qpn = object->body->qp->number();
  // A DC target comes to be in the firmware, and has a number, only when it moves to RTR.
  if (object->body->qp->config().dc_role == sim::DcRole::Target) response.base.qpn = 0;
  if (sizes.qp_type == IBV_QPT_XRC_RECV && call.context().profile().family == sim::Family::Mlx4) {
    response.base.qpn |= kMlx4XrcTargetBit;
  }
  if (is_stateless_rss(*object->body->qp)) response.base.qpn = 0;
  response.base.max_send_wr = sizes.max_send_wr;
  response.base.max_recv_wr = sizes.max_recv_wr;
  response.base.max_send_sge = sizes.max_send_sge;
  response.base.max_recv_sge = sizes.max_recv_sge;
  response.base.max_inline_data = sizes.max_inline_data;
  response.response_length = sizeof response;
  return publish(call, object, response);
}

Status make_qp(const Call& call, ib_uverbs_ex_create_qp request) {
  Context& context = call.context();
  HCASIM_TRY(service, service_of(context, request.qp_type));
  HCASIM_CHECK(check_create_flags(request));

  auto body = std::make_shared<QpBody>();
  auto object = std::make_shared<QpObject>(body, context.async_events_of(request.user_handle));
  HCASIM_CHECK(body->quota.take(context.usage().qps, context.profile().max_qp));
  Plan<sim::QpConfig> plan{
      {.service = service,
       .promised_send_depth = request.max_send_wr,
       .block_multicast_loopback = (request.create_flags & IBV_QP_CREATE_BLOCK_SELF_MCAST_LB) != 0,
       .events = body.get()}};
  if (request.comp_mask & IB_UVERBS_CREATE_QP_MASK_IND_TABLE) {
    HCASIM_CHECK(plan_rss_qp(call, request, *body, plan.config));
  } else if (request.qp_type == IBV_QPT_XRC_RECV) {
    HCASIM_TRY(xrcd, context.objects().get<XrcdObject>(request.pd_handle));
    object->xrcd = xrcd;
    plan.config.xrc_domain = xrcd->name;
    HCASIM_CHECK(call.output(UVERBS_ATTR_UHW_OUT, {}));
  } else {
    if (service == sim::Service::RawPacket)
      HCASIM_CHECK(plan_raw_qp(context, request.create_flags, plan.config));
    HCASIM_CHECK(link(context.objects(), request, *body, plan.config));
    HCASIM_CHECK(context.vendor().plan_qp(call, request, plan));
    body->dependencies.push_back(plan.doorbell);
  }
  body->created_as = request;
  HCASIM_CHECK(body->qp.emplace(context.adapter(), plan.config).activate());
  return publish_qp(call, object);
}

struct Attachment {
  std::shared_ptr<QpObject> object;
  sim::Multicast::Group group;
};

Result<Attachment> read_attachment(const Call& call) {
  static_assert(sizeof(ib_uverbs_attach_mcast) == sizeof(ib_uverbs_detach_mcast));
  HCASIM_TRY(request, call.request<ib_uverbs_attach_mcast>());
  HCASIM_TRY(object, call.context().objects().get<QpObject>(request.qp_handle));
  const bool has_lids = !call.context().adapter().identity.is_ethernet();
  const sim::Multicast::Group group{std::to_array(request.gid),
                                    has_lids ? request.mlid : uint16_t{0}};
  if (object->body->qp->service() != sim::Service::Ud || !sim::is_multicast(group.gid) ||
      (has_lids && !sim::is_multicast_lid(group.lid))) {
    return Error{EINVAL};
  }
  return Attachment{object, group};
}

}  // namespace

QpObject::QpObject(std::shared_ptr<QpBody> its_body, EventStream events)
    : body(std::move(its_body)), async_events(std::move(events)) {
  body->listeners.push_back(&async_events);
}

QpObject::~QpObject() {
  for (const sim::Multicast::Group& group : groups) {
    body->qp->engine().multicast.detach(*body->qp, group);
  }
  std::erase(body->listeners, &async_events);
}

Status create_qp(const Call& call) {
  HCASIM_TRY(request, call.request<ib_uverbs_create_qp>());
  // The extended request begins with the fields of the plain one.
  constexpr size_t kShared = offsetof(ib_uverbs_ex_create_qp, comp_mask);
  static_assert(offsetof(ib_uverbs_create_qp, user_handle) + kShared == sizeof request);
  ib_uverbs_ex_create_qp extended{};
  std::memcpy(&extended,
              reinterpret_cast<std::byte*>(&request) + offsetof(ib_uverbs_create_qp, user_handle),
              kShared);
  return make_qp(call, extended);
}

Status create_qp_ex(const Call& call) {
  HCASIM_TRY(request,
             call.request<ib_uverbs_ex_create_qp>(offsetof(ib_uverbs_ex_create_qp, create_flags)));
  return make_qp(call, request);
}

Status open_qp(const Call& call) {
  Context& context = call.context();
  sim::Engine& engine = context.engine();
  HCASIM_TRY(request, call.request<ib_uverbs_open_qp>());
  const auto xrcd = context.objects().get<XrcdObject>(request.pd_handle);
  if (!xrcd || request.qp_type != IBV_QPT_XRC_RECV) return Error{EINVAL};

  const uint32_t number = request.qpn & ~kMlx4XrcTargetBit;
  const sim::MemberId owner = engine.fabric.owner_of(number);
  if (owner != sim::MemberId::None && owner != engine.fabric.self()) {
    return context.not_modelled("opening an XRC target QP that another process created");
  }
  const sim::Qp* const qp = engine.qps.find(number);
  if (qp == nullptr || qp->config().xrc_domain != (*xrcd)->name) return Error{EINVAL};
  auto object =
      std::make_shared<QpObject>(static_cast<QpBody*>(qp->config().events)->shared_from_this(),
                                 context.async_events_of(request.user_handle));
  object->xrcd = *xrcd;
  return publish_qp(call, object);
}

Status destroy_qp(const Call& call) {
  ObjectTable& objects = call.context().objects();
  HCASIM_TRY(request, call.request<ib_uverbs_destroy_qp>());
  HCASIM_TRY(object, objects.get_unused<QpObject>(request.qp_handle));
  if (!object->groups.empty()) return Error{EBUSY};
  const uint32_t events_read = object->async_events.close();
  objects.remove(request.qp_handle);
  return call.respond(events_read);
}

Status attach_mcast(const Call& call) {
  HCASIM_TRY(attachment, read_attachment(call));
  QpObject& object = *attachment.object;
  if (object.groups.contains(attachment.group)) return {};
  HCASIM_CHECK(call.context().engine().multicast.attach(*object.body->qp, attachment.group));
  object.groups.insert(attachment.group);
  return {};
}

Status detach_mcast(const Call& call) {
  HCASIM_TRY(attachment, read_attachment(call));
  QpObject& object = *attachment.object;
  if (object.groups.erase(attachment.group) == 0) return Error{EINVAL};
  call.context().engine().multicast.detach(*object.body->qp, attachment.group);
  return {};
}

}  // namespace hcasim::abi
