// What mlx5_ib does for DEVX: it carries mailboxes to the firmware, and owns umems and channels.

#include <fcntl.h>
#include <unistd.h>

#include <algorithm>
#include <bit>

#include <rdma/mlx5_user_ioctl_cmds.h>
#include <rdma/mlx5_user_ioctl_verbs.h>

#include "abi/devx/ethernet.hpp"
#include "abi/devx/firmware.hpp"
#include "abi/devx/steering.hpp"
#include "abi/devx/storage_commands.hpp"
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
  std::string label() const override { return resource.body->label(); }
  bool uses(const Object* other) const override { return resource.body->uses(other); }
  void mark(sim::Snapshot& snapshot) override {
    if (events) events->mark(snapshot);
    resource.body->mark(snapshot);
  }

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
  if (const auto queue = std::dynamic_pointer_cast<WqObject>(object)) {
    return Resource{Kind::Rq, queue->qp->number(), queue};
  }
  if (const auto table = std::dynamic_pointer_cast<IndirectionTable>(object)) {
    return Resource{Kind::Rqt, table->number, table};
  }
  if (const auto* const qp = dynamic_cast<QpObject*>(object.get())) {
    if (qp->body->raw) return Resource{Kind::RawQp, qp->body->raw->number(), qp->body};
    const sim::Qp& device = *qp->body->qp;
    if (device.options().dc_role != sim::DcRole::Target) {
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

  Status run(DevxMethod method) {
    if (in.size() < kHeaderSize || out.size() < kHeaderSize)
      return refusal(EINVAL, "inlen is {} and outlen {}, but each mailbox has a header of {} bytes",
                     in.size(), out.size(), kHeaderSize);
    return execute(method, command);
  }
  bool has_answer(const Status& status) const {
    return status || command.out[out_header.status] != 0;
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
  return boxes.answer(call, MLX5_IB_ATTR_DEVX_OTHER_CMD_OUT, boxes.run(DevxMethod::General));
}

Status create_object(const Call& call) {
  HCASIM_TRY(in, call.bytes(MLX5_IB_ATTR_DEVX_OBJ_CREATE_CMD_IN));
  Mailboxes boxes(call.context(), std::move(in),
                  call.size_of(MLX5_IB_ATTR_DEVX_OBJ_CREATE_CMD_OUT));
  if (awaits_cipher(boxes.command)) return call.context().again_after(sim::Cipher::load);
  const auto object = std::make_shared<DevxObject>();
  object->events = boxes.command.events = std::make_shared<Subscribers>();
  boxes.command.dependencies.push_back(object->events);
  HCASIM_CHECK(
      boxes.answer(call, MLX5_IB_ATTR_DEVX_OBJ_CREATE_CMD_OUT, boxes.run(DevxMethod::Create)));

  object->resource = boxes.command.resource;
  object->events->object_number = object->resource.number;
  return adopt(call, MLX5_IB_ATTR_DEVX_OBJ_CREATE_HANDLE, object);
}

Status destroy_object(const Call& call) {
  ObjectTable& objects = call.context().objects();
  HCASIM_TRY(handle, call.value(MLX5_IB_ATTR_DEVX_OBJ_DESTROY_HANDLE));
  HCASIM_TRY(object, objects.get_unused<DevxObject>(handle));
  if (object->resource.body.use_count() > 1) return objects.in_use(*object->resource.body);
  if (object->resource.kind == Kind::Dct) object->events->on_drained();
  if (object->resource.kind == Kind::Key) {
    object->resource.as<KeyObject>().report_users(call.context());
  }
  if (object->resource.kind == Kind::Dek) {
    report_users_of_dek(call.context(), object->resource.number);
  }
  objects.remove(handle);
  return {};
}

/// The attributes of a modify and of a query are numbered alike.
template <DevxMethod kMethod>
Status use_object(const Call& call) {
  static_assert(int{MLX5_IB_ATTR_DEVX_OBJ_MODIFY_CMD_OUT} ==
                int{MLX5_IB_ATTR_DEVX_OBJ_QUERY_CMD_OUT});
  HCASIM_TRY(resource, resource_of(call, MLX5_IB_ATTR_DEVX_OBJ_QUERY_HANDLE));
  HCASIM_TRY(in, call.bytes(MLX5_IB_ATTR_DEVX_OBJ_QUERY_CMD_IN));
  Mailboxes boxes(call.context(), std::move(in), call.size_of(MLX5_IB_ATTR_DEVX_OBJ_QUERY_CMD_OUT));
  boxes.command.resource = resource;
  return boxes.answer(call, MLX5_IB_ATTR_DEVX_OBJ_QUERY_CMD_OUT, boxes.run(kMethod));
}

Result<std::shared_ptr<Channel>> channel_of(const Call& call, uint16_t id, bool for_answers) {
  HCASIM_TRY(descriptor, call.value(id));
  auto channel = std::dynamic_pointer_cast<Channel>(find_descriptor(static_cast<int>(descriptor)));
  if (!channel || (channel->kind() == Channel::Kind::Answers) != for_answers)
    return refusal(EBADF, "descriptor {} is no {}", descriptor,
                   for_answers ? "command completion channel" : "event channel");
  return channel;
}

Status query_object_later(const Call& call) {
  HCASIM_TRY(resource, resource_of(call, MLX5_IB_ATTR_DEVX_OBJ_QUERY_ASYNC_HANDLE));
  HCASIM_TRY(channel, channel_of(call, MLX5_IB_ATTR_DEVX_OBJ_QUERY_ASYNC_FD, true));
  HCASIM_TRY(in, call.bytes(MLX5_IB_ATTR_DEVX_OBJ_QUERY_ASYNC_CMD_IN));
  HCASIM_TRY(size, call.value(MLX5_IB_ATTR_DEVX_OBJ_QUERY_ASYNC_OUT_LEN));
  HCASIM_TRY(cookie, call.value(MLX5_IB_ATTR_DEVX_OBJ_QUERY_ASYNC_WR_ID));
  HCASIM_CHECK(at_most("outlen", size, UINT16_MAX));
  if (channel->unread() + size > kMaxUnreadAnswers)
    return refusal(EAGAIN, "the channel already holds {} unread bytes", channel->unread());

  Mailboxes boxes(call.context(), std::move(in), size);
  boxes.command.resource = resource;
  Status status = boxes.run(DevxMethod::Query);
  if (!boxes.has_answer(status)) return status;
  channel->push(cookie, boxes.out);
  return {};
}

Status open_channel(const Call& call, uint16_t id, Channel::Kind kind) {
  HCASIM_CHECK(call.value(id));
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
  HCASIM_CHECK(only_bits("flags", flags, MLX5_IB_UAPI_DEVX_CR_EV_CH_FLAGS_OMIT_DATA));
  return open_channel(call, MLX5_IB_ATTR_DEVX_ASYNC_EVENT_FD_ALLOC_HANDLE,
                      flags != 0 ? Channel::Kind::EventsWithoutData : Channel::Kind::Events);
}

Result<std::shared_ptr<KeptDescriptor>> hold_event_counter(int descriptor) {
  Descriptor own(fcntl(descriptor, F_DUPFD_CLOEXEC, 0));
  if (!own) return Error{errno};
  auto copy = std::make_shared<KeptDescriptor>(std::move(own));
  std::array<char, 32> name{};
  const std::string link = text("/proc/self/fd/{}", copy->get());
  if (readlink(link.c_str(), name.data(), name.size() - 1) > 0 &&
      std::string_view(name.data()) != "anon_inode:[eventfd]") {
    return refusal(EINVAL, "descriptor {} is no eventfd", descriptor);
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
    if (cookie) return refusal(EINVAL, "a subscription takes a cookie or an eventfd, not both");
    HCASIM_TRY(counter, hold_event_counter(static_cast<int>(*descriptor)));
    subscription.event_counter = counter;
  }

  HCASIM_TRY(list, call.bytes(MLX5_IB_ATTR_DEVX_SUBSCRIBE_EVENT_TYPE_NUM_LIST));
  std::vector<uint16_t> types(list.size() / sizeof(uint16_t));
  if (types.empty() || types.size() > kMaxEventsPerSubscription ||
      list.size() % sizeof(uint16_t) != 0) {
    return refusal(EINVAL, "the list has {} bytes, but must have 1 to {} events", list.size(),
                   kMaxEventsPerSubscription);
  }
  std::memcpy(types.data(), list.data(), list.size());
  for (const uint16_t type : types) {
    if (!may_subscribe(type, call.has(MLX5_IB_ATTR_DEVX_SUBSCRIBE_EVENT_OBJ_HANDLE)))
      return refusal(EINVAL, "event {:#x} cannot be subscribed to here", type);
  }
  HCASIM_TRY(subscribers, subscribers_of(call));
  for (const uint16_t type : types) {
    subscription.type = type;
    subscribers->add(subscription);
  }
  return {};
}

/// mlx5_ib takes no page that is larger than the umem's size, rounded up to a power of two.
Status check_page_sizes(const sim::Profile& profile, uint64_t wanted, uint64_t size) {
  const uint64_t largest =
      std::bit_ceil(std::clamp<uint64_t>(size, sim::page_size(), uint64_t{1} << 62));
  const uint64_t possible = profile.page_size_cap & (2 * largest - 1);
  if ((wanted & possible) != 0) return {};
  return refusal(EINVAL, "pgsz_bitmap is {:#x}, but a umem of {} bytes can have only {:#x}", wanted,
                 size, possible);
}

Status register_umem(const Call& call) {
  Context& context = call.context();
  HCASIM_TRY(address, call.value(MLX5_IB_ATTR_DEVX_UMEM_REG_ADDR));
  HCASIM_TRY(size, call.value(MLX5_IB_ATTR_DEVX_UMEM_REG_LEN));
  HCASIM_TRY(access, call.value(MLX5_IB_ATTR_DEVX_UMEM_REG_ACCESS));
  constexpr uint64_t kKnown = IBV_ACCESS_LOCAL_WRITE | IBV_ACCESS_REMOTE_WRITE |
                              IBV_ACCESS_REMOTE_READ | IBV_ACCESS_RELAXED_ORDERING;
  const bool is_writable = access & IBV_ACCESS_LOCAL_WRITE;
  context.attempt().target = address;
  HCASIM_CHECK(only_bits("access", access, kKnown));
  HCASIM_CHECK(check_access(context, access));
  if (call.has(MLX5_IB_ATTR_DEVX_UMEM_REG_DMABUF_FD)) {
    return context.not_modelled("a umem in GPU memory, or in any other dma-buf,");
  }
  if (const auto page_sizes = call.value(MLX5_IB_ATTR_DEVX_UMEM_REG_PGSZ_BITMAP))
    HCASIM_CHECK(check_page_sizes(context.profile(), *page_sizes, size));
  using Use = PinnedMemory::Use;
  HCASIM_TRY(memory,
             PinnedMemory::of_region(context, address, size, is_writable ? Use::Write : Use::Read));

  const auto umem = std::make_shared<Umem>();
  umem->memory = memory;
  umem->address = address;
  umem->size = size;
  umem->is_writable = is_writable;
  ProgramTraps::Umems& umems = context.runtime().traps().umems();
  umem->entry = umems.emplace(address, std::pair(size, memory->pin().get()));
  umem->list = &umems;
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
  HCASIM_CHECK(at_most("the vector", vector, completion_vectors() - 1, ENOENT));
  return call.output_value(MLX5_IB_ATTR_DEVX_QUERY_EQN_DEV_EQN,
                           static_cast<uint32_t>(kFirstEventQueue + vector));
}

constexpr std::array kMethods{
    Method{{"mlx5dv_devx_general_cmd"},
           MLX5_IB_OBJECT_DEVX,
           MLX5_IB_METHOD_DEVX_OTHER,
           kVendorAttributes<2>,
           general_command,
           Needs::Engine,
           /*waits=*/false},
    Method{{"mlx5dv_devx_alloc_uar"},
           MLX5_IB_OBJECT_DEVX,
           MLX5_IB_METHOD_DEVX_QUERY_UAR,
           kVendorAttributes<2>,
           query_uar},
    Method{{"mlx5dv_devx_query_eqn"},
           MLX5_IB_OBJECT_DEVX,
           MLX5_IB_METHOD_DEVX_QUERY_EQN,
           kVendorAttributes<2>,
           query_event_queue},
    Method{{"mlx5dv_devx_subscribe_devx_event"},
           MLX5_IB_OBJECT_DEVX,
           MLX5_IB_METHOD_DEVX_SUBSCRIBE_EVENT,
           kVendorAttributes<5>,
           subscribe},
    Method{{"mlx5dv_devx_obj_create"},
           MLX5_IB_OBJECT_DEVX_OBJ,
           MLX5_IB_METHOD_DEVX_OBJ_CREATE,
           kVendorAttributes<3>,
           create_object},
    Method{{"mlx5dv_devx_obj_destroy"},
           MLX5_IB_OBJECT_DEVX_OBJ,
           MLX5_IB_METHOD_DEVX_OBJ_DESTROY,
           kVendorAttributes<1>,
           destroy_object},
    Method{{"mlx5dv_devx_obj_modify"},
           MLX5_IB_OBJECT_DEVX_OBJ,
           MLX5_IB_METHOD_DEVX_OBJ_MODIFY,
           kVendorAttributes<3>,
           use_object<DevxMethod::Modify>},
    Method{{"mlx5dv_devx_obj_query"},
           MLX5_IB_OBJECT_DEVX_OBJ,
           MLX5_IB_METHOD_DEVX_OBJ_QUERY,
           kVendorAttributes<3>,
           use_object<DevxMethod::Query>},
    Method{{"mlx5dv_devx_obj_query_async"},
           MLX5_IB_OBJECT_DEVX_OBJ,
           MLX5_IB_METHOD_DEVX_OBJ_ASYNC_QUERY,
           kVendorAttributes<5>,
           query_object_later},
    Method{probed("mlx5dv_devx_umem_reg"), MLX5_IB_OBJECT_DEVX_UMEM, MLX5_IB_METHOD_DEVX_UMEM_REG,
           kVendorAttributes<7>, register_umem},
    Method{{"mlx5dv_devx_umem_dereg"},
           MLX5_IB_OBJECT_DEVX_UMEM,
           MLX5_IB_METHOD_DEVX_UMEM_DEREG,
           kVendorAttributes<1>,
           deregister_umem},
    Method{{"mlx5dv_devx_create_cmd_comp"},
           MLX5_IB_OBJECT_DEVX_ASYNC_CMD_FD,
           MLX5_IB_METHOD_DEVX_ASYNC_CMD_FD_ALLOC,
           kVendorAttributes<1>,
           open_answer_channel},
    Method{{"mlx5dv_devx_create_event_channel"},
           MLX5_IB_OBJECT_DEVX_ASYNC_EVENT_FD,
           MLX5_IB_METHOD_DEVX_ASYNC_EVENT_FD_ALLOC,
           kVendorAttributes<2>,
           open_event_channel},
    Method{{"mlx5dv_pp_alloc"},
           MLX5_IB_OBJECT_PP,
           MLX5_IB_METHOD_PP_OBJ_ALLOC,
           kVendorAttributes<4>,
           allocate_rate},
    Method{{"mlx5dv_pp_free"},
           MLX5_IB_OBJECT_PP,
           MLX5_IB_METHOD_PP_OBJ_DESTROY,
           kVendorAttributes<1>,
           free_rate},
    Method{probed("mlx5dv_create_flow_matcher"), MLX5_IB_OBJECT_FLOW_MATCHER,
           MLX5_IB_METHOD_FLOW_MATCHER_CREATE, kVendorAttributes<6>, create_matcher},
    Method{{"mlx5dv_destroy_flow_matcher"},
           MLX5_IB_OBJECT_FLOW_MATCHER,
           MLX5_IB_METHOD_FLOW_MATCHER_DESTROY,
           kVendorAttributes<1>,
           destroy_matcher},
    Method{probed("mlx5dv_create_flow"), UVERBS_OBJECT_FLOW, MLX5_IB_METHOD_CREATE_FLOW,
           kVendorAttributes<10>, create_matched_flow},
    Method{{"mlx5dv_create_flow_action_modify_header"},
           UVERBS_OBJECT_FLOW_ACTION,
           MLX5_IB_METHOD_FLOW_ACTION_CREATE_MODIFY_HEADER,
           kVendorAttributes<3>,
           create_rewrite_action},
    Method{{"mlx5dv_create_flow_action_packet_reformat"},
           UVERBS_OBJECT_FLOW_ACTION,
           MLX5_IB_METHOD_FLOW_ACTION_CREATE_PACKET_REFORMAT,
           kVendorAttributes<4>,
           create_reformat_action},
    Method{{"ibv_destroy_flow_action"},
           UVERBS_OBJECT_FLOW_ACTION,
           UVERBS_METHOD_FLOW_ACTION_DESTROY,
           kCoreAttributes<1>,
           destroy_flow_action},
    Method{{"mlx5dv_create_steering_anchor"},
           MLX5_IB_OBJECT_STEERING_ANCHOR,
           MLX5_IB_METHOD_STEERING_ANCHOR_CREATE,
           kVendorAttributes<4>,
           create_anchor},
    Method{{"mlx5dv_destroy_steering_anchor"},
           MLX5_IB_OBJECT_STEERING_ANCHOR,
           MLX5_IB_METHOD_STEERING_ANCHOR_DESTROY,
           kVendorAttributes<1>,
           destroy_anchor},
};

}  // namespace

Result<Resource> devx_resource(Context& context, uint64_t handle) {
  HCASIM_TRY(object, context.objects().get<DevxObject>(handle));
  return object->resource;
}

std::span<const Method> methods() { return kMethods; }

}  // namespace hcasim::abi::devx
