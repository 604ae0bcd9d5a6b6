// Several processes add to one word, each within a byte of its own. An atomic that is lost, doubled
// or undone by another's shows in what the next one brings back.

#include "tests/e2e/soak/verbs_traffic.hpp"

namespace hcasim::test::soak {
namespace {

constexpr uint32_t kAddsInFlight = 4;

class SharedWord final : public Traffic {
 public:
  SharedWord(const Place& place, const Device& device, Remote word)
      : Traffic(place),
        endpoint_(device.context, {.path = device.path, .buffer_size = size_t{8} * kAddsInFlight}),
        word_(word) {}

  Offer offer() const override { return {.address = endpoint_.address(), .region = word_}; }

  void connect(const Offer& peer) override {
    word_ = peer.region;
    endpoint_.connect(peer.address);
  }

  void poll() override {
    while (const std::optional<Completion> completion = endpoint_.poll_send()) {
      has_failed_ = has_failed_ || completion->status == IBV_WC_RETRY_EXC_ERR;
      if (has_failed_) return;
      require(completion->status == IBV_WC_SUCCESS, ibv_wc_status_str(completion->status));
      require(completion->wr_id == done_, "an atomic completed out of order");
      const uint8_t found = endpoint_.buffer.word(slot(done_)) >> shift();
      // Our predecessor has left the byte somewhere.
      if (done_ == 0) first_ = found;
      require(found == value_before(done_++), "an atomic was lost, doubled or undone");
      place_.board.count(Count::ContendedAtomics);
      place_.note_progress();
    }
  }

  void post() override {
    if (place_.side == 0) return place_.note_progress();
    for (; posted_ - done_ < (done_ == 0 ? 1 : kAddsInFlight); ++posted_) {
      const int64_t step = value_before(posted_ + 1) - value_before(posted_);
      const uint64_t addend = posted_ == 0 ? 0 : static_cast<uint64_t>(step) << shift();
      endpoint_.post(Request::fetch_add(endpoint_.buffer.sge(slot(posted_), 8), word_, addend)
                         .with_id(posted_));
    }
  }

  bool drain() override { return posted_ == done_; }
  bool has_failed() const override { return has_failed_; }

 private:
  static size_t slot(uint32_t id) { return size_t{8} * (id % kAddsInFlight); }
  uint32_t shift() const { return 8 * place_.link.byte; }
  /// The first request only looks.
  uint8_t value_before(uint32_t id) const { return id == 0 ? first_ : first_ + id - 1; }

  Endpoint endpoint_;
  Remote word_;
  uint8_t first_ = 0;
  uint32_t posted_ = 0;
  uint32_t done_ = 0;
  bool has_failed_ = false;
};

}  // namespace

std::unique_ptr<Traffic> make_shared_word_traffic(const Place& place, const Device& device,
                                                  Remote word) {
  return std::make_unique<SharedWord>(place, device, word);
}

}  // namespace hcasim::test::soak
