#include "tests/e2e/soak/member.hpp"

#include <malloc.h>
#include <unistd.h>

#include <algorithm>
#include <csignal>
#include <iostream>
#include <list>
#include <thread>

namespace hcasim::test::soak {
namespace {

constexpr auto kMeetingLength = 1500us;
constexpr auto kLongestNap = 200ms;

/// A member's end of a link, through all its generations.
class Tie {
 public:
  Tie(Board& board, Link& link, uint32_t side, const TrafficMaker& make)
      : place_{board, link, side, 0}, make_(make) {}

  const Link& link() const { return place_.link; }
  bool is_running() const { return stage_ == Stage::Running; }
  bool is_settled() const { return is_settled_ && bereaved_.empty(); }

  void step(bool posts) {
    with_name([&] {
      bereaved_.remove_if([](Bereaved& old) { return old.traffic->outlive_peer(old.delivered); });
      if (place_.link.generation != place_.generation) renew();
      if (stage_ == Stage::Offered) connect();
      if (stage_ == Stage::Connected && place_.peer().connected == place_.generation) {
        stage_ = Stage::Running;
        posts = true;
      }
      if (is_running()) run(posts);
    });
  }

  void disturb() {
    if (is_running()) with_name([&] { traffic_->disturb(); });
  }

  void close() {
    with_name([&] { traffic_->close(); });
  }

  /// A stopped peer is met more often, and also just as it resumes.
  void hasten_meeting(Time soon) {
    const std::optional<Time> resumption = place_.peer_resumes_at();
    if (!resumption || !link().is_one_sided || link().is_over_udp) return;
    const Time last_chance = *resumption - kMeetingLength / 2;
    if (last_chance > Clock::now()) meeting = std::min({meeting, soon, last_chance});
  }

  Time meeting;

 private:
  enum class Stage : uint8_t { Absent, Offered, Connected, Running };

  struct Bereaved {
    std::unique_ptr<Traffic> traffic;
    uint32_t delivered;
  };

  void with_name(const std::function<void()>& work) const {
    try {
      work();
    } catch (const std::exception& failure) {
      throw std::runtime_error("on " + link().name() + ": " + failure.what());
    }
  }

  const Seat& peer_seat() const { return place_.board.seats[place_.peer().seat]; }

  void renew() {
    if (traffic_) traffic_->close();
    // The peer's successor leaves `delivered` alone until it has seen our next offer.
    if (is_running() && peer_seat().deaths != peer_life_) {
      bereaved_.push_back({std::move(traffic_), place_.peer().delivered});
    }
    traffic_.reset();
    place_.generation = place_.link.generation;
    traffic_ = make_(place_);

    End& own = place_.own();
    own.offered = 0;
    std::atomic_thread_fence(std::memory_order_release);
    own.offer = traffic_->offer();
    own.offer.life = place_.board.seats[own.seat].deaths;
    own.offered = place_.generation;
    stage_ = Stage::Offered;
    is_settled_ = false;
  }

  void connect() {
    const End& peer = place_.peer();
    if (peer.offered != place_.generation) return;
    const Offer offer = peer.offer;
    std::atomic_thread_fence(std::memory_order_acquire);
    if (peer.offered != place_.generation) return;

    End& own = place_.own();
    own.delivered = own.received = 0;
    own.is_drained = false;
    own.lease = Lease::Good;
    peer_life_ = offer.life;
    traffic_->connect(offer);
    own.connected = place_.generation;
    stage_ = Stage::Connected;
  }

  void run(bool posts) {
    is_settled_ = false;
    traffic_->poll();
    if (traffic_->has_failed()) return explain_failure();
    if (place_.board.phase != Phase::Running) return settle();
    if (posts) traffic_->post();
  }

  void explain_failure() {
    Link& link = place_.link;
    // In this order, since the generation rises before the doom is lifted.
    if (peer_seat().is_doomed || link.generation != place_.generation) return;
    require(traffic_->may_fail() || Clock::now() < link.excused_until.load(),
            "a connection to a living process failed");
    uint32_t ours = place_.generation;
    link.generation.compare_exchange_strong(ours, ours + 1);
  }

  void settle() {
    End& own = place_.own();
    const End& peer = place_.peer();
    own.is_drained = traffic_->drain();
    if (!own.is_drained || !peer.is_drained) return;
    require(own.received <= peer.delivered, "more has arrived than was sent");
    is_settled_ = own.received == peer.delivered;
  }

  Place place_;
  const TrafficMaker& make_;
  std::unique_ptr<Traffic> traffic_;
  std::list<Bereaved> bereaved_;
  Stage stage_ = Stage::Absent;
  uint32_t peer_life_ = 0;
  bool is_settled_ = false;
};

class Member {
 public:
  Member(Board& board, uint32_t seat, const TrafficMaker& make)
      : board_(board),
        seat_(board.seats[seat]),
        random_(board.seed + kSeats * seat_.deaths + seat) {
    for (Link& link : board.links()) {
      for (const uint32_t side : {0, 1}) {
        if (link.ends[side].seat == seat) ties_.emplace_back(board, link, side, make);
      }
    }
  }

  void work() {
    for (bool is_last = false; !is_last || !seat_.is_settled;) {
      meet_until(Clock::now() + up_to(kLongestNap));
      is_last = board_.phase == Phase::Over;
      for (Tie& tie : ties_) tie.step(/*posts=*/random_() % (2 * ties_.size()) == 0);
      const struct mallinfo2 heap = mallinfo2();
      seat_.heap_kib = (heap.uordblks + heap.hblkhd) >> 10;
      seat_.is_settled = std::ranges::all_of(ties_, &Tie::is_settled);
      seat_.is_up = true;
    }
    for (Tie& tie : ties_) tie.close();
  }

 private:
  Clock::duration up_to(Clock::duration longest) {
    return Clock::duration(1 + random_() % longest.count());
  }

  void meet_until(Time end) {
    while (seat_.is_up) {
      for (Tie& tie : ties_) tie.hasten_meeting(Clock::now() + kLongestNap / 4);
      Tie& first = *std::ranges::min_element(ties_, {}, &Tie::meeting);
      std::this_thread::sleep_until(std::min(first.meeting, end));
      if (first.meeting > end) return;
      meet(first);
      first.meeting = first.link().next_meeting(Clock::now());
    }
  }

  void meet(Tie& tie) {
    if (!tie.is_running()) return;
    if (const int signal = seat_.ordered_signal.exchange(0)) raise_soon(signal);
    const Time start = Clock::now();
    for (const Time end = start + up_to(kMeetingLength); Clock::now() < end;) tie.step(true);
    tie.disturb();
    while (Clock::now() < start + kMeetingLength) tie.step(true);
  }

  /// A signal from another process would nearly always find us asleep.
  void raise_soon(int signal) {
    if (timer_) timer_delete(*timer_);
    sigevent event{.sigev_signo = signal, .sigev_notify = SIGEV_SIGNAL};
    const itimerspec once{.it_value = {.tv_nsec = up_to(kMeetingLength) / 1ns}};
    require(timer_create(CLOCK_MONOTONIC, &event, &timer_.emplace()) == 0 &&
                timer_settime(*timer_, 0, &once, nullptr) == 0,
            "no timer can be set");
  }

  Board& board_;
  Seat& seat_;
  std::mt19937 random_;
  std::list<Tie> ties_;
  std::optional<timer_t> timer_;
};

uint32_t number_in(const char* variable) {
  const char* const value = std::getenv(variable);
  require(value != nullptr, "only the soak starts its members");
  return std::stoul(value);
}

}  // namespace

std::optional<Time> Place::peer_resumes_at() const {
  const Seat& seat = board.seats[peer().seat];
  return seat.is_stopped ? std::optional(seat.resumes_at.load()) : std::nullopt;
}

uint32_t Place::seed_of(uint32_t end) const {
  std::seed_seq parts{board.seed, link_number(), generation, end};
  uint32_t seed = 0;
  parts.generate(&seed, &seed + 1);
  return seed;
}

void serve(const std::function<TrafficMaker(uint32_t seat)>& open) {
  Board& board = Board::map(static_cast<int>(number_in("HCASIM_TEST_BOARD")));
  const uint32_t seat = number_in("HCASIM_TEST_SEAT");
  board.seats.at(seat).pid = getpid();
  TrafficMaker make;
  // Outside the block, so that a failure is told before any connection is taken down.
  std::optional<Member> member;
  try {
    make = open(seat);
    member.emplace(board, seat, make).work();
  } catch (const std::exception& failure) {
    std::cerr << "soak: in seat " + std::to_string(seat) + ", " + failure.what() + "\n";
    board.has_failed = true;
    _exit(1);
  }
}

}  // namespace hcasim::test::soak
