#pragma once

#include <vector>

#include "abi/cm/message.hpp"
#include "sim/fabric/fabric.hpp"

// A host's port spaces. Its processes share them through names on the fabric, which end with the
// process that holds them.

namespace hcasim::abi::cm {

/// What an id is bound to.
struct Binding {
  uint64_t host = 0;
  uint16_t space = 0;
  Address address;
  bool reusable = false;
  /// Lets the other address families use the port.
  bool family_only = false;
};

/// One id's hold on a port.
class PortHold {
 public:
  explicit PortHold(sim::Fabric& fabric) : fabric_(fabric) {}
  PortHold(const PortHold&) = delete;
  PortHold& operator=(const PortHold&) = delete;
  ~PortHold();

  Status take(const Binding& binding);
  /// Takes the first free port from `rover` on, and moves that past it.
  Result<uint16_t> take_any(Binding binding, uint32_t& rover);
  /// For options that are set after the binding.
  Status amend(bool reusable, bool family_only);
  /// Makes the hold exclusive, and lets requests find this process. `adapter` is 0 for all.
  /// Returns the name under which they do.
  Result<uint64_t> listen(uint16_t adapter);

 private:
  Status check(const Binding& binding) const;
  Status hold(const Binding& binding);
  void release();

  sim::Fabric& fabric_;
  Binding binding_;
  std::vector<uint64_t> names_;
  std::optional<uint64_t> listener_name_;
};

/// The names of the listeners that would take `request`, best first.
std::vector<uint64_t> listener_names(const Message& request);
/// Whether someone listens on its port and adapter, if only for another address.
bool has_service(sim::Fabric& fabric, const Message& request);

}  // namespace hcasim::abi::cm
