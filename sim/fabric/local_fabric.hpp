#pragma once

#include <set>

#include "sim/fabric/fabric.hpp"

namespace hcasim::sim {

/// A fabric of one process, which makes no system call and always hands out the same numbers.
class LocalFabric : public Fabric {
 public:
  MemberId self() const override { return MemberId{1}; }
  bool is_alive(MemberId member) override { return member == self(); }

  Result<uint32_t> claim_block() override {
    if (end_ == kNumberLimit) return Error{ENOMEM, "the fabric's numbers are used up"};
    return std::exchange(end_, end_ + kBlockSize);
  }
  MemberId owner_of(uint32_t number) const override {
    return number >= kBlockSize && number < end_ ? self() : MemberId::None;
  }

  Reservation reserve(MemberId /*to*/, size_t /*least*/, size_t /*most*/,
                      WhenFull /*when_full*/) override {
    return {.gone = true};
  }
  void commit(size_t /*size*/) override {}
  bool has_unread(MemberId /*member*/) override { return false; }
  size_t receive(Receiver& /*receiver*/, size_t /*limit*/) override { return 0; }
  void flush() override {}

  void listen(Channel /*channel*/, bool /*listening*/) override {}
  std::vector<MemberId> listeners(Channel /*channel*/) const override { return {}; }

  std::optional<Port> port_at(uint16_t /*lid*/) const override { return std::nullopt; }
  uint16_t lid_with(LinkLayer /*link*/, const Gid& /*address*/) const override { return 0; }

  void set_capture(uint32_t /*file*/) override {}
  uint32_t capture_of(MemberId /*member*/) const override { return 0; }

  Status claim(uint64_t name) override {
    return claimed_.insert(name).second ? Status{} : Error{EADDRINUSE};
  }
  void unclaim(uint64_t name) override { claimed_.erase(name); }
  MemberId claimant_of(uint64_t name) override {
    return claimed_.contains(name) ? self() : MemberId::None;
  }

  Status hold(uint64_t name) override {
    held_.insert(name);
    return {};
  }
  void release(uint64_t name) override { held_.extract(name); }
  bool is_held(uint64_t name) override { return held_.contains(name); }

  void wait(Nanos /*limit*/, bool /*polled*/) override {}
  void wake() override {}

 private:
  uint32_t end_ = kBlockSize;
  std::multiset<uint64_t> held_;
  std::set<uint64_t> claimed_;
};

}  // namespace hcasim::sim
