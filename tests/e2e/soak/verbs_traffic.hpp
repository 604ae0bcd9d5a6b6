#pragma once

#include "tests/e2e/processes/checked_connection.hpp"
#include "tests/e2e/soak/member.hpp"

namespace hcasim::test::soak {

/// What a member's connections share.
struct Device {
  std::shared_ptr<Context> context;
  Path path;
};

/// The random requests of a CheckedConnection.
class RequestTraffic : public Traffic {
 public:
  RequestTraffic(const Place& place, const Device& device);

  Offer offer() const override { return {.address = connection_.address()}; }
  void connect(const Offer& peer) override;
  void poll() override;
  void post() override;
  bool drain() override;
  bool has_failed() const override { return connection_.has_failed(); }
  bool outlive_peer(uint32_t delivered) override;

 protected:
  CheckedConnection connection_;

 private:
  void count(ibv_wr_opcode opcode, uint32_t length) const;

  /// The end of the peer's stop during which all requests in flight were posted, if there is one.
  std::optional<Time> posted_in_stop_;
  bool has_read_back_ = false;
  bool is_bereaved_ = false;
};

std::unique_ptr<Traffic> make_region_traffic(const Place& place, const Device& device);
/// `word` is the same for all of a member's links.
std::unique_ptr<Traffic> make_shared_word_traffic(const Place& place, const Device& device,
                                                  Remote word);

}  // namespace hcasim::test::soak
