#pragma once

#include <map>
#include <tuple>
#include <vector>

#include "sim/base/result.hpp"
#include "sim/memory/payload.hpp"
#include "sim/transport/packet.hpp"

namespace hcasim::sim {

class Engine;
class Qp;

constexpr bool is_multicast_lid(uint16_t lid) { return lid >= 0xc000 && lid != 0xffff; }

/// Multicast groups. There is no subnet manager to join them at: attaching a QP is enough.
class Multicast {
 public:
  struct Group {
    Gid gid;
    /// 0 on Ethernet.
    uint16_t lid;

    friend bool operator<(const Group& a, const Group& b) {
      return std::tie(a.gid, a.lid) < std::tie(b.gid, b.lid);
    }
  };

  explicit Multicast(Engine& engine) : engine_(engine) {}

  Status attach(Qp& qp, const Group& group);
  void detach(Qp& qp, const Group& group);

  /// To the members in every process.
  void send(Packet& packet, Payload& payload);
  /// To the members in this process.
  void deliver(Packet& packet, Payload& payload);

 private:
  Engine& engine_;
  std::map<Group, std::vector<Qp*>> members_;
};

}  // namespace hcasim::sim
