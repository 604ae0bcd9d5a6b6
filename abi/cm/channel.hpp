#pragma once

#include <netinet/in.h>

#include <cstring>
#include <list>
#include <memory>
#include <optional>
#include <set>

#include <rdma/rdma_user_cm.h>

#include "abi/cm/event_thread.hpp"
#include "abi/libc/descriptors.hpp"
#include "sim/base/descriptor.hpp"

namespace hcasim::abi {
class Runtime;
}

namespace hcasim::abi::cm {

class Id;
class Manager;

/// librdmacm's rdma_cm_event_type, whose header cannot be included beside the kernel's.
enum class EventType : uint32_t {
  AddressResolved,
  AddressError,
  RouteResolved,
  RouteError,
  ConnectRequest,
  ConnectResponse,
  Unreachable = 7,
  Rejected,
  Established,
  Disconnected,
  MulticastJoin = 12,
  MulticastError,
  TimewaitExit = 15,
};

using Event = rdma_ucm_event_resp;

inline Event make_event(EventType type, int status = 0) {
  Event event;
  std::memset(&event, 0, sizeof event);
  event.event = static_cast<uint32_t>(type);
  event.status = static_cast<uint32_t>(status);
  return event;
}

inline bool is_of_type(const Event& event, EventType type) {
  return event.event == static_cast<uint32_t>(type);
}

/// An open /dev/infiniband/rdma_cm: some ids, and their events.
///
/// The program gets one end of a socket pair, which holds a byte for as long as there is an event.
/// So poll, epoll and O_NONBLOCK need no hook, and a peek at the byte blocks, restarts and is
/// cancelled exactly as the kernel's wait is.
class Channel final : public OpenFile {
 public:
  struct Pending {
    Id* id;
    Event event;
  };
  using Position = std::list<Pending>::iterator;

  Channel(std::shared_ptr<Runtime> runtime, Descriptor reader, Descriptor writer);
  ~Channel() override;

  std::optional<dev_t> device_number() const override;
  bool takes_writes() const override { return true; }
  Status write(const void* command, size_t size) override;
  int wait() override;
  void before_close() noexcept override;

  // These need a Session.
  Manager& manager() const { return *manager_; }
  /// Those of its ids. The id of a request that has not been read belongs to its listener.
  std::set<uint32_t>& handles() { return handles_; }

  Position push(Id& id, const Event& event);
  /// Null if there is none.
  const Pending* first() const { return events_.empty() ? nullptr : &events_.front(); }
  void erase(Position position);
  /// Moves an event of `other` to the end of ours. Its position stays valid.
  void take_over(Channel& other, Position position);
  EventThread& event_thread() { return event_thread_; }

 private:
  void announce();
  void take_byte();

  std::shared_ptr<Runtime> runtime_;
  Manager* manager_ = nullptr;
  Descriptor reader_;
  Descriptor writer_;
  std::set<uint32_t> handles_;
  std::list<Pending> events_;
  EventThread event_thread_;
};

/// One try at a command.
struct Attempt {
  /// Lets the command set `is_deferred` and do nothing, so that the event thread goes first.
  bool may_defer = false;
  bool is_deferred = false;
  /// Must outlast the Session, since a channel's destruction takes one.
  std::shared_ptr<Channel> other_channel;
};

/// Serves one `write`.
Status run_command(Channel& channel, const void* command, size_t size, Attempt& attempt);

}  // namespace hcasim::abi::cm
