#include "sim/fabric/outgoing.hpp"

#include <algorithm>
#include <thread>

#include "sim/base/text.hpp"
#include "sim/fabric/backlog.hpp"
#include "sim/fabric/ring.hpp"

namespace hcasim::sim::fabric {
namespace {

using std::chrono::milliseconds;
using WhenFull = Fabric::WhenFull;

/// A member that reads nothing from a full ring for this long counts as stopped.
constexpr Nanos kStoppedAfter = milliseconds(50);
constexpr Nanos kTimeToClose = milliseconds(200);

constexpr Fabric::Reservation kRefused{};
constexpr Fabric::Reservation kGone{.gone = true};

/// How far a reader had come, and when to look again.
struct Watch {
  uint64_t consumed = UINT64_MAX;
  Nanos until{};
};

}  // namespace

struct Outgoing::Link {
  Link(MemberId member, Mapping mapping)
      : to(member), memory(std::move(mapping)), ring(memory.bytes()) {}

  MemberId to;
  Mapping memory;
  RingWriter ring;
  Backlog backlog;

  bool unsettled = false;
  bool may_need_waking = false;
  Watch while_polled;
  Watch while_full;
  bool stopped = false;
  bool reported_damage = false;
  bool reported_loss = false;
};

Outgoing::Outgoing(Directory& directory, LinkFiles& files) : directory_(directory), files_(files) {}
Outgoing::~Outgoing() = default;

Fabric::Reservation Outgoing::reserve(MemberId to, size_t least, size_t most, WhenFull when_full) {
  reserved_ = nullptr;
  Link* link = find(to);
  if (link == nullptr) link = connect(to);
  if (link == nullptr || is_gone(*link)) return kGone;

  if (!link->backlog.empty() && link->backlog.drain_into(link->ring)) unsettle(*link);
  if (link->backlog.empty()) {
    if (const auto room = link->ring.reserve(least, most); room.data() != nullptr) {
      reserved_ = link;
      reserved_in_backlog_ = false;
      return {room};
    }
  }
  return reserve_in_backlog(*link, least, most, when_full);
}

Fabric::Reservation Outgoing::reserve_in_backlog(Link& link, size_t least, size_t most,
                                                 WhenFull when_full) {
  // The ring may have gained a mark that skips its end, which the reader has to pass.
  unsettle(link);
  const bool stopped = has_stopped_reading(link);
  if (is_gone(link)) return kGone;
  if (when_full == WhenFull::Refuse || (when_full == WhenFull::KeepIfStopped && !stopped) ||
      least > record_to_keep_.size()) {
    return kRefused;
  }
  if (link.backlog.is_full()) {
    if (when_full == WhenFull::Keep) return kRefused;
    // A real port would have run out of receives and dropped them, without holding up the sender.
    if (!std::exchange(link.reported_loss, true)) {
      print_error(text("a stopped process has {} MiB of datagrams waiting; more are dropped",
                       Backlog::kMaxBytes >> 20));
    }
    return kGone;
  }
  reserved_ = &link;
  reserved_in_backlog_ = true;
  return {std::span(record_to_keep_).first(std::clamp(most, least, record_to_keep_.size()))};
}

void Outgoing::commit(size_t size) {
  Link* link = std::exchange(reserved_, nullptr);
  if (link == nullptr) return;
  if (reserved_in_backlog_) {
    link->backlog.push(std::span(record_to_keep_).first(size));
  } else {
    link->ring.commit(size);
  }
  unsettle(*link);
}

bool Outgoing::has_unread(MemberId member) {
  Link* link = find(member);
  return link != nullptr && (link->ring.has_unread() || !link->backlog.empty()) && !is_gone(*link);
}

Outgoing::Link* Outgoing::find(MemberId member) const {
  Link* link = links_[seat_of(member)].get();
  return link != nullptr && link->to == member ? link : nullptr;
}

Outgoing::Link* Outgoing::connect(MemberId member) {
  if (closed_ || !directory_.is_alive(member)) return nullptr;
  auto memory = files_.offer_to(member);
  if (!memory) {
    if (directory_.is_alive(member) && !std::exchange(reported_failure_, true)) {
      print_error(text("cannot send to another process: {}", memory.error().why));
    }
    return nullptr;
  }
  std::unique_ptr<Link>& link = links_[seat_of(member)];
  drop(link);
  link = std::make_unique<Link>(member, std::move(*memory));
  return link.get();
}

void Outgoing::drop(std::unique_ptr<Link>& link) {
  if (reserved_ == link.get()) reserved_ = nullptr;
  std::erase(unsettled_, link.get());
  if (unsettled_.empty()) holding_back_ = false;
  link.reset();
}

bool Outgoing::is_gone(Link& link) {
  if (link.ring.is_broken() && !std::exchange(link.reported_damage, true)) {
    print_error("a link to another process is damaged, and is written no more");
  }
  return link.ring.is_broken() || !directory_.is_seated(link.to);
}

bool Outgoing::has_stopped_reading(Link& link) {
  const Nanos now = read_host_clock();
  if (link.ring.consumed() != link.while_full.consumed) {
    link.while_full = {link.ring.consumed(), now + kStoppedAfter};
    link.stopped = false;
  } else if (now >= link.while_full.until) {
    link.while_full.until = now + kStoppedAfter;
    link.stopped = directory_.is_alive(link.to);
  }
  return link.stopped;
}

void Outgoing::unsettle(Link& link) {
  link.may_need_waking = true;
  if (!std::exchange(link.unsettled, true)) unsettled_.push_back(&link);
}

void Outgoing::settle_links() {
  bool holding_back = false;
  std::erase_if(unsettled_, [&](Link* link) {
    if (!link->backlog.empty()) {
      link->may_need_waking = true;
      if (!link->backlog.drain_into(link->ring)) has_stopped_reading(*link);
      if (is_gone(*link)) link->backlog = {};
    }
    if (link->may_need_waking) wake_if_needed(*link);
    holding_back |= link->may_need_waking;
    link->unsettled = link->may_need_waking || !link->backlog.empty();
    return !link->unsettled;
  });
  holding_back_.store(holding_back, std::memory_order_relaxed);
}

void Outgoing::wake_if_needed(Link& link) {
  Bell& bell = directory_.door_of(link.to).bell;
  const Bell::State state = bell.state();
  bool wake = state == Bell::State::Asleep;
  if (state == Bell::State::Polled) {
    const Nanos now = read_host_clock();
    if (now < link.while_polled.until) return;
    const bool first_look = link.while_polled.until == Nanos{};
    if (first_look || link.ring.has_unread()) {
      wake = !first_look && link.ring.consumed() == link.while_polled.consumed &&
             !link.ring.is_being_read();
      link.while_polled = {link.ring.consumed(), now + kGrace};
      if (!wake) return;
    }
  }
  if (wake) bell.ring();
  link.while_polled = {};
  link.may_need_waking = false;
}

void Outgoing::note_departures() {
  for (std::unique_ptr<Link>& link : links_) {
    if (link && !directory_.is_seated(link->to)) drop(link);
  }
}

void Outgoing::close() {
  const Nanos deadline = read_host_clock() + kTimeToClose;
  const auto is_worth_waiting_for = [](const Link* link) {
    return link->may_need_waking || !link->stopped;
  };
  for (flush(); std::any_of(unsettled_.begin(), unsettled_.end(), is_worth_waiting_for); flush()) {
    if (read_host_clock() >= deadline) break;
    std::this_thread::sleep_for(kGrace);
  }
  closed_ = true;
  for (std::unique_ptr<Link>& link : links_) drop(link);
}

}  // namespace hcasim::sim::fabric
