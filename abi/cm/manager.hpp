#pragma once

#include <deque>
#include <map>
#include <memory>
#include <random>
#include <set>
#include <vector>

#include "abi/cm/connection.hpp"
#include "abi/cm/subnet.hpp"

namespace hcasim::abi::cm {

/// The connection manager of one runtime: its ids, and their messages to and from other processes.
/// Everything here needs a Session.
class Manager final : public sim::Channels::Part {
 public:
  /// A process, and its number for a connection.
  using RemoteEnd = std::pair<sim::MemberId, uint64_t>;

  static constexpr sim::Channel kChannel = sim::Channel::Cm;

  static Manager& of(Runtime& runtime);
  explicit Manager(sim::Engine& engine);
  ~Manager() override;

  sim::Engine& engine() const { return engine_; }
  sim::Fabric& fabric() const { return engine_.fabric; }
  uint64_t host() const { return engine_.adapters.front().identity.host; }
  bool is_manual() const { return is_manual_; }
  uint32_t random() { return random_(); }
  uint32_t& port_rover() { return port_rover_; }

  Id& create(Channel& channel, uint16_t space, uint8_t qp_type);
  /// An id that the program knows of.
  Result<Id*> find(Channel& channel, uint32_t handle) const;
  Id& at(uint32_t handle) const { return *ids_[handle]; }
  void destroy(uint32_t handle);

  /// The id of each membership of a multicast group, by the membership's handle.
  std::map<uint32_t, Id*>& memberships() { return memberships_; }
  /// By the names that PortHold gives them.
  std::map<uint64_t, Id*>& listeners() { return listeners_; }

  /// Returns the connection's number, which is never used again.
  uint64_t enrol(Connection& connection);
  void note_request(const RemoteEnd& from, Connection& connection);
  void withdraw(uint64_t number, const RemoteEnd& peer);

  // A QP has one connection at a time. A second one is taken as a sign that the first is stale.
  void note_remote_qp(const Connection::RemoteQp& qp, Connection& connection);
  void forget_remote_qp(const Connection::RemoteQp& qp) { remote_qps_.erase(qp); }
  /// Whether there was one.
  bool ends_stale_connection(const Connection::RemoteQp& qp);

  void send(sim::MemberId to, const Message& message);
  /// Those to this process arrive when the command that sent them ends, also in manual mode.
  void deliver_own_messages();

 private:
  void on_message(sim::MemberId from, Bytes bytes) override;
  void release_held_messages();
  void send_to_self(sim::MemberId from, const Message& message);
  void receive(sim::MemberId from, const Message& message);
  void receive_request(sim::MemberId from, const Message& request);
  void watch(sim::MemberId member);
  bool can_answer(sim::MemberId member);
  void check_liveness();

  sim::Engine& engine_;
  bool is_manual_ = false;
  std::minstd_rand random_;
  uint32_t port_rover_;

  std::vector<std::unique_ptr<Id>> ids_;
  std::vector<uint32_t> free_handles_;
  std::map<uint32_t, Id*> memberships_;
  std::map<uint64_t, Id*> listeners_;

  uint64_t last_number_;
  std::map<uint64_t, Connection*> connections_;
  std::map<RemoteEnd, Connection*> requests_;
  std::map<Connection::RemoteQp, Connection*> remote_qps_;

  std::deque<std::pair<sim::MemberId, Message>> own_messages_;
  Timer delivery_;
  /// A DREQ from another process, and all that has come since.
  std::vector<std::pair<sim::MemberId, Message>> held_messages_;
  Timer release_;
  std::set<sim::MemberId> watched_;
  sim::MemberId last_checked_ = sim::MemberId::None;
  Timer liveness_check_;
};

}  // namespace hcasim::abi::cm
