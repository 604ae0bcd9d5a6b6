#pragma once

#include <array>
#include <atomic>
#include <functional>
#include <string>
#include <vector>

#include "sim/base/profile.hpp"
#include "sim/fabric/bell.hpp"
#include "sim/fabric/files.hpp"
#include "sim/fabric/lock_file.hpp"
#include "sim/fabric/shared_fabric.hpp"

namespace hcasim::sim::fabric {

inline constexpr uint32_t kMaxMembers = VisitBoard::kSeats;
inline constexpr uint32_t kMaxAdapters = 4000;
static_assert(kFirstLid + kMaxAdapters <= kWireLid);

/// An id is a serial number followed by a seat, so any value names a seat that exists.
constexpr uint32_t seat_of(MemberId member) { return static_cast<uint32_t>(member) % kMaxMembers; }

/// How others get a member's attention.
struct alignas(64) Mailbox {
  Bell bell;
  /// Changes when the member may have a new link.
  std::atomic<uint32_t> links_offered;
  /// Changes when another member is about to send it the first record of a link.
  std::atomic<uint32_t> links_begun;
};

/// The segment that says who is on the fabric and what each has claimed. Every change is one atomic
/// operation, so no process can leave it half changed or keep another out.
class Directory {
 public:
  /// The bytes of the lock file below this one may tell that a member is alive.
  static constexpr off_t kFirstFreeByte = off_t{1} << 32;

  static Status create(const std::string& fabric_path, int parent);
  /// `locks` must outlive the directory.
  static Result<Directory> open(const std::string& fabric_path, LockFile& locks);

  Result<MemberId> take_seat();
  void vacate(MemberId member);
  /// Whether `member` has neither left nor been found dead. One load.
  bool is_seated(MemberId member) const {
    return member != MemberId::None && layout().seats[seat_of(member)].load() == member;
  }
  /// Asks the kernel, and vacates the seat of a dead member.
  bool is_alive(MemberId member);
  size_t member_count() const;
  MemberId member_at(uint32_t seat) const { return layout().seats[seat % kMaxMembers].load(); }
  /// Changes when a seat has been vacated.
  uint32_t departures() const { return layout().departures.load(); }
  VisitBoard& visit_board() const { return layout().visit_board; }
  Mailbox& mailbox_of(MemberId member) const { return layout().mailboxes[seat_of(member)]; }

  Result<uint32_t> claim_block(NumberSpace space);
  MemberId owner_of(NumberSpace space, uint32_t number) const;
  Result<SharedFabric::Address> address_of(std::string_view host, std::string_view adapter);

  void announce(const Port& port);
  std::optional<Port> port_at(uint16_t lid) const;
  void announce_subnet(uint16_t lid, const Subnet& subnet);
  std::optional<Subnet> subnet_at(uint16_t lid) const;
  /// Takes the address over from another LID, unless that one `is_using` it.
  Status assign(const Port& port, const Gid& address,
                const std::function<bool(uint16_t)>& is_using);
  uint16_t lid_with(LinkLayer link, const Gid& address) const;

  void listen(Channel channel, bool listening);
  std::vector<MemberId> listeners(Channel channel) const;
  void set_capture(uint32_t file);
  uint32_t capture_of(MemberId member) const;

 private:
  static constexpr uint32_t kBlockCount = kNumberLimit / kNumbersPerBlock;
  static constexpr uint32_t kSpaceCount =
      kMaxAdapters * static_cast<uint32_t>(NumberSpace::Kind::Count);
  static constexpr uint32_t kMaxAddresses = 8192;
  using Seats = std::array<std::atomic<MemberId>, kMaxMembers>;

  /// The same in every version.
  struct Header {
    uint64_t magic;
    uint32_t version;
  };

  struct Layout {
    Header header;
    std::atomic<uint32_t> last_serial;
    std::atomic<uint32_t> departures;
    Seats seats;
    std::array<Seats, static_cast<size_t>(Channel::Count)> listeners;
    std::array<Mailbox, kMaxMembers> mailboxes;
    VisitBoard visit_board;
    /// Hashes of host and adapter names, in the order of their LIDs.
    std::array<std::atomic<uint64_t>, kMaxAdapters> adapters;
    /// Of each: its host, whether it is on Ethernet, and the end of its GUID.
    std::array<std::atomic<uint64_t>, kMaxAdapters> ports;
    /// Of each: the LID of its adapter's other port, and whether that is the first.
    std::array<std::atomic<uint16_t>, kMaxAdapters> siblings;
    /// Of each: the two halves of an address, and then one more than its prefix.
    std::array<std::array<std::atomic<uint64_t>, 3>, kMaxAdapters> subnets;
    /// A hash table: 48 bits that stand for a link layer and an IP address, then a LID.
    std::array<std::atomic<uint64_t>, kMaxAddresses> addresses;
    /// By serial number, so that an entry outlasts its seat: a member's id, then its file.
    std::array<std::atomic<uint64_t>, 4 * size_t{kMaxMembers}> captures;
    /// The block that each space last gave out, or 0.
    std::array<std::atomic<uint16_t>, kSpaceCount> last_blocks;
    /// A space's id, then a member. An entry is free once that member is no longer seated.
    std::array<std::atomic<uint64_t>, kBlockCount> block_owners;
  };

  Directory(Mapping mapping, LockFile& locks) : mapping_(std::move(mapping)), locks_(&locks) {}
  Layout& layout() const { return mapping_.as<Layout>(); }
  void vacate_seats_of_the_dead();
  /// All spaces share one table, each turned by an amount of its own. So a look-up is one load, and
  /// a space skips the blocks whose entries others are using.
  std::atomic<uint64_t>& entry_of(NumberSpace space, uint32_t block) const;

  Mapping mapping_;
  LockFile* locks_;
  MemberId self_ = MemberId::None;
};

}  // namespace hcasim::sim::fabric
