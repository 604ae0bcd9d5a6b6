#pragma once

#include <filesystem>
#include <memory>
#include <string_view>

#include "sim/fabric/fabric.hpp"
#include "sim/host/visit_board.hpp"

namespace hcasim::sim {

/// EINVAL, with the cause, unless `name` can name a fabric or a host. `what` says which.
Status check_name(std::string_view what, std::string_view name);

/// The fabric between the processes of one user on one machine, in shared memory.
class SharedFabric : public Fabric {
 public:
  struct Address {
    uint16_t lid;
    /// A multiple of 16, so that the GUIDs of ports can follow it.
    uint64_t guid;
  };

  /// Joins the fabric `name` under `root`, creating it if need be, and removes what dead processes
  /// left of this user's fabrics.
  static Result<std::unique_ptr<SharedFabric>> join(std::string_view name,
                                                    const std::filesystem::path& root = "/dev/shm");

  /// The same for every process that asks about the same adapter of the same host, and otherwise
  /// different. The LID is never kSubnetManagerLid.
  virtual Result<Address> address_of(std::string_view host, std::string_view adapter) = 0;
  virtual void announce_subnet(uint16_t lid, const Subnet& subnet) = 0;
  /// Gives `port` an IP address. EADDRINUSE while a live process has it for another port of the
  /// same link layer.
  virtual Status assign(const Port& port, const Gid& address) = 0;
  /// Like `lid_with`, and unlike `is_held`, this may be called without the device's lock.
  virtual bool is_held_by_another(uint64_t name) = 0;

  /// It stays mapped after `leave`.
  virtual VisitBoard& visit_board() = 0;

  /// A directory that is removed, with all in it, together with the fabric.
  virtual const std::filesystem::path& directory() const = 0;

  /// Leaves, and removes the fabric if nobody else is in it. The object stays usable, with every
  /// other member gone. The destructor leaves too.
  virtual void leave() = 0;
  /// For a forked child: lets go of what it inherited without touching the parent's membership.
  /// Async-signal-safe. The object must be neither used nor destroyed afterwards.
  virtual void abandon() noexcept = 0;
};

}  // namespace hcasim::sim
