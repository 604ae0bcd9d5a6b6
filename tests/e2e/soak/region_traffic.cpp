// One end lends a region, and changes it while the other uses it. As long as the key is good, the
// borrower must find there what it has written. What the key does not name must never change.

#include <sys/mman.h>
#include <unistd.h>

#include <cstring>
#include <list>

#include "tests/e2e/soak/verbs_traffic.hpp"

namespace hcasim::test::soak {
namespace {

constexpr int kAnonymous = MAP_PRIVATE | MAP_ANONYMOUS;
constexpr int kWritable = PROT_READ | PROT_WRITE;
constexpr uint8_t kPaint = 0xca;

/// Addresses that are ours, each of whose bytes may have to keep one value.
class Pages {
 public:
  Pages(void* start, size_t size) : start_(static_cast<uint8_t*>(start)), size_(size) {
    check(start == MAP_FAILED ? -1 : 0, "mmap");
  }
  explicit Pages(size_t size) : Pages(mmap(nullptr, size, kWritable, kAnonymous, -1, 0), size) {}
  Pages(const Pages&) = delete;
  Pages& operator=(const Pages&) = delete;
  ~Pages() {
    if (start_ != nullptr) munmap(start_, size_);
  }

  uint8_t* start() const { return start_; }
  size_t size() const { return size_; }
  void protect(int protection) const { check(mprotect(start_, size_, protection), "mprotect"); }

  /// After they have been unmapped. Another thread may have been quicker.
  bool map_again() {
    if (mmap(start_, size_, kWritable, kAnonymous | MAP_FIXED_NOREPLACE, -1, 0) == MAP_FAILED) {
      start_ = nullptr;
    }
    return start_ != nullptr;
  }

 private:
  uint8_t* start_;
  size_t size_;
};

struct Canary {
  std::span<const uint8_t> bytes;
  uint8_t value;
  const char* complaint;

  bool is_intact() const {
    return bytes[0] == value && std::memcmp(bytes.data(), &bytes[1], bytes.size() - 1) == 0;
  }
};

class Lender final : public RequestTraffic {
 public:
  Lender(const Place& place, const Device& device)
      : RequestTraffic(place, device),
        pd_(device.context->pd()),
        random_(place.seed_of(2)),
        home_(&pages_.emplace_back(place.link.scratch_size)),
        region_(register_home()) {}

  Offer offer() const override {
    return {.address = connection_.address(),
            .region = {reinterpret_cast<uintptr_t>(region_->addr), region_->rkey}};
  }

  void post() override { place_.note_progress(); }
  bool drain() override { return place_.own().lease == Lease::Good; }
  bool outlive_peer(uint32_t /*delivered*/) override { return true; }

  void disturb() override {
    if (place_.own().lease != Lease::Good || place_.board.phase != Phase::Running) return;
    const bool is_under_stopped = place_.peer_resumes_at().has_value();
    if (!is_under_stopped && random_() % 2 == 0) return;
    place_.board.count(home_ != nullptr && random_() % 3 != 0 ? change_mapping() : revoke());
    if (is_under_stopped) place_.board.count(Count::ChangesUnderTheStopped);
  }

  /// By now the borrower has had all its completions, or is dead.
  void close() override {
    lift_protection();
    for (const Canary& canary : canaries_) require(canary.is_intact(), canary.complaint);
    place_.board.count(Count::CanariesChecked, canaries_.size());
  }

 private:
  Owned<ibv_mr> register_home() const {
    return own(ibv_reg_mr(pd_, home_->start(), home_->size(), kFullAccess), "ibv_reg_mr");
  }

  /// New memory is zero from its first instant, and nothing that a peer WRITEs is.
  void watch_new(const uint8_t* start, size_t size) {
    canaries_.push_back({{start, size}, 0, "new memory at a region's old address was written"});
  }

  Count change_mapping() {
    Pages& pages = *std::exchange(home_, nullptr);
    const size_t page = sysconf(_SC_PAGESIZE);
    const size_t skipped = random_() % (pages.size() / page) * page;
    uint8_t* const part = pages.start() + skipped;
    const size_t part_size = page + random_() % ((pages.size() - skipped) / page) * page;
    switch (random_() % 5) {
      case 0:
        check(mmap(part, part_size, kWritable, kAnonymous | MAP_FIXED, -1, 0) == part ? 0 : -1,
              "mmap");
        watch_new(part, part_size);
        return Count::MappedOver;
      case 1:
        check(madvise(part, part_size, MADV_DONTNEED), "madvise");
        watch_new(part, part_size);
        return Count::Discarded;
      case 2:
        check(munmap(pages.start(), pages.size()), "munmap");
        if (pages.map_again()) watch_new(pages.start(), pages.size());
        return Count::Unmapped;
      case 3: {
        home_ = &pages_.emplace_back(pages.size());
        const void* const moved = mremap(pages.start(), pages.size(), pages.size(),
                                         MREMAP_MAYMOVE | MREMAP_FIXED, home_->start());
        check(moved == MAP_FAILED ? -1 : 0, "mremap");
        if (pages.map_again()) watch_new(pages.start(), pages.size());
        return Count::Moved;
      }
      default:
        home_ = &pages;
        pages.protect(random_() % 2 == 0 ? PROT_NONE : PROT_READ);
        is_protected_ = true;
        return Count::Protected;
    }
  }

  void lift_protection() {
    if (!std::exchange(is_protected_, false)) return;
    for (const Pages& pages : pages_) {
      if (pages.start() != nullptr) pages.protect(kWritable);
    }
  }

  Count revoke() {
    lift_protection();
    place_.own().lease = Lease::Ending;
    const Count way = end_access();
    if (home_ != nullptr) {
      std::memset(home_->start(), kPaint, home_->size());
      canaries_.push_back({{home_->start(), home_->size()},
                           kPaint,
                           "memory was written after its key had been revoked"});
    }
    place_.own().lease = Lease::Revoked;
    return way;
  }

  Count end_access() {
    switch (random_() % 8) {
      case 0: connection_.move_to_error(); return Count::QpsFailed;
      case 1:
      case 2:
        reregister(IBV_REREG_MR_CHANGE_ACCESS, nullptr, 0, IBV_ACCESS_LOCAL_WRITE);
        return Count::RightsTaken;
      case 3:
      case 4: {
        const Pages& other = pages_away_from(region_->addr);
        reregister(IBV_REREG_MR_CHANGE_TRANSLATION, other.start(), other.size(), 0);
        watch_new(other.start(), other.size());
        return Count::Retranslated;
      }
      default: break;
    }
    region_.reset();
    if (home_ == nullptr || random_() % 2 == 0) return Count::Deregistered;
    region_ = register_home();
    return Count::RegisteredAgain;
  }

  /// The key may stay the same, so the addresses must differ, even if the old ones were let go.
  const Pages& pages_away_from(const void* old) {
    for (;;) {
      const Pages& pages = pages_.emplace_back(place_.link.scratch_size);
      const auto distance = std::abs(pages.start() - static_cast<const uint8_t*>(old));
      if (static_cast<size_t>(distance) >= pages.size()) return pages;
    }
  }

  void reregister(int flags, void* start, size_t size, int access) const {
    check(ibv_rereg_mr(region_.get(), flags, nullptr, start, size, access), "ibv_rereg_mr");
  }

  ibv_pd* pd_;
  std::mt19937 random_;
  std::list<Pages> pages_;
  /// Where we see the region's pages. Null once we do not see them all.
  Pages* home_;
  bool is_protected_ = false;
  Owned<ibv_mr> region_;
  std::vector<Canary> canaries_;
};

class Borrower final : public RequestTraffic {
 public:
  using RequestTraffic::RequestTraffic;

  void connect(const Offer& peer) override {
    RequestTraffic::connect(peer);
    connection_.borrow(peer.region);
  }

  void post() override {
    if (place_.peer().lease == Lease::Revoked) connection_.note_that_key_was_revoked();
    RequestTraffic::post();
  }

  bool drain() override {
    if (!may_fail()) return RequestTraffic::drain();
    post();
    return false;
  }

  bool may_fail() const override { return place_.peer().lease != Lease::Good; }
  bool outlive_peer(uint32_t /*delivered*/) override { return true; }

  void close() override {
    if (has_failed() && may_fail()) place_.board.count(Count::StaleRequestsFailed);
  }
};

}  // namespace

std::unique_ptr<Traffic> make_region_traffic(const Place& place, const Device& device) {
  if (place.side == 0) return std::make_unique<Lender>(place, device);
  return std::make_unique<Borrower>(place, device);
}

}  // namespace hcasim::test::soak
