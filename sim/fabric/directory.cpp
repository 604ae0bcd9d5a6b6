#include "sim/fabric/directory.hpp"

#include <algorithm>
#include <bit>

#include "sim/base/text.hpp"
#include "sim/fabric/presence.hpp"

namespace hcasim::sim::fabric {
namespace {

constexpr uint64_t kMagic = 0x0a21'6d69'7361'6368;
/// Covers this segment, the links, and the records that are put into them.
constexpr uint32_t kVersion = 9;
constexpr size_t kLargestOfAnyVersion = size_t{64} << 20;

constexpr uint32_t kSerialCount = UINT32_MAX / kMaxMembers;
static_assert(kMaxMembers >= Presence::kFirstFreeByte, "the lowest id is a byte to lock");
static_assert(std::atomic<uint64_t>::is_always_lock_free);

std::string segment_path(const std::string& fabric_path) { return fabric_path + "/directory"; }

off_t life_byte(MemberId member) { return static_cast<off_t>(member); }

/// The vendor's prefix, 16 bits that look like a serial number, and the LID to keep it unique.
uint64_t guid_of(uint64_t hash, uint16_t lid) {
  return uint64_t{kIeeeVendorId} << 40 | uint64_t{3} << 32 | (hash & 0xffff) << 16 | lid << 4;
}

constexpr uint64_t kAnnounced = 0x80;
constexpr uint64_t kOnEthernet = 0x10;
constexpr uint64_t kEndOfGuid = 0xf;
constexpr uint16_t kSiblingIsFirst = 0x8000;

/// It allocates nothing, since hooks look up the addresses of any socket.
uint64_t address_key(LinkLayer link, const Gid& address) {
  std::array<char, 1 + sizeof address> bytes{static_cast<char>(link)};
  std::ranges::copy(address, &bytes[1]);
  const uint64_t hash = stable_hash({bytes.data(), bytes.size()});
  return (hash ^ hash >> 48) << 16 >> 16;
}

}  // namespace

Status Directory::create(const std::string& fabric_path, int parent) {
  HCASIM_TRY(mapping, map_new_file(segment_path(fabric_path), sizeof(Layout), parent));
  mapping.as<Header>() = {kMagic, kVersion};
  return {};
}

Result<Directory> Directory::open(const std::string& fabric_path, LockFile& locks) {
  const std::string path = segment_path(fabric_path);
  HCASIM_TRY(file, open_file(path, O_RDWR));
  HCASIM_TRY(mapping, map_file(file.get(), path, sizeof(Header), kLargestOfAnyVersion));
  const Header header = mapping.as<Header>();
  if (header.magic == kMagic && header.version != kVersion) {
    return Error{EPROTO, text("another version of hcasim is using it (format {}, not {})",
                              header.version, kVersion)};
  }
  if (header.magic != kMagic || mapping.bytes().size() != sizeof(Layout)) {
    return Error{EBADMSG, text("{} is damaged", path)};
  }
  return Directory(std::move(mapping), locks);
}

Result<MemberId> Directory::take_seat() {
  vacate_seats_of_the_dead();
  const uint32_t serial = layout().last_serial.fetch_add(1) % kSerialCount + 1;
  for (uint32_t seat = 0; seat < kMaxMembers; ++seat) {
    MemberId occupant = layout().seats[seat].load();
    if (occupant != MemberId::None) continue;
    const auto id = static_cast<MemberId>(serial * kMaxMembers + seat);
    // Locked first, so that nobody finds the id seated and takes it for dead.
    HCASIM_CHECK(locks_->lock(life_byte(id)));
    if (layout().seats[seat].compare_exchange_strong(occupant, id)) return self_ = id;
    locks_->unlock(life_byte(id));
  }
  return Error{EUSERS, text("it has {} processes, which is the limit", kMaxMembers)};
}

void Directory::vacate(MemberId member) {
  if (layout().seats[seat_of(member)].compare_exchange_strong(member, MemberId::None)) {
    layout().departures.fetch_add(1);
  }
}

bool Directory::is_alive(MemberId member) {
  if (!is_seated(member)) return false;
  if (member == self_ || locks_->is_locked_by_another(life_byte(member))) return true;
  vacate(member);
  return false;
}

void Directory::vacate_seats_of_the_dead() {
  for (uint32_t seat = 0; seat < kMaxMembers; ++seat) {
    MemberId occupant = layout().seats[seat].load();
    if (seat_of(occupant) == seat) {
      is_alive(occupant);
    } else {
      // Free already, or damaged.
      layout().seats[seat].compare_exchange_strong(occupant, MemberId::None);
    }
  }
}

size_t Directory::member_count() const {
  return std::count_if(layout().seats.begin(), layout().seats.end(),
                       [](const auto& seat) { return seat.load() != MemberId::None; });
}

std::atomic<uint64_t>& Directory::entry_of(NumberSpace space, uint32_t block) const {
  // The golden section of the table, which keeps any number of spaces far apart.
  constexpr uint32_t kTurn = kBlockCount * 618 / 1000 | 1;
  return layout().block_owners[(block + space.id() * kTurn) % kBlockCount];
}

Result<uint32_t> Directory::claim_block(NumberSpace space) {
  std::atomic<uint16_t>& last = layout().last_blocks[space.id() % kSpaceCount];
  const uint64_t ours = uint64_t{space.id()} << 32 | static_cast<uint32_t>(self_);
  space.awkward_limit = std::min(space.awkward_limit, kNumberLimit);
  for (int lap = 0; lap < 2; ++lap) {
    const bool goes_on = last.load() >= (space.awkward_limit != 0 ? space.first_block() : 1);
    const uint32_t first = goes_on ? last.load() + 1 : space.first_block();
    for (uint32_t step = 0; step < kBlockCount; ++step) {
      const uint32_t block = (first + step) % kBlockCount;
      uint64_t entry = entry_of(space, block).load();
      const auto owner = static_cast<MemberId>(entry);
      if (block == 0 || owner == self_ || is_seated(owner)) continue;
      if (entry_of(space, block).compare_exchange_strong(entry, ours)) {
        last.store(block);
        return block * kNumbersPerBlock;
      }
    }
    vacate_seats_of_the_dead();
  }
  return Error{ENOMEM, "the fabric has run out of numbers for QPs, SRQs and keys"};
}

MemberId Directory::owner_of(NumberSpace space, uint32_t number) const {
  if (const uint32_t index = space.lid - kFirstLid; index < kMaxAdapters) {
    const uint16_t sibling = layout().siblings[index].load();
    if (sibling & kSiblingIsFirst) space.lid = sibling & ~kSiblingIsFirst;
  }
  const uint64_t entry = entry_of(space, number / kNumbersPerBlock).load();
  return number < kNumberLimit && entry >> 32 == space.id() ? static_cast<MemberId>(entry)
                                                            : MemberId::None;
}

Result<SharedFabric::Address> Directory::address_of(std::string_view host,
                                                    std::string_view adapter) {
  const uint64_t hash = stable_hash(text("{}:{}{}", host.size(), host, adapter));
  for (uint32_t index = 0; index < kMaxAdapters; ++index) {
    uint64_t found = 0;
    if (!layout().adapters[index].compare_exchange_strong(found, hash) && found != hash) continue;
    const auto lid = static_cast<uint16_t>(kFirstLid + index);
    return SharedFabric::Address{lid, guid_of(hash, lid)};
  }
  return Error{ENOSPC, text("the fabric has seen {} adapters, which is the limit", kMaxAdapters)};
}

void Directory::announce(const Port& port) {
  const uint64_t link = port.link == LinkLayer::Ethernet ? kOnEthernet : 0;
  layout().siblings[port.lid - kFirstLid] =
      port.sibling_lid | (port.number != kPortNumber ? kSiblingIsFirst : 0);
  layout().ports[port.lid - kFirstLid] = port.host | kAnnounced | link | (port.guid & kEndOfGuid);
}

std::optional<Port> Directory::port_at(uint16_t lid) const {
  const uint32_t index = lid - kFirstLid;
  const uint64_t word = index < kMaxAdapters ? layout().ports[index].load() : 0;
  if (word == 0) return std::nullopt;
  const uint16_t sibling = layout().siblings[index].load();
  return Port{.lid = lid,
              .link = word & kOnEthernet ? LinkLayer::Ethernet : LinkLayer::InfiniBand,
              .guid = guid_of(layout().adapters[index].load(), lid) | (word & kEndOfGuid),
              .host = word >> 8 << 8,
              .number = static_cast<uint8_t>(sibling & kSiblingIsFirst ? 2 : 1),
              .sibling_lid = static_cast<uint16_t>(sibling & ~kSiblingIsFirst)};
}

void Directory::announce_subnet(uint16_t lid, const Subnet& subnet) {
  auto& words = layout().subnets[lid - kFirstLid];
  const auto halves = std::bit_cast<std::array<uint64_t, 2>>(subnet.address);
  words[0] = halves[0];
  words[1] = halves[1];
  words[2] = subnet.prefix + 1;
}

std::optional<Subnet> Directory::subnet_at(uint16_t lid) const {
  const uint32_t index = lid - kFirstLid;
  const uint64_t prefix = index < kMaxAdapters ? layout().subnets[index][2].load() : 0;
  if (prefix == 0) return std::nullopt;
  const auto& words = layout().subnets[index];
  return Subnet{std::bit_cast<Gid>(std::array{words[0].load(), words[1].load()}),
                static_cast<uint8_t>(prefix - 1)};
}

Status Directory::assign(const Port& port, const Gid& address,
                         const std::function<bool(uint16_t)>& is_using) {
  const uint64_t key = address_key(port.link, address);
  for (uint32_t step = 0; step < kMaxAddresses; ++step) {
    std::atomic<uint64_t>& entry = layout().addresses[(key + step) % kMaxAddresses];
    for (uint64_t found = entry.load(); found == 0 || found >> 16 == key;) {
      const auto lid = static_cast<uint16_t>(found);
      if (found != 0 && lid != port.lid && is_using(lid)) {
        return Error{EADDRINUSE,
                     text("another adapter on the fabric has the IP address {}", ip_text(address))};
      }
      if (entry.compare_exchange_strong(found, key << 16 | port.lid)) return {};
    }
  }
  return Error{ENOSPC,
               text("the fabric has seen {} IP addresses, which is the limit", kMaxAddresses)};
}

uint16_t Directory::lid_with(LinkLayer link, const Gid& address) const {
  const uint64_t key = address_key(link, address);
  for (uint32_t step = 0; step < kMaxAddresses; ++step) {
    const uint64_t found = layout().addresses[(key + step) % kMaxAddresses].load();
    if (found == 0 || found >> 16 == key) return static_cast<uint16_t>(found);
  }
  return 0;
}

void Directory::set_capture(uint32_t file) {
  const auto id = static_cast<uint64_t>(self_);
  layout().captures[id / kMaxMembers % layout().captures.size()] = id << 32 | file;
}

uint32_t Directory::capture_of(MemberId member) const {
  const auto id = static_cast<uint64_t>(member);
  const uint64_t entry = layout().captures[id / kMaxMembers % layout().captures.size()].load();
  return entry >> 32 == id ? static_cast<uint32_t>(entry) : 0;
}

void Directory::listen(Channel channel, bool listening) {
  Seats& listeners = layout().listeners[static_cast<size_t>(channel)];
  if (is_seated(self_)) listeners[seat_of(self_)] = listening ? self_ : MemberId::None;
}

std::vector<MemberId> Directory::listeners(Channel channel) const {
  std::vector<MemberId> members;
  for (const auto& listener : layout().listeners[static_cast<size_t>(channel)]) {
    const MemberId member = listener.load();
    if (member != self_ && is_seated(member)) members.push_back(member);
  }
  return members;
}

}  // namespace hcasim::sim::fabric
