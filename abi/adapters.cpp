#include "abi/adapters.hpp"

namespace hcasim::abi {

Result<std::vector<sim::AdapterIdentity>> attach_adapters(const Config& config,
                                                          sim::SharedFabric& fabric) {
  std::vector<sim::AdapterIdentity> adapters;
  const std::vector<std::string> names = config.device_names();
  for (const sim::Profile* profile : config.devices) {
    const bool mlx4 = profile->family == sim::Family::Mlx4;
    const std::string& name = names[adapters.size()];
    HCASIM_TRY(address, fabric.address_of(config.host, name));
    adapters.push_back({.profile = profile,
                        .name = name,
                        .lid = address.lid,
                        .node_guid = address.guid,
                        // Assumed: an mlx4 node has several ports, and an mlx5 port is a node.
                        .port_guid = address.guid + (mlx4 ? sim::kPortNumber : 0)});
  }
  return adapters;
}

}  // namespace hcasim::abi
