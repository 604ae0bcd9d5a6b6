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
  HCASIM_CHECK(context.vendor().describe_address(call, mac));
  return publish(call, object,
                 ib_uverbs_create_ah_resp{.ah_handle = context.objects().next_handle()});
}

Status destroy_ah(const Call& call) {
  HCASIM_TRY(request, call.request<ib_uverbs_destroy_ah>());
  return call.context().objects().destroy<AhObject>(request.ah_handle);
}

}  // namespace hcasim::abi
