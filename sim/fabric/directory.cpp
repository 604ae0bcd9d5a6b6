#include "sim/fabric/directory.hpp"

#include <algorithm>

#include "sim/base/profile.hpp"
#include "sim/base/text.hpp"
#include "sim/fabric/presence.hpp"

namespace hcasim::sim::fabric {
namespace {

constexpr uint64_t kMagic = 0x0a21'6d69'7361'6368;
/// Covers this segment, the links, and the records that engines put into them.
constexpr uint32_t kVersion = 1;
constexpr size_t kLargestOfAnyVersion = size_t{64} << 20;

constexpr uint32_t kSerialCount = UINT32_MAX / kMaxMembers;
static_assert(kMaxMembers >= Presence::kFirstFreeByte, "the lowest id is a byte to lock");
static_assert(std::atomic<uint64_t>::is_always_lock_free);

std::string segment_path(const std::string& fabric_path) { return fabric_path + "/directory"; }

off_t life_byte(MemberId member) { return static_cast<off_t>(member); }

/// FNV-1a, which unlike std::hash is the same in every build. Never 0.
uint64_t hash_of(std::string_view name) {
  uint64_t hash = 0xcbf2'9ce4'8422'2325;
  for (const char letter : name) hash = (hash ^ static_cast<uint8_t>(letter)) * 0x100'0000'01b3;
  return std::max<uint64_t>(hash, 1);
}

}  // namespace

Status Directory::create(const std::string& fabric_path, int parent) {
  HCASIM_TRY(mapping, Mapping::create(segment_path(fabric_path), sizeof(Layout), parent));
  mapping.as<Header>() = {kMagic, kVersion};
  return {};
}

Result<Directory> Directory::open(const std::string& fabric_path, LockFile& locks) {
  const std::string path = segment_path(fabric_path);
  HCASIM_TRY(file, open_file(path, O_RDWR));
  HCASIM_TRY(mapping, Mapping::of(file.get(), path, sizeof(Header), kLargestOfAnyVersion));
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

Result<uint32_t> Directory::claim_block() {
  for (int lap = 0; lap < 2; ++lap) {
    const uint32_t last = layout().last_block.load();
    for (uint32_t step = 1; step <= kBlockCount; ++step) {
      const uint32_t block = (last + step) % kBlockCount;
      MemberId owner = layout().block_owners[block].load();
      if (block == 0 || owner == self_ || is_seated(owner)) continue;
      if (layout().block_owners[block].compare_exchange_strong(owner, self_)) {
        layout().last_block.store(block);
        return block * Fabric::kBlockSize;
      }
    }
    vacate_seats_of_the_dead();
  }
  return Error{ENOMEM, "the fabric has run out of numbers for QPs, SRQs and keys"};
}

MemberId Directory::owner_of(uint32_t number) const {
  const uint32_t block = number / Fabric::kBlockSize;
  return block < kBlockCount ? layout().block_owners[block].load() : MemberId::None;
}

Result<SharedFabric::Address> Directory::address_of(std::string_view host,
                                                    std::string_view adapter) {
  const uint64_t hash = hash_of(text("{}:{}{}", host.size(), host, adapter));
  for (uint32_t index = 0; index < kMaxAdapters; ++index) {
    uint64_t found = 0;
    if (!layout().adapters[index].compare_exchange_strong(found, hash) && found != hash) continue;
    const auto lid = static_cast<uint16_t>(kSubnetManagerLid + 1 + index);
    // The vendor's prefix, 16 bits that look like a serial number, and the LID to keep it unique.
    const uint64_t guid =
        uint64_t{kIeeeVendorId} << 40 | uint64_t{3} << 32 | (hash & 0xffff) << 16 | lid << 4;
    return SharedFabric::Address{lid, guid};
  }
  return Error{ENOSPC, text("the fabric has seen {} adapters, which is the limit", kMaxAdapters)};
}

void Directory::listen_to_multicast(bool listening) {
  if (is_seated(self_)) layout().listeners[seat_of(self_)] = listening ? self_ : MemberId::None;
}

std::vector<MemberId> Directory::multicast_listeners() const {
  std::vector<MemberId> members;
  for (const auto& listener : layout().listeners) {
    const MemberId member = listener.load();
    if (member != self_ && is_seated(member)) members.push_back(member);
  }
  return members;
}

}  // namespace hcasim::sim::fabric
