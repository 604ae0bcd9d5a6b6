// Hooks for ioctl, for netlink, and for the calls that can be about a port's network interface.

#include "abi/libc/socket_hooks.hpp"

#include <ifaddrs.h>
#include <linux/netlink.h>
#include <net/if.h>
#include <sys/ioctl.h>
#include <sys/socket.h>
#include <sys/uio.h>
#include <unistd.h>

#include <cstdarg>
#include <utility>

#include <rdma/rdma_user_ioctl_cmds.h>

#include "abi/netdev/aliases.hpp"
#include "abi/netdev/interface_lists.hpp"
#include "abi/netdev/ioctls.hpp"
#include "abi/netdev/ip_traffic.hpp"
#include "abi/netdev/link_notices.hpp"
#include "abi/netdev/lookup.hpp"
#include "abi/netdev/route_sockets.hpp"
#include "abi/netlink/rdma_sockets.hpp"
#include "abi/process/descriptors.hpp"
#include "abi/process/next.hpp"
#include "abi/process/process.hpp"
#include "abi/uverbs/passed_descriptors.hpp"
#include "sim/host/system_call.hpp"

using namespace hcasim::abi;

namespace {

/// Nothing if the kernel would refuse the pointer.
template <class T>
std::optional<T> fetch(const T* given) {
  T value{};
  return netdev::copy_in(value, given) ? std::optional(value) : std::nullopt;
}

/// For any other descriptor, this is one load for each kind of socket.
bool may_need_us(int descriptor) {
  return netdev::may_be_route_socket(descriptor) || netlink::is_rdma_socket(descriptor);
}

std::optional<ssize_t> send_message(int descriptor, const msghdr* message, int flags) {
  if (netlink::is_rdma_socket(descriptor)) return netlink::send_requests(descriptor, message);
  if (const auto result = netdev::serve_send(descriptor, message)) return result;
  return netdev::send_to_port(descriptor, message, flags);
}

std::optional<ssize_t> send_bytes(int descriptor, const void* bytes, size_t size,
                                  const sockaddr* to = nullptr, socklen_t to_size = 0,
                                  int flags = 0) {
  if (to == nullptr && !may_need_us(descriptor)) return std::nullopt;
  iovec piece{const_cast<void*>(bytes), size};
  const msghdr message{const_cast<sockaddr*>(to), to_size, &piece, 1};
  return send_message(descriptor, &message, flags);
}

void show_netlink_port(uint32_t port, void* address, socklen_t room, socklen_t& size) {
  const sockaddr_nl shown{.nl_family = AF_NETLINK, .nl_pid = port};
  std::memcpy(address, &shown, std::min<size_t>(room, sizeof shown));
  size = sizeof shown;
}

/// Makes a `call` in which the kernel writes an IP address, and puts that in the program's terms.
template <class Call>
auto with_ip_address(sockaddr* address, socklen_t* size, Call call) {
  if (address == nullptr || !netdev::may_use_aliases()) return call();
  const std::optional<socklen_t> room = fetch(size);
  const auto result = call();
  if (result >= 0 && room) netdev::resolve_alias(address, std::min(*room, *size));
  return result;
}

/// The same for an RDMA netlink socket, whose address is to have that port.
template <class Call>
auto with_netlink_address(uint32_t port, void* address, socklen_t* size, Call call) {
  const std::optional<socklen_t> room = address != nullptr ? fetch(size) : std::nullopt;
  const auto result = call();
  if (result >= 0 && room) show_netlink_port(port, address, *room, *size);
  return result;
}

/// `given` is a copy of `*message`. The kernel gets no room for the name of the local socket, which
/// qemu-user would write whole, past the end of a sockaddr_nl.
ssize_t receive_rdma_reply(int descriptor, msghdr* message, msghdr given, int flags) {
  void* const from = std::exchange(given.msg_name, nullptr);
  const size_t room = std::min<size_t>(given.msg_namelen, sizeof(sockaddr_nl));
  const ssize_t result = HCASIM_NEXT(recvmsg)(descriptor, &given, flags);
  netlink::refill_rdma_socket(descriptor);
  if (result < 0) return result;

  given.msg_name = from;
  if (from != nullptr) {
    if (!hcasim::sim::is_accessible(from, room, true)) return hcasim::sim::with_errno(-EFAULT);
    show_netlink_port(0, from, room, given.msg_namelen);
  }
  return netdev::copy_out(message, given) ? result : hcasim::sim::with_errno(-EFAULT);
}

std::optional<ssize_t> receive_message(int descriptor, msghdr* message, int flags) {
  const bool is_rdma = netlink::is_rdma_socket(descriptor);
  if (!is_rdma) {
    if (const auto result = netdev::serve_receive(descriptor, message, flags)) return result;
    if (!netdev::may_use_aliases()) return std::nullopt;
  }
  const std::optional<msghdr> given = fetch(message);
  if (!given || (!is_rdma && given->msg_name == nullptr)) return std::nullopt;
  if (is_rdma) return receive_rdma_reply(descriptor, message, *given, flags);
  return with_ip_address(static_cast<sockaddr*>(given->msg_name), &message->msg_namelen,
                         [&] { return HCASIM_NEXT(recvmsg)(descriptor, message, flags); });
}

std::optional<ssize_t> receive_bytes(int descriptor, void* room, size_t size, int flags,
                                     sockaddr* from = nullptr, socklen_t* from_size = nullptr) {
  if (!may_need_us(descriptor)) return std::nullopt;
  iovec piece{room, size};
  msghdr message{.msg_name = from, .msg_iov = &piece, .msg_iovlen = 1};
  if (from != nullptr) {
    const ReentrancyGuard reentrancy_guard;
    if (from_size == nullptr || !hcasim::sim::is_accessible(from_size, sizeof *from_size, true)) {
      return std::nullopt;
    }
    message.msg_namelen = *from_size;
  }
  const std::optional<ssize_t> result = receive_message(descriptor, &message, flags);
  if (result.value_or(-1) >= 0 && from != nullptr) *from_size = message.msg_namelen;
  return result;
}

/// Apart, so that every other read is a tail call.
[[gnu::noinline]] ssize_t read_netlink(int descriptor, void* room, size_t size) {
  if (const auto result = receive_bytes(descriptor, room, size, 0)) return *result;
  return HCASIM_NEXT(read)(descriptor, room, size);
}

[[gnu::noinline]] ssize_t read_device(int descriptor, void* room, size_t size) {
  if (const auto result = serve_read(descriptor, room, size)) return *result;
  return HCASIM_NEXT(read)(descriptor, room, size);
}

/// `call` is recvfrom, or libc's checked form of it.
template <class Call>
ssize_t receive_from(int descriptor, void* room, size_t size, int flags, sockaddr* from,
                     socklen_t* from_size, Call call) {
  if (const auto result = receive_bytes(descriptor, room, size, flags, from, from_size)) {
    return *result;
  }
  return with_ip_address(from, from_size, call);
}

int list_addresses(int descriptor, ifconf* list) {
  const std::optional<ifconf> given = fetch(list);
  const int result = HCASIM_NEXT(ioctl)(descriptor, SIOCGIFCONF, list);
  if (result == 0 && given) netdev::extend_ifconf(*list, given->ifc_len);
  return result;
}

}  // namespace

std::optional<ssize_t> hcasim::abi::write_to_netlink(int descriptor, const void* bytes,
                                                     size_t size) noexcept {
  return send_bytes(descriptor, bytes, size);
}

HCASIM_HOOK int ioctl(int descriptor, unsigned long request, ...) noexcept {
  // Like libc, this fetches one word whether or not the caller passed it.
  va_list list;
  va_start(list, request);
  void* const argument = va_arg(list, void*);
  va_end(list);
  // Linux reads only the low half, so callers get away with a sign-extended int.
  if (static_cast<unsigned>(request) == RDMA_VERBS_IOCTL) {
    if (const std::optional<int> result = serve_verbs_ioctl(descriptor, argument)) return *result;
    if (refuse_if_passed(descriptor)) return -1;
  }
  if (const auto result = serve_device_ioctl(descriptor, request, argument)) return *result;
  if (static_cast<unsigned>(request) == SIOCGIFCONF) {
    return list_addresses(descriptor, static_cast<ifconf*>(argument));
  }
  if (const auto result = netdev::serve_ioctl(descriptor, request, argument)) return *result;
  return HCASIM_NEXT(ioctl)(descriptor, request, argument);
}

HCASIM_HOOK int socket(int domain, int type, int protocol) noexcept {
  const bool is_netlink = domain == AF_NETLINK;
  const int descriptor = is_netlink && protocol == NETLINK_RDMA
                             ? netlink::open_rdma_socket(type)
                             : HCASIM_NEXT(socket)(domain, type, protocol);
  netdev::note_new_socket(descriptor,
                          is_netlink && (protocol == NETLINK_ROUTE || protocol == NETLINK_GENERIC));
  netdev::forget_own_source(descriptor);
  return descriptor;
}

HCASIM_HOOK int bind(int descriptor, const sockaddr* address, socklen_t size) noexcept {
  if (netlink::is_rdma_socket(descriptor)) {
    return netlink::bind_rdma_socket(descriptor, address, size);
  }
  if (const auto result = netdev::bind_to_port(descriptor, address, size)) return *result;
  const int result = HCASIM_NEXT(bind)(descriptor, address, size);
  if (netdev::may_be_route_socket(descriptor)) netdev::follow_subscription(descriptor);
  return result;
}

HCASIM_HOOK int connect(int descriptor, const sockaddr* address, socklen_t size) {
  if (netlink::is_rdma_socket(descriptor)) {
    return netlink::connect_rdma_socket(descriptor, address, size);
  }
  if (const auto result = netdev::connect_to_port(descriptor, address, size)) return *result;
  return HCASIM_NEXT(connect)(descriptor, address, size);
}

HCASIM_HOOK int setsockopt(int descriptor, int level, int option, const void* value,
                           socklen_t size) noexcept {
  if (level != SOL_NETLINK) return HCASIM_NEXT(setsockopt)(descriptor, level, option, value, size);
  // They choose among groups that are never told anything, and among forms of an error.
  if (netlink::is_rdma_socket(descriptor)) return 0;
  const int result = HCASIM_NEXT(setsockopt)(descriptor, level, option, value, size);
  if (option == NETLINK_ADD_MEMBERSHIP && netdev::may_be_route_socket(descriptor)) {
    netdev::follow_subscription(descriptor);
  }
  return result;
}

HCASIM_HOOK int getsockname(int descriptor, sockaddr* address, socklen_t* size) noexcept {
  const auto call = [&] { return HCASIM_NEXT(getsockname)(descriptor, address, size); };
  if (!netlink::is_rdma_socket(descriptor)) return with_ip_address(address, size, call);
  return with_netlink_address(netlink::port_of_rdma_socket(descriptor), address, size, call);
}

HCASIM_HOOK int getpeername(int descriptor, sockaddr* address, socklen_t* size) noexcept {
  const auto call = [&] { return HCASIM_NEXT(getpeername)(descriptor, address, size); };
  return netlink::is_rdma_socket(descriptor) ? with_netlink_address(0, address, size, call)
                                             : with_ip_address(address, size, call);
}

HCASIM_HOOK int accept(int descriptor, sockaddr* address, socklen_t* size) {
  return with_ip_address(address, size,
                         [&] { return HCASIM_NEXT(accept)(descriptor, address, size); });
}

HCASIM_HOOK int accept4(int descriptor, sockaddr* address, socklen_t* size, int flags) {
  return with_ip_address(address, size,
                         [&] { return HCASIM_NEXT(accept4)(descriptor, address, size, flags); });
}

HCASIM_HOOK ssize_t send(int descriptor, const void* bytes, size_t size, int flags) {
  if (const auto result = send_bytes(descriptor, bytes, size)) return *result;
  return HCASIM_NEXT(send)(descriptor, bytes, size, flags);
}

HCASIM_HOOK ssize_t sendto(int descriptor, const void* bytes, size_t size, int flags,
                           const sockaddr* to, socklen_t to_size) {
  if (const auto result = send_bytes(descriptor, bytes, size, to, to_size, flags)) return *result;
  return HCASIM_NEXT(sendto)(descriptor, bytes, size, flags, to, to_size);
}

HCASIM_HOOK ssize_t sendmsg(int descriptor, const msghdr* message, int flags) {
  if (const auto result = send_message(descriptor, message, flags)) return *result;
  return HCASIM_NEXT(sendmsg)(descriptor, message, flags);
}

HCASIM_HOOK int sendmmsg(int descriptor, mmsghdr* messages, unsigned count, int flags) {
  if (const auto result = netdev::send_batch_to_ports(descriptor, messages, count, flags)) {
    return *result;
  }
  return HCASIM_NEXT(sendmmsg)(descriptor, messages, count, flags);
}

HCASIM_HOOK ssize_t recv(int descriptor, void* room, size_t size, int flags) {
  if (const auto result = receive_bytes(descriptor, room, size, flags)) return *result;
  return HCASIM_NEXT(recv)(descriptor, room, size, flags);
}

HCASIM_HOOK ssize_t read(int descriptor, void* room, size_t size) {
  if (may_take_reads(descriptor)) return read_device(descriptor, room, size);
  if (may_need_us(descriptor)) return read_netlink(descriptor, room, size);
  return HCASIM_NEXT(read)(descriptor, room, size);
}

HCASIM_HOOK ssize_t __read_chk(int descriptor, void* room, size_t size, size_t there) {
  if (size <= there && may_take_reads(descriptor)) return read_device(descriptor, room, size);
  if (size <= there && may_need_us(descriptor)) return read_netlink(descriptor, room, size);
  return HCASIM_NEXT(__read_chk)(descriptor, room, size, there);
}

HCASIM_HOOK ssize_t recvfrom(int descriptor, void* room, size_t size, int flags, sockaddr* from,
                             socklen_t* from_size) {
  return receive_from(descriptor, room, size, flags, from, from_size, [&] {
    return HCASIM_NEXT(recvfrom)(descriptor, room, size, flags, from, from_size);
  });
}

HCASIM_HOOK ssize_t recvmsg(int descriptor, msghdr* message, int flags) {
  if (const auto result = receive_message(descriptor, message, flags)) return *result;
  return HCASIM_NEXT(recvmsg)(descriptor, message, flags);
}

HCASIM_HOOK ssize_t readv(int descriptor, const iovec* pieces, int count) {
  if (count > 0 && may_need_us(descriptor)) {
    msghdr message{.msg_iov = const_cast<iovec*>(pieces), .msg_iovlen = static_cast<size_t>(count)};
    if (const auto result = receive_message(descriptor, &message, 0)) return *result;
  }
  return HCASIM_NEXT(readv)(descriptor, pieces, count);
}

HCASIM_HOOK int recvmmsg(int descriptor, mmsghdr* messages, unsigned room, int flags,
                         timespec* limit) {
  if (!netdev::has_reply_for(descriptor) && !netlink::is_rdma_socket(descriptor)) {
    return HCASIM_NEXT(recvmmsg)(descriptor, messages, room, flags, limit);
  }
  const bool waits_once = (flags & MSG_WAITFORONE) != 0 || limit != nullptr;
  flags &= ~MSG_WAITFORONE;
  unsigned taken = 0;
  for (; taken < room; ++taken) {
    const ssize_t size = recvmsg(descriptor, &messages[taken].msg_hdr, flags);
    if (size < 0 && taken == 0) return -1;
    if (size < 0) break;
    messages[taken].msg_len = size;
    if (waits_once) flags |= MSG_DONTWAIT;
  }
  return static_cast<int>(taken);
}

// Fortified programs call these two. libc deals with a size that is more than there is.

HCASIM_HOOK ssize_t __recv_chk(int descriptor, void* room, size_t size, size_t there, int flags) {
  if (size <= there) {
    if (const auto result = receive_bytes(descriptor, room, size, flags)) return *result;
  }
  return HCASIM_NEXT(__recv_chk)(descriptor, room, size, there, flags);
}

HCASIM_HOOK ssize_t __recvfrom_chk(int descriptor, void* room, size_t size, size_t there, int flags,
                                   sockaddr* from, socklen_t* from_size) {
  const auto call = [&] {
    return HCASIM_NEXT(__recvfrom_chk)(descriptor, room, size, there, flags, from, from_size);
  };
  return size <= there ? receive_from(descriptor, room, size, flags, from, from_size, call)
                       : call();
}

// libc asks the kernel for these itself, past our hooks.

HCASIM_HOOK int getifaddrs(ifaddrs** list) noexcept {
  const int result = HCASIM_NEXT(getifaddrs)(list);
  if (result == 0) netdev::extend_ifaddrs(*list);
  return result;
}

HCASIM_HOOK void freeifaddrs(ifaddrs* list) noexcept {
  netdev::trim_ifaddrs(list);
  HCASIM_NEXT(freeifaddrs)(list);
}

HCASIM_HOOK struct if_nameindex* if_nameindex() noexcept {
  struct if_nameindex* const list = HCASIM_NEXT(if_nameindex)();
  return list != nullptr ? netdev::extend_name_index(list) : nullptr;
}

HCASIM_HOOK unsigned if_nametoindex(const char* name) noexcept {
  const Interface* const interface = netdev::interface_named(name);
  return interface != nullptr ? interface->index() : HCASIM_NEXT(if_nametoindex)(name);
}

HCASIM_HOOK char* if_indextoname(unsigned index, char name[IF_NAMESIZE]) noexcept {
  const Interface* const interface = netdev::interface_at(index);
  if (interface == nullptr) return HCASIM_NEXT(if_indextoname)(index, name);
  name[interface->name().copy(name, IF_NAMESIZE - 1)] = '\0';
  return name;
}
