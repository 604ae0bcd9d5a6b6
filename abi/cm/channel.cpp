#include "abi/cm/channel.hpp"

#include <fcntl.h>
#include <sys/socket.h>

#include <array>

#include "abi/cm/manager.hpp"
#include "abi/cm/open.hpp"
#include "abi/runtime/simulator.hpp"

namespace hcasim::abi::cm {
namespace {

/// The real descriptor never polls as writable. Nor does a socket whose buffer is mostly full. And
/// a write that no hook sees is to fail, which on this type of socket raises no signal.
void close_for_writing(int socket) {
  const int least = 1;
  setsockopt(socket, SOL_SOCKET, SO_SNDBUF, &least, sizeof least);
  const std::array<char, 2048> filler{};
  send(socket, filler.data(), filler.size(), MSG_DONTWAIT | MSG_NOSIGNAL);
  shutdown(socket, SHUT_WR);
}

}  // namespace

Result<int> open_channel(int flags) {
  const OwnWork own_work;
  HCASIM_TRY(simulator, Simulator::get());
  std::array<int, 2> ends{};
  const int type = SOCK_SEQPACKET | SOCK_CLOEXEC | (flags & O_NONBLOCK ? SOCK_NONBLOCK : 0);
  if (socketpair(AF_UNIX, type, 0, ends.data()) != 0) return Error{errno};
  Descriptor reader(ends[0]);
  Descriptor writer(ends[1]);
  close_for_writing(reader.get());
  Descriptor descriptor(fcntl(reader.get(), flags & O_CLOEXEC ? F_DUPFD_CLOEXEC : F_DUPFD, 0));
  if (!descriptor) return Error{errno};
  HCASIM_CHECK(track_descriptor(
      descriptor.get(),
      std::make_shared<Channel>(simulator->active(), std::move(reader), std::move(writer))));
  return descriptor.release();
}

Channel::Channel(std::shared_ptr<Runtime> runtime, Descriptor reader, Descriptor writer)
    : runtime_(std::move(runtime)), reader_(std::move(reader)), writer_(std::move(writer)) {
  const Runtime::Session session(*runtime_);
  manager_ = &Manager::of(*runtime_);
}

// NOLINTNEXTLINE(bugprone-exception-escape): a payload of one extent is never too long.
Channel::~Channel() {
  const Runtime::Session session(*runtime_);
  while (!handles_.empty()) manager_->destroy(*handles_.begin());
  try {
    manager_->deliver_own_messages();
  } catch (const std::bad_alloc&) {
    // The next command does.
  }
}

std::optional<dev_t> Channel::device_number() const { return node_number(); }

Status Channel::write(const void* command, size_t size) {
  const EventThread::Call call(event_thread_);
  Status status;
  EventThread::retry_patiently([&](bool is_patient) {
    Attempt attempt{.may_defer = is_patient};
    const Runtime::Session session(*runtime_);
    status = run_command(*this, command, size, attempt);
    manager_->deliver_own_messages();
    return !attempt.is_deferred;
  });
  return status;
}

int Channel::wait() {
  char byte = 0;
  const ssize_t size = recv(reader_.get(), &byte, 1, MSG_PEEK);
  if (size < 0) return errno;
  // The other end is gone only if the program closed descriptors that it did not open.
  return size == 0 ? EIO : 0;
}

void Channel::before_close() noexcept try {
  EventThread::retry_patiently([&](bool is_patient) {
    const Runtime::Session session(*runtime_);
    return !is_patient || !event_thread_.is_on_its_way();
  });
} catch (const std::bad_alloc&) {
  // The thread takes its chance.
}

Channel::Position Channel::push(Id& id, const Event& event) {
  const auto position = events_.insert(events_.end(), {&id, event});
  announce();
  return position;
}

void Channel::erase(Position position) {
  events_.erase(position);
  if (events_.empty()) take_byte();
}

void Channel::take_over(Channel& other, Position position) {
  events_.splice(events_.end(), other.events_, position);
  if (other.events_.empty()) other.take_byte();
  announce();
}

// Every event sends a byte, for those who poll for edges.
void Channel::announce() {
  const bool sent = send(writer_.get(), "!", 1, MSG_DONTWAIT | MSG_NOSIGNAL) == 1;
  if (sent && events_.size() > 1) take_byte();
}

void Channel::take_byte() {
  char byte = 0;
  recv(reader_.get(), &byte, 1, MSG_DONTWAIT);
}

}  // namespace hcasim::abi::cm
