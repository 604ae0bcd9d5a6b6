#include "abi/cm/manager.hpp"

#include "abi/cm/id.hpp"
#include "abi/cm/traffic.hpp"
#include "abi/runtime/runtime.hpp"

namespace hcasim::abi::cm {
namespace {

using namespace std::chrono_literals;
using Kind = Message::Kind;

constexpr Nanos kLivenessCheckPeriod = 20ms;
/// Each is a system call.
constexpr size_t kChecksPerPeriod = 4;
/// More than the rings of all other processes hold.
constexpr size_t kAllRecords = size_t{1} << 20;

/// A peer on the real network must not take us for the process that had our address before.
uint32_t salt_of(const sim::Engine& engine) {
  return engine.network.wire != nullptr ? engine.network.wire->uplink().salt : 0;
}

/// Linux takes the client's MTU without a word, and the first long message then fails.
void explain_larger_mtu(const sim::Adapter& adapter, const Message& request) {
  static std::atomic<bool> explained{false};
  const uint8_t own = adapter.port.active_mtu();
  if (request.kind != Kind::Request || request.path.mtu <= own || request.path.mtu > IBV_MTU_4096 ||
      explained.exchange(true)) {
    return;
  }
  print_error(
      text("{} asks for a connection with an MTU of {}, but {} has {}, so longer packets "
           "will be lost; give both hosts the same MTU",
           sim::ip_text(request.path.source), 1 << (request.path.mtu + sim::kMtuLog2Bias),
           adapter.identity.name, 1 << (own + sim::kMtuLog2Bias)));
}

}  // namespace

Manager& Manager::of(Runtime& runtime) {
  Manager& manager = runtime.engine().network.channels.part<Manager>(runtime.engine());
  manager.is_manual_ = runtime.mode() == Runtime::Mode::Manual;
  return manager;
}

Manager::Manager(sim::Engine& engine)
    : engine_(engine),
      random_(static_cast<uint32_t>(fabric().self()) + salt_of(engine)),
      port_rover_(random_()),
      last_number_(salt_of(engine)),
      delivery_(engine),
      release_(engine),
      liveness_check_(engine) {}

Manager::~Manager() = default;

Id& Manager::create(Channel& channel, uint16_t space, uint8_t qp_type) {
  if (free_handles_.empty()) {
    ids_.emplace_back();
    // So that `destroy` needs no memory.
    free_handles_.reserve(ids_.capacity());
    free_handles_.push_back(ids_.size() - 1);
  }
  const uint32_t handle = free_handles_.back();
  ids_[handle] = std::make_unique<Id>(channel, handle, space, qp_type);
  free_handles_.pop_back();
  return *ids_[handle];
}

Result<Id*> Manager::find(Channel& channel, uint32_t handle) const {
  if (handle >= ids_.size() || !ids_[handle])
    return refusal(ENOENT, "there is no id {:#x}", handle);
  if (!channel.handles().contains(handle))
    return refusal(EINVAL, "id {:#x} is of another channel", handle);
  return ids_[handle].get();
}

void Manager::destroy(uint32_t handle) {
  ids_[handle].reset();
  free_handles_.push_back(handle);
}

uint64_t Manager::enrol(Connection& connection) {
  connections_[++last_number_] = &connection;
  return last_number_;
}

void Manager::note_request(const RemoteEnd& from, Connection& connection) {
  requests_[from] = &connection;
  watch(from.first);
}

void Manager::withdraw(uint64_t number, const RemoteEnd& peer) {
  const auto request = requests_.find(peer);
  if (request != requests_.end() && request->second == connections_.at(number)) {
    requests_.erase(request);
  }
  connections_.erase(number);
}

void Manager::note_remote_qp(const Connection::RemoteQp& qp, Connection& connection) {
  remote_qps_[qp] = &connection;
}

bool Manager::ends_stale_connection(const Connection::RemoteQp& qp) {
  const auto found = remote_qps_.find(qp);
  if (found == remote_qps_.end()) return false;
  if (found->second->is_established()) found->second->disconnect();
  return true;
}

void Manager::send(sim::MemberId to, const Message& message) {
  if (to == sim::MemberId::None) return;
  note_sent(engine_, to, message);
  if (to == fabric().self()) return send_to_self(to, message);
  const bool sent = engine_.network.channels.send(to, kChannel, bytes_in(message));
  // A live member has no link from us while shared memory is full.
  if (!sent && message.is_will == 0 && fabric().is_alive(to)) {
    send_to_self(to, message.answer(Kind::Lost, static_cast<uint8_t>(message.kind)));
  }
  if (message.is_request()) watch(to);
}

void Manager::send_to_self(sim::MemberId from, const Message& message) {
  own_messages_.emplace_back(from, message);
  // For those that no command sent.
  delivery_.start({}, [this] { deliver_own_messages(); });
}

void Manager::deliver_own_messages() {
  while (!own_messages_.empty()) {
    const auto [from, message] = own_messages_.front();
    own_messages_.pop_front();
    receive(from, message);
  }
  delivery_.cancel();
}

// A real peer waits for firmware between its last packet and its DREQ, and programs count on
// polling their last CQEs meanwhile. If this process was kept from its core, both come out of the
// link at once.
void Manager::on_message(sim::MemberId from, Bytes bytes) {
  const std::optional<Message> message = Message::parse(bytes);
  if (!message) return;
  if (held_messages_.empty()) {
    if (message->kind != Kind::DisconnectRequest || is_manual_) return receive(from, *message);
    release_.start(ControlLatency::kWait, [this] { release_held_messages(); });
  }
  held_messages_.emplace_back(from, *message);
}

void Manager::release_held_messages() {
  release_.cancel();
  for (const auto& [from, message] : std::exchange(held_messages_, {})) receive(from, message);
}

void Manager::receive(sim::MemberId from, const Message& message) {
  const sim::Adapter* const adapter = engine_.adapter_at(message.to_adapter);
  if (adapter != nullptr && !adapter->port.is_up && message.kind != Kind::Lost) {
    return send(from, message.answer(Kind::Lost, static_cast<uint8_t>(message.kind)));
  }
  note_received(engine_, from, message);
  if (message.is_request()) return receive_request(from, message);

  if (const auto found = connections_.find(message.receiver); found != connections_.end()) {
    found->second->receive(from, message);
  } else if (message.kind == Kind::DisconnectRequest) {
    send(from, message.answer(Kind::DisconnectReply));
  } else if (message.kind == Kind::Reject && message.receiver == 0) {
    // The sender gave up before it had heard from us.
    const auto request = requests_.find({from, message.sender});
    if (request != requests_.end()) request->second->receive(from, message);
  }
}

void Manager::receive_request(sim::MemberId from, const Message& request) {
  if (const auto known = requests_.find({from, request.sender}); known != requests_.end()) {
    return known->second->receive(from, request);
  }
  Id* listener = nullptr;
  sim::Adapter* const adapter = engine_.adapter_at(request.to_adapter);
  for (const uint64_t name : listener_names(request)) {
    const auto found = listeners_.find(name);
    if (adapter == nullptr || listener != nullptr || found == listeners_.end()) continue;
    listener = found->second;
  }
  if (listener == nullptr) return send(from, refusal_for_lack_of_listener(fabric(), request));
  if (request.kind == Kind::Request &&
      ends_stale_connection({sim::port_id(request.from_adapter, request.path.source),
                             request.qp_number & kNumberMask})) {
    return send(from, request.refusal(kRejectStale));
  }
  if (const uint8_t reason = listener->reason_to_refuse(*adapter, request)) {
    return send(from, request.refusal(reason));
  }
  if (!listener->has_room_for_request()) {
    return send(from, request.answer(Kind::Lost, static_cast<uint8_t>(request.kind)));
  }
  explain_larger_mtu(*adapter, request);
  listener->take_request(from, *adapter, request);
}

void Manager::watch(sim::MemberId member) {
  if (member == fabric().self()) return;
  watched_.insert(member);
  if (!liveness_check_.is_running())
    liveness_check_.start(kLivenessCheckPeriod, [this] { check_liveness(); });
}

bool Manager::can_answer(sim::MemberId member) {
  if (!fabric().is_alive(member)) {
    // If it was the gateway, this says so. The program only sees its peers disconnect.
    if (engine_.network.wire != nullptr) engine_.network.wire->living_gateway();
    return false;
  }
  // A message that an obstacle of ours has stopped is sent again.
  const std::optional<sim::Obstacle> obstacle = fabric().connect(member);
  if (!obstacle || obstacle->is_ours) return true;
  print_error(text("rdma_cm gives up on a peer: {}",
                   explain(sim::DropReason::PeerCannotLink, obstacle->code)));
  return false;
}

// No kernel outlives a process here to speak for it, so its peers find out for themselves.
void Manager::check_liveness() {
  if (connections_.empty()) return watched_.clear();
  liveness_check_.start(kLivenessCheckPeriod, [this] { check_liveness(); });
  for (size_t left = std::min(watched_.size(), kChecksPerPeriod); left > 0; --left) {
    const auto next = watched_.upper_bound(last_checked_);
    const sim::MemberId member = last_checked_ = next != watched_.end() ? *next : *watched_.begin();
    if (can_answer(member) || engine_.network.impairment.is_full()) continue;
    // What it did say comes first.
    for (size_t read = 0, more = 1; more != 0 && read < kAllRecords; read += more) {
      more = engine_.network.receive(kAllRecords);
    }
    release_held_messages();
    for (const auto& [number, connection] : connections_) connection->lose(member);
    watched_.erase(member);
  }
}

}  // namespace hcasim::abi::cm
