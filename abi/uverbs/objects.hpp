#pragma once

#include <memory>
#include <set>
#include <vector>

#include "abi/uverbs/context.hpp"

// The kernel's side of the objects that queues are made of. In each, what the device object needs
// is declared before it, and so outlives it.

namespace hcasim::abi {

/// mlx4_ib sets this bit in the number of an XRC target, and CQEs repeat it.
inline constexpr uint32_t kMlx4XrcTargetBit = 1U << 23;

struct PdObject : Object {
  Quota quota;
  sim::ProtectionDomain domain;

  uint32_t number() const { return domain.number.get(); }
};

Result<std::shared_ptr<PdObject>> make_pd(Context& context);

struct KeyObject : Object {
  Status activate(Context& context) {
    HCASIM_CHECK(quota.take(context.usage().keys, context.profile().max_mr));
    return context.engine().keys.add(key);
  }

  Quota quota;
  /// The protection domain comes first.
  std::vector<std::shared_ptr<void>> dependencies;
  sim::MemoryKey key;
};

struct MrObject : KeyObject {};

/// Of a region's IBV_ACCESS_* bits.
Status check_access(const Context& context, uint32_t access);

/// One process's hold on an XRC domain, whose name is the same in all.
struct XrcdObject : Object {
  explicit XrcdObject(sim::Fabric& its_fabric) : fabric(its_fabric) {}
  ~XrcdObject() override {
    if (name != 0) fabric.release(name);
  }

  sim::Fabric& fabric;
  uint64_t name = 0;
  /// Keeps the inode, whose number is part of the name, from being reused.
  Descriptor file;
};

struct CqObject final : Object, sim::EventSink {
  CqObject(EventStream async, EventStream completion)
      : async_events(std::move(async)), completion_events(std::move(completion)) {}

  void on_async_event(ibv_event_type event) override { async_events.push(event); }
  void on_completion_event() override { completion_events.push(); }

  Quota quota;
  EventStream async_events;
  EventStream completion_events;
  std::vector<std::shared_ptr<void>> dependencies;
  std::optional<sim::Cq> cq;
};

struct SrqObject final : Object, sim::EventSink {
  explicit SrqObject(EventStream events) : async_events(std::move(events)) {}

  void on_async_event(ibv_event_type event) override { async_events.push(event); }

  Quota quota;
  EventStream async_events;
  std::vector<std::shared_ptr<void>> dependencies;
  uint32_t max_sge = 0;
  std::optional<sim::Srq> srq;
};

/// A QP, of which an XRC target can have several handles.
struct QpBody final : sim::EventSink, std::enable_shared_from_this<QpBody> {
  void on_async_event(ibv_event_type event) override {
    for (EventStream* const listener : listeners) listener->push(event);
  }

  Quota quota;
  std::vector<EventStream*> listeners;
  std::vector<std::shared_ptr<void>> dependencies;
  /// The DEVX counter set that it counts in.
  std::shared_ptr<void> counters;
  ib_uverbs_ex_create_qp created_as{};
  /// The state that software last set or saw, by which Linux judges a transition.
  ibv_qp_state known_state = IBV_QPS_RESET;
  std::optional<sim::Qp> qp;
};

struct QpObject : Object {
  QpObject(std::shared_ptr<QpBody> its_body, EventStream events);
  ~QpObject() override;

  std::shared_ptr<XrcdObject> xrcd;
  std::shared_ptr<QpBody> body;
  EventStream async_events;
  std::set<sim::Multicast::Group> groups;
};

/// The object whose handle is in attribute `id` of a native method.
template <class T>
Result<std::shared_ptr<T>> object_of(const Call& call, uint16_t id) {
  HCASIM_TRY(handle, call.value(id));
  return call.context().objects().get<T>(handle);
}

/// Writes the response, and only then hands the object to the program.
template <class Response>
Status publish(const Call& call, std::shared_ptr<Object> object, const Response& response) {
  HCASIM_CHECK(call.respond(response));
  call.context().objects().add(std::move(object));
  return {};
}

/// The same for a native method, whose attribute `id` takes the handle.
inline Status adopt(const Call& call, uint16_t id, std::shared_ptr<Object> object) {
  HCASIM_CHECK(call.set_value(id, call.context().objects().next_handle()));
  call.context().objects().add(std::move(object));
  return {};
}

}  // namespace hcasim::abi
