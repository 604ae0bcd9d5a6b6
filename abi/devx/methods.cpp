// What mlx5_ib does for DEVX: it carries mailboxes to the firmware, and owns umems and channels.

#include <fcntl.h>
#include <unistd.h>

#include <rdma/mlx5_user_ioctl_cmds.h>
#include <rdma/mlx5_user_ioctl_verbs.h>

#include "abi/devx/firmware.hpp"
#include "abi/mlx5/uars.hpp"
#include "abi/uverbs/commands.hpp"

namespace hcasim::abi::devx {
namespace {

using Kind = Resource::Kind;

/// Of a command and of an answer.
constexpr size_t kHeaderSize = 16;
constexpr size_t kMaxEventsPerSubscription = 16;
constexpr size_t kMaxUnreadAnswers = size_t{1} << 20;

struct DevxObject : Object {
  std::shared_ptr<Subscribers> events;
  Resource resource;
};

Result<Resource> resource_of(const Call& call, uint16_t id) {
  HCASIM_TRY(object, object_of<Object>(call, id));
  if (const auto* const own = dynamic_cast<DevxObject*>(object.get())) return own->resource;
  if (const auto cq = std::dynamic_pointer_cast<CqObject>(object)) {
    return Resource{Kind::Cq, cq->cq->number(), cq};
  }
  if (const auto srq = std::dynamic_pointer_cast<SrqObject>(object)) {
    return Resource{srq->srq->config().xrc_domain == 0 ? Kind::Rmp : Kind::None, srq->srq->number(),
                    srq};
  }
  if (const auto* const qp = dynamic_cast<QpObject*>(object.get())) {
    const sim::Qp& device = *qp->body->qp;
    // To the firmware a raw packet QP is an SQ and an RQ.
    if (device.config().raw) return Resource{};
    if (device.config().dc_role != sim::DcRole::Target) {
      return Resource{Kind::Qp, device.number(), qp->body};
    }
    if (device.state() == IBV_QPS_RTR) return Resource{Kind::Dct, device.number(), qp->body};
  }
  return Resource{};
}

/// A command, and the memory of its two mailboxes.
struct Mailboxes {
  Mailboxes(Context& context, std::vector<std::byte> request, size_t answer_size)
      : in(std::move(request)), out(answer_size), command{context, Fields(in), Fields(out)} {}

  Status run(Door door) {
    if (in.size() < kHeaderSize || out.size() < kHeaderSize) return Error{EINVAL};
    return execute(door, command);
  }
  bool has_answer(const Status& status) const {
    return status || command.out[header::kStatus] != 0;
  }
  /// Copies the answer out, also that of a refusal.
  Status answer(const Call& call, uint16_t id, const Status& status) const {
    if (has_answer(status)) HCASIM_CHECK(call.output(id, out));
    return status;
  }

  std::vector<std::byte> in;
  std::vector<std::byte> out;
  Command command;
};

Status general_command(const Call& call) {
  HCASIM_TRY(in, call.bytes(MLX5_IB_ATTR_DEVX_OTHER_CMD_IN));
  Mailboxes boxes(call.context(), std::move(in), call.size_of(MLX5_IB_ATTR_DEVX_OTHER_CMD_OUT));
  return boxes.answer(call, MLX5_IB_ATTR_DEVX_OTHER_CMD_OUT, boxes.run(Door::General));
}

Status create_object(const Call& call) {
  HCASIM_TRY(in, call.bytes(MLX5_IB_ATTR_DEVX_OBJ_CREATE_CMD_IN));
  Mailboxes boxes(call.context(), std::move(in),
                  call.size_of(MLX5_IB_ATTR_DEVX_OBJ_CREATE_CMD_OUT));
  const auto object = std::make_shared<DevxObject>();
  object->events = boxes.command.events = std::make_shared<Subscribers>();
  boxes.command.dependencies.push_back(object->events);
  HCASIM_CHECK(boxes.answer(call, MLX5_IB_ATTR_DEVX_OBJ_CREATE_CMD_OUT, boxes.run(Door::Create)));

  object->resource = boxes.command.resource;
  object->events->object_number = object->resource.number;
  return adopt(call, MLX5_IB_ATTR_DEVX_OBJ_CREATE_HANDLE, object);
}

Status destroy_object(const Call& call) {
  ObjectTable& objects = call.context().objects();
  HCASIM_TRY(handle, call.value(MLX5_IB_ATTR_DEVX_OBJ_DESTROY_HANDLE));
  HCASIM_TRY(object, objects.get_unused<DevxObject>(handle));
  if (object->resource.body.use_count() > 1) return Error{EBUSY};
  if (object->resource.kind == Kind::Dct) object->events->on_drained();
  objects.remove(handle);
  return {};
}

/// The attributes of a modify and of a query are numbered alike.
template <Door kDoor>
Status use_object(const Call& call) {
  static_assert(int{MLX5_IB_ATTR_DEVX_OBJ_MODIFY_CMD_OUT} ==
                int{MLX5_IB_ATTR_DEVX_OBJ_QUERY_CMD_OUT});
  HCASIM_TRY(resource, resource_of(call, MLX5_IB_ATTR_DEVX_OBJ_QUERY_HANDLE));
  HCASIM_TRY(in, call.bytes(MLX5_IB_ATTR_DEVX_OBJ_QUERY_CMD_IN));
  Mailboxes boxes(call.context(), std::move(in), call.size_of(MLX5_IB_ATTR_DEVX_OBJ_QUERY_CMD_OUT));
  boxes.command.resource = resource;
  return boxes.answer(call, MLX5_IB_ATTR_DEVX_OBJ_QUERY_CMD_OUT, boxes.run(kDoor));
}

Result<std::shared_ptr<Channel>> channel_of(const Call& call, uint16_t id, bool for_answers) {
  HCASIM_TRY(descriptor, call.value(id));
  auto channel = std::dynamic_pointer_cast<Channel>(find_descriptor(static_cast<int>(descriptor)));
  if (!channel || (channel->kind() == Channel::Kind::Answers) != for_answers) return Error{EBADF};
  return channel;
}

Status query_object_later(const Call& call) {
  HCASIM_TRY(resource, resource_of(call, MLX5_IB_ATTR_DEVX_OBJ_QUERY_ASYNC_HANDLE));
  HCASIM_TRY(channel, channel_of(call, MLX5_IB_ATTR_DEVX_OBJ_QUERY_ASYNC_FD, true));
  HCASIM_TRY(in, call.bytes(MLX5_IB_ATTR_DEVX_OBJ_QUERY_ASYNC_CMD_IN));
  HCASIM_TRY(size, call.value(MLX5_IB_ATTR_DEVX_OBJ_QUERY_ASYNC_OUT_LEN));
  HCASIM_TRY(cookie, call.value(MLX5_IB_ATTR_DEVX_OBJ_QUERY_ASYNC_WR_ID));
  if (size > UINT16_MAX) return Error{EINVAL};
  if (channel->unread() + size > kMaxUnreadAnswers) return Error{EAGAIN};

  Mailboxes boxes(call.context(), std::move(in), size);
  boxes.command.resource = resource;
  Status status = boxes.run(Door::Query);
  if (!boxes.has_answer(status)) return status;
  channel->push(cookie, boxes.out);
  return {};
}

Status open_channel(const Call& call, uint16_t id, Channel::Kind kind) {
  if (!call.has(id)) return Error{EINVAL};
  HCASIM_TRY(descriptor, Channel::open(call.context().runtime(), kind));
  HCASIM_CHECK(call.set_value(id, descriptor.get()));
  descriptor.release();
  return {};
}

Status open_answer_channel(const Call& call) {
  return open_channel(call, MLX5_IB_ATTR_DEVX_ASYNC_CMD_FD_ALLOC_HANDLE, Channel::Kind::Answers);
}

Status open_event_channel(const Call& call) {
  HCASIM_TRY(flags, call.value(MLX5_IB_ATTR_DEVX_ASYNC_EVENT_FD_ALLOC_FLAGS));
  if (flags & ~uint64_t{MLX5_IB_UAPI_DEVX_CR_EV_CH_FLAGS_OMIT_DATA}) return Error{EINVAL};
  return open_channel(call, MLX5_IB_ATTR_DEVX_ASYNC_EVENT_FD_ALLOC_HANDLE,
                      flags != 0 ? Channel::Kind::EventsWithoutData : Channel::Kind::Events);
}

Result<std::shared_ptr<Descriptor>> hold_event_counter(int descriptor) {
  auto copy = std::make_shared<Descriptor>(fcntl(descriptor, F_DUPFD_CLOEXEC, 0));
  if (!*copy) return Error{errno};
  std::array<char, 32> name{};
  const std::string link = text("/proc/self/fd/{}", copy->get());
  if (readlink(link.c_str(), name.data(), name.size() - 1) > 0 &&
      std::string_view(name.data()) != "anon_inode:[eventfd]") {
    return Error{EINVAL};
  }
  return copy;
}

Result<std::shared_ptr<Subscribers>> subscribers_of(const Call& call) {
  if (call.has(MLX5_IB_ATTR_DEVX_SUBSCRIBE_EVENT_OBJ_HANDLE)) {
    HCASIM_TRY(object, object_of<DevxObject>(call, MLX5_IB_ATTR_DEVX_SUBSCRIBE_EVENT_OBJ_HANDLE));
    return object->events;
  }
  ObjectTable& objects = call.context().objects();
  if (auto port = objects.by_number<PortSubscribers>(sim::kPortNumber)) return port;
  auto port = std::make_shared<PortSubscribers>(call.context().adapter());
  objects.enrol(sim::kPortNumber, port);
  objects.add(port);
  return port;
}

Status subscribe(const Call& call) {
  HCASIM_TRY(channel, channel_of(call, MLX5_IB_ATTR_DEVX_SUBSCRIBE_EVENT_FD_HANDLE, false));
  Subscription subscription{.channel = channel};
  const auto cookie = call.value(MLX5_IB_ATTR_DEVX_SUBSCRIBE_EVENT_COOKIE);
  if (cookie) subscription.cookie = *cookie;
  if (const auto descriptor = call.value(MLX5_IB_ATTR_DEVX_SUBSCRIBE_EVENT_FD_NUM)) {
    if (cookie) return Error{EINVAL};
    HCASIM_TRY(counter, hold_event_counter(static_cast<int>(*descriptor)));
    subscription.event_counter = counter;
  }

  HCASIM_TRY(list, call.bytes(MLX5_IB_ATTR_DEVX_SUBSCRIBE_EVENT_TYPE_NUM_LIST));
  std::vector<uint16_t> types(list.size() / sizeof(uint16_t));
  if (types.empty() || types.size() > kMaxEventsPerSubscription ||
      list.size() % sizeof(uint16_t) != 0) {
    return Error{EINVAL};
  }
  std::memcpy(types.data(), list.data(), list.size());
  for (const uint16_t type : types) {
    if (!may_subscribe(type, call.has(MLX5_IB_ATTR_DEVX_SUBSCRIBE_EVENT_OBJ_HANDLE)))
      return Error{EINVAL};
  }
  HCASIM_TRY(subscribers, subscribers_of(call));
  for (const uint16_t type : types) {
    subscription.type = type;
    subscribers->add(subscription);
  }
  return {};
}

Status register_umem(const Call& call) {
  Context& context = call.context();
  HCASIM_TRY(address, call.value(MLX5_IB_ATTR_DEVX_UMEM_REG_ADDR));
  HCASIM_TRY(size, call.value(MLX5_IB_ATTR_DEVX_UMEM_REG_LEN));
  HCASIM_TRY(access, call.value(MLX5_IB_ATTR_DEVX_UMEM_REG_ACCESS));
  constexpr uint64_t kKnown = IBV_ACCESS_LOCAL_WRITE | IBV_ACCESS_REMOTE_WRITE |
                              IBV_ACCESS_REMOTE_READ | IBV_ACCESS_RELAXED_ORDERING;
  const bool is_writable = access & IBV_ACCESS_LOCAL_WRITE;
  if ((access & ~kKnown) || ((access & IBV_ACCESS_REMOTE_WRITE) && !is_writable)) {
    return Error{EINVAL};
  }
  if (call.has(MLX5_IB_ATTR_DEVX_UMEM_REG_DMABUF_FD)) return context.not_modelled("a dma-buf");
  const auto page_sizes = call.value(MLX5_IB_ATTR_DEVX_UMEM_REG_PGSZ_BITMAP);
  if (page_sizes && (*page_sizes & context.profile().page_size_cap) == 0) return Error{EINVAL};
  HCASIM_CHECK(sim::pin_pages(address, size, is_writable));

  const auto umem = std::make_shared<Umem>();
  umem->address = address;
  umem->size = size;
  umem->is_writable = is_writable;
  HCASIM_CHECK(call.output_value(MLX5_IB_ATTR_DEVX_UMEM_REG_OUT_ID,
                                 Umem::id_of(context.objects().next_handle())));
  return adopt(call, MLX5_IB_ATTR_DEVX_UMEM_REG_HANDLE, umem);
}

Status deregister_umem(const Call& call) {
  HCASIM_TRY(handle, call.value(MLX5_IB_ATTR_DEVX_UMEM_DEREG_HANDLE));
  return call.context().objects().destroy<Umem>(handle);
}

Status query_uar(const Call& call) {
  HCASIM_TRY(index, call.value(MLX5_IB_ATTR_DEVX_QUERY_UAR_USER_IDX));
  HCASIM_TRY(page, uars_of(call.context()).keep_added(index));
  return call.output_value(MLX5_IB_ATTR_DEVX_QUERY_UAR_DEV_IDX, page);
}

Status query_event_queue(const Call& call) {
  HCASIM_TRY(vector, call.value(MLX5_IB_ATTR_DEVX_QUERY_EQN_USER_VEC));
  if (vector >= completion_vectors()) return Error{ENOENT};
  return call.output_value(MLX5_IB_ATTR_DEVX_QUERY_EQN_DEV_EQN,
                           static_cast<uint32_t>(kFirstEventQueue + vector));
}

constexpr std::array kMethods{
    Method{MLX5_IB_OBJECT_DEVX, MLX5_IB_METHOD_DEVX_OTHER, kVendorAttributes<2>, general_command},
    Method{MLX5_IB_OBJECT_DEVX, MLX5_IB_METHOD_DEVX_QUERY_UAR, kVendorAttributes<2>, query_uar},
    Method{MLX5_IB_OBJECT_DEVX, MLX5_IB_METHOD_DEVX_QUERY_EQN, kVendorAttributes<2>,
           query_event_queue},
    Method{MLX5_IB_OBJECT_DEVX, MLX5_IB_METHOD_DEVX_SUBSCRIBE_EVENT, kVendorAttributes<5>,
           subscribe},
    Method{MLX5_IB_OBJECT_DEVX_OBJ, MLX5_IB_METHOD_DEVX_OBJ_CREATE, kVendorAttributes<3>,
           create_object},
    Method{MLX5_IB_OBJECT_DEVX_OBJ, MLX5_IB_METHOD_DEVX_OBJ_DESTROY, kVendorAttributes<1>,
           destroy_object},
    Method{MLX5_IB_OBJECT_DEVX_OBJ, MLX5_IB_METHOD_DEVX_OBJ_MODIFY, kVendorAttributes<3>,
           use_object<Door::Modify>},
    Method{MLX5_IB_OBJECT_DEVX_OBJ, MLX5_IB_METHOD_DEVX_OBJ_QUERY, kVendorAttributes<3>,
           use_object<Door::Query>},
    Method{MLX5_IB_OBJECT_DEVX_OBJ, MLX5_IB_METHOD_DEVX_OBJ_ASYNC_QUERY, kVendorAttributes<5>,
           query_object_later},
    Method{MLX5_IB_OBJECT_DEVX_UMEM, MLX5_IB_METHOD_DEVX_UMEM_REG, kVendorAttributes<7>,
           register_umem},
    Method{MLX5_IB_OBJECT_DEVX_UMEM, MLX5_IB_METHOD_DEVX_UMEM_DEREG, kVendorAttributes<1>,
           deregister_umem},
    Method{MLX5_IB_OBJECT_DEVX_ASYNC_CMD_FD, MLX5_IB_METHOD_DEVX_ASYNC_CMD_FD_ALLOC,
           kVendorAttributes<1>, open_answer_channel},
    Method{MLX5_IB_OBJECT_DEVX_ASYNC_EVENT_FD, MLX5_IB_METHOD_DEVX_ASYNC_EVENT_FD_ALLOC,
           kVendorAttributes<2>, open_event_channel},
};

}  // namespace

std::span<const Method> methods() { return kMethods; }

}  // namespace hcasim::abi::devx
