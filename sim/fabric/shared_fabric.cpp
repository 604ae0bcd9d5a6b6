#include "sim/fabric/shared_fabric.hpp"

#include <algorithm>
#include <map>
#include <set>

#include "sim/base/text.hpp"
#include "sim/fabric/directory.hpp"
#include "sim/fabric/incoming.hpp"
#include "sim/fabric/links.hpp"
#include "sim/fabric/outgoing.hpp"
#include "sim/fabric/presence.hpp"

namespace hcasim::sim {
namespace fabric {
namespace {

constexpr size_t kMaxNameLength = 64;

bool is_name_character(char c) {
  return (c >= 'a' && c <= 'z') || (c >= 'A' && c <= 'Z') || (c >= '0' && c <= '9') || c == '.' ||
         c == '_' || c == '-';
}

/// File offsets have 63 bits, so a name is reduced by the largest prime below 2^62.
off_t hold_byte(uint64_t name) {
  constexpr uint64_t kPrime = (uint64_t{1} << 62) - 57;
  return Directory::kFirstFreeByte + static_cast<off_t>(name % kPrime);
}

/// A claim is a lock from this byte on, as long as its member's seat number and one more. Claims
/// lie above all holds, and apart so that the kernel does not merge them.
off_t claim_byte(uint64_t name) {
  constexpr uint64_t kPrime = (uint64_t{1} << 52) - 47;
  constexpr off_t kFirstClaim = (off_t{1} << 62) + Directory::kFirstFreeByte;
  return kFirstClaim + static_cast<off_t>(name % kPrime * 2 * kMaxMembers);
}

class Membership final : public SharedFabric {
 public:
  Membership(std::unique_ptr<Presence> presence, Directory directory, LinkFile file, MemberId self)
      : presence_(std::move(presence)),
        path_(presence_->directory()),
        directory_(std::move(directory)),
        self_(self),
        links_(std::move(file), directory_, self),
        incoming_(directory_, links_, self),
        outgoing_(directory_, links_),
        bell_(&directory_.mailbox_of(self).bell) {}
  ~Membership() override { leave(); }

  MemberId self() const override { return self_; }
  bool is_alive(MemberId member) override {
    return member == self_ || (!left_ && directory_.is_alive(member));
  }

  Result<uint32_t> claim_block(NumberSpace space) override { return directory_.claim_block(space); }
  MemberId owner_of(NumberSpace space, uint32_t number) const override {
    return directory_.owner_of(space, number);
  }
  Result<Address> address_of(std::string_view host, std::string_view adapter) override {
    return directory_.address_of(host, adapter);
  }
  void announce(const Port& port) override { directory_.announce(port); }
  std::optional<Port> port_at(uint16_t lid) const override { return directory_.port_at(lid); }
  void announce_subnet(uint16_t lid, const Subnet& subnet) override {
    directory_.announce_subnet(lid, subnet);
  }
  std::optional<Subnet> subnet_at(uint16_t lid) const override { return directory_.subnet_at(lid); }
  uint16_t lid_with(LinkLayer link, const Gid& address) const override {
    return directory_.lid_with(link, address);
  }
  Status assign(const Port& port, const Gid& address) override {
    const auto use_by = [&](uint16_t lid) { return address_use_name(address, lid); };
    // Held first, so that whoever finds the entry also finds it in use.
    HCASIM_CHECK(hold(use_by(port.lid)));
    Status status =
        directory_.assign(port, address, [&](uint16_t lid) { return is_held(use_by(lid)); });
    if (!status) release(use_by(port.lid));
    return status;
  }
  VisitBoard& visit_board() override { return directory_.visit_board(); }
  const std::filesystem::path& directory() const override { return path_; }

  std::optional<Obstacle> connect(MemberId member) override { return outgoing_.connect(member); }
  Reservation reserve(MemberId to, size_t least, size_t most, WhenFull when_full) override {
    return outgoing_.reserve(to, least, most, when_full);
  }
  void commit(size_t size) override { outgoing_.commit(size); }
  bool has_unread(MemberId member) override { return outgoing_.has_unread(member); }
  void flush() override { outgoing_.flush(); }

  size_t receive(Receiver& receiver, size_t limit) override {
    if (const uint32_t departures = directory_.departures(); departures != departures_seen_) {
      departures_seen_ = departures;
      outgoing_.note_departures();
      incoming_.note_departures();
    }
    return incoming_.receive(receiver, limit);
  }

  void listen(Channel channel, bool listening) override { directory_.listen(channel, listening); }
  std::vector<MemberId> listeners(Channel channel) const override {
    return left_ ? std::vector<MemberId>{} : directory_.listeners(channel);
  }

  void set_capture(uint32_t file) override { directory_.set_capture(file); }
  uint32_t capture_of(MemberId member) const override { return directory_.capture_of(member); }

  Status claim(uint64_t name) override {
    if (claims_.contains(name)) return Error{EADDRINUSE};
    if (!left_) HCASIM_CHECK(presence_->locks().lock_alone(claim_byte(name), seat_of(self_) + 1));
    claims_.insert(name);
    return {};
  }
  void unclaim(uint64_t name) override {
    if (claims_.erase(name) != 0 && !left_)
      presence_->locks().unlock(claim_byte(name), kMaxMembers);
  }
  MemberId claimant_of(uint64_t name) override {
    if (claims_.contains(name)) return self_;
    const off_t length = left_ ? 0 : presence_->locks().length_of_others(claim_byte(name));
    return length > 0 ? directory_.member_at(length - 1) : MemberId::None;
  }

  Status hold(uint64_t name) override {
    if (!left_ && !holds_.contains(name)) HCASIM_CHECK(presence_->locks().lock(hold_byte(name)));
    ++holds_[name];
    return {};
  }
  void release(uint64_t name) override {
    const auto found = holds_.find(name);
    if (found == holds_.end() || --found->second != 0) return;
    holds_.erase(found);
    if (!left_) presence_->locks().unlock(hold_byte(name));
  }
  bool is_held(uint64_t name) override { return holds_.contains(name) || is_held_by_another(name); }
  bool is_held_by_another(uint64_t name) override {
    return !left_ && presence_->locks().is_locked_by_another(hold_byte(name));
  }

  void wait(Nanos limit, bool polled) override {
    // Unless the program calls `flush` for us, the wake-ups that we hold back are ours to deliver.
    if (!polled && outgoing_.is_holding_back()) limit = std::min(limit, Outgoing::kGrace);
    Bell& bell = *bell_;
    if (bell.lie_down(polled) && &bell == bell_ && !incoming_.has_news()) bell.sleep(limit, polled);
    bell.get_up();
  }
  void wake() override { bell_.load()->ring(); }

  void leave() override {
    if (std::exchange(left_, true)) return;
    outgoing_.close();
    incoming_.close();
    links_.close();
    // The seat's bell passes to the next member.
    bell_.exchange(&bell_after_leaving_)->ring();
    directory_.vacate(self_);
    presence_->leave();
  }
  void abandon() noexcept override {
    // A query on an inherited context may still ask about a name or hold one, as after `leave`.
    left_ = true;
    presence_->locks().close();
    links_.file().close();
  }

 private:
  std::unique_ptr<Presence> presence_;
  std::filesystem::path path_;
  Directory directory_;
  MemberId self_;
  Links links_;
  Incoming incoming_;
  Outgoing outgoing_;
  std::atomic<Bell*> bell_;
  Bell bell_after_leaving_;
  std::map<uint64_t, size_t> holds_;
  std::set<uint64_t> claims_;
  uint32_t departures_seen_ = 0;
  bool left_ = false;
};

/// Takes `presence` over once there is a membership to end it.
Result<std::unique_ptr<SharedFabric>> become_member(std::unique_ptr<Presence>& presence) {
  HCASIM_TRY(directory, Directory::open(presence->directory(), presence->locks()));
  HCASIM_TRY(file, LinkFile::open(presence->directory()));
  HCASIM_TRY(self, directory.take_seat());
  return std::make_unique<Membership>(std::move(presence), std::move(directory), std::move(file),
                                      self);
}

Status furnish(const std::string& path, int parent) {
  HCASIM_CHECK(Directory::create(path, parent));
  return LinkFile::create(path, parent);
}

Result<std::unique_ptr<SharedFabric>> join(std::string_view name, const std::string& root) {
  HCASIM_TRY(entered, Presence::enter(root, name, furnish));
  auto presence = std::make_unique<Presence>(std::move(entered));
  auto membership = become_member(presence);
  if (presence) presence->leave();
  return membership;
}

}  // namespace
}  // namespace fabric

Status check_name(std::string_view what, std::string_view name) {
  const char* flaw = nullptr;
  if (name.empty()) {
    flaw = "is empty";
  } else if (name.size() > fabric::kMaxNameLength) {
    flaw = "is too long";
  } else if (!std::all_of(name.begin(), name.end(), fabric::is_name_character)) {
    flaw = "has a character that is not allowed";
  } else if (name.front() == '.') {
    flaw = "begins with a dot";
  }
  if (flaw == nullptr) return {};
  return Error{EINVAL, text("the {} name '{}{}' {}; use 1 to {} letters, digits, '-', '_' or '.'",
                            what, printable(name.substr(0, fabric::kMaxNameLength)),
                            name.size() > fabric::kMaxNameLength ? "..." : "", flaw,
                            fabric::kMaxNameLength)};
}

Result<std::unique_ptr<SharedFabric>> SharedFabric::join(std::string_view name,
                                                         const std::filesystem::path& root) {
  HCASIM_CHECK(check_name("fabric", name));
  auto membership = fabric::join(name, root.string());
  if (membership) return membership;
  const Error& error = membership.error();
  return Error{error.code,
               text("cannot join the fabric '{}' in {}: {}", name, root.string(), error.why)};
}

}  // namespace hcasim::sim
