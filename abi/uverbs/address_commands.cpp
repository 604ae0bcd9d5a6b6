#include <rdma/mlx5-abi.h>

#include "abi/uverbs/commands.hpp"
#include "abi/uverbs/objects.hpp"
#include "sim/transport/neighbours.hpp"

// Address handles. Only libmlx5 brings them to the kernel, and only on Ethernet, for the MAC.

namespace hcasim::abi {
namespace {

struct AhObject : Object {
  std::shared_ptr<PdObject> pd;
};

}  // namespace

Result<sim::Mac> resolve_handle(const Context& context, uint8_t port, sim::AddressVector path) {
  const Status resolved = port == sim::kPortNumber
                              ? sim::resolve_path(context.adapter(), path)
                              : Error{EINVAL, text("there is no port {}", port)};
  if (resolved) return path.mac;
  context.engine().reporter.report(
      {.adapter = context.adapter().identity.name},
      sim::broke(sim::Rule::AhCreate, "ibv_create_ah is refused: {}", resolved.error().why));
  return resolved.error();
}

Status create_ah(const Call& call) {
  HCASIM_TRY(request, call.request<ib_uverbs_create_ah>());
  Context& context = call.context();
  const auto object = std::make_shared<AhObject>();
  HCASIM_TRY(pd, context.objects().get<PdObject>(request.pd_handle));
  object->pd = pd;
  HCASIM_TRY(mac, resolve_handle(context, request.attr.port_num,
                                 {.global = request.attr.is_global != 0,
                                  .gid_index = request.attr.grh.sgid_index,
                                  .dgid = std::to_array(request.attr.grh.dgid)}));

  if (context.profile().family == sim::Family::Mlx5 && context.adapter().identity.is_ethernet()) {
    constexpr size_t kLength = offsetof(mlx5_ib_create_ah_resp, reserved);
    if (call.size_of(UVERBS_ATTR_UHW_OUT) < kLength) return Error{EINVAL};
    mlx5_ib_create_ah_resp response{.response_length = kLength};
    std::memcpy(response.dmac, mac.data(), mac.size());
    HCASIM_CHECK(call.respond_as_vendor(response));
  }
  return publish(call, object,
                 ib_uverbs_create_ah_resp{.ah_handle = context.objects().next_handle()});
}

Status destroy_ah(const Call& call) {
  HCASIM_TRY(request, call.request<ib_uverbs_destroy_ah>());
  return call.context().objects().destroy<AhObject>(request.ah_handle);
}

}  // namespace hcasim::abi
