// A member of the soak that is a DPDK application. It numbers the frames of each link, and never
// sends more than its peer has receives for, so each has to arrive once, whole and in its turn.

#include <rte_ethdev.h>

#include <cstring>
#include <map>
#include <utility>

#include "tests/e2e/soak/member.hpp"

namespace hcasim::test::soak {
namespace {

constexpr uint16_t kDpdkPort = 0;
constexpr uint16_t kDescriptors = 1024;
constexpr uint16_t kBurst = 32;
constexpr uint32_t kFramesOnTheirWay = 64;
constexpr uint16_t kExperimentalType = 0x88b5;
constexpr uint32_t kShortestFrame = 60;
constexpr uint32_t kLongestFrame = 1514;

struct Header {
  std::array<uint8_t, 6> to;
  std::array<uint8_t, 6> from;
  uint16_t type;
  uint16_t link;
  uint32_t side;
  uint32_t generation;
  uint32_t number;
};

/// All of it follows from the header.
Bytes frame_with(const Header& header) {
  std::minstd_rand random(1 + header.number + (header.generation << 20) + (header.link << 10));
  Bytes frame(kShortestFrame + random() % (kLongestFrame - kShortestFrame + 1));
  std::memcpy(frame.data(), &header, sizeof header);
  for (size_t at = sizeof header; at < frame.size(); at += 4) {
    const auto word = static_cast<uint32_t>(random());
    std::memcpy(&frame[at], &word, std::min(sizeof word, frame.size() - at));
  }
  return frame;
}

class FrameTraffic;

class Port {
 public:
  Port()
      : pool_(rte_pktmbuf_pool_create("frames", 4095, 0, 0, RTE_MBUF_DEFAULT_BUF_SIZE,
                                      SOCKET_ID_ANY)) {
    const rte_eth_conf settings{};
    rte_ether_addr address{};
    require(pool_ != nullptr && rte_eth_dev_configure(kDpdkPort, 1, 1, &settings) == 0 &&
                rte_eth_rx_queue_setup(kDpdkPort, 0, kDescriptors, SOCKET_ID_ANY, nullptr, pool_) ==
                    0 &&
                rte_eth_tx_queue_setup(kDpdkPort, 0, kDescriptors, SOCKET_ID_ANY, nullptr) == 0 &&
                rte_eth_dev_start(kDpdkPort) == 0 && rte_eth_macaddr_get(kDpdkPort, &address) == 0,
            "the port does not start");
    std::memcpy(mac.data(), address.addr_bytes, mac.size());
  }
  Port(const Port&) = delete;
  Port& operator=(const Port&) = delete;
  ~Port() {
    rte_eth_dev_stop(kDpdkPort);
    rte_eth_dev_close(kDpdkPort);
  }

  /// Returns how many the queue had room for.
  uint16_t send(const std::vector<Bytes>& frames) const {
    std::array<rte_mbuf*, kBurst> buffers{};
    require(rte_pktmbuf_alloc_bulk(pool_, buffers.data(), frames.size()) == 0,
            "the buffers of sent frames do not come back");
    for (size_t i = 0; i < frames.size(); ++i) {
      std::memcpy(rte_pktmbuf_append(buffers[i], frames[i].size()), frames[i].data(),
                  frames[i].size());
    }
    const uint16_t sent = rte_eth_tx_burst(kDpdkPort, 0, buffers.data(), frames.size());
    rte_pktmbuf_free_bulk(buffers.data() + sent, frames.size() - sent);
    return sent;
  }

  void receive() const;

  std::array<uint8_t, 6> mac{};
  /// By link.
  std::map<uint32_t, FrameTraffic*> receivers;

 private:
  rte_mempool* pool_;
};

class FrameTraffic final : public Traffic {
 public:
  FrameTraffic(const Place& place, Port& port) : Traffic(place), port_(port) {
    port.receivers[place.link_number()] = this;
  }

  Offer offer() const override { return {.mac = port_.mac}; }
  void connect(const Offer& peer) override { peer_ = peer.mac; }

  void poll() override {
    port_.receive();
    const uint32_t arrived = place_.peer().received;
    if (std::exchange(arrived_, arrived) != arrived) place_.note_progress();
  }

  void post() override {
    const uint32_t room = kFramesOnTheirWay - (sent_ - arrived_);
    std::vector<Bytes> frames;
    while (frames.size() < std::min<uint32_t>(room, 1 + sent_ % kBurst)) {
      frames.push_back(
          frame_with({peer_, port_.mac, rte_cpu_to_be_16(kExperimentalType),
                      static_cast<uint16_t>(place_.link_number()), place_.side, place_.generation,
                      static_cast<uint32_t>(sent_ + frames.size())}));
    }
    if (!frames.empty()) sent_ += port_.send(frames);
    place_.own().delivered = sent_;
  }

  bool drain() override { return arrived_ == sent_; }

  void take(const Header& header) const {
    require(header.side != place_.side, "a frame came back to its sender");
    // From a dead process, or to one whose address we have taken over.
    if (header.generation < place_.generation) return;
    const uint32_t expected = place_.own().received++;
    require(header.number >= expected, "a frame came twice");
    require(header.number == expected, "a frame was lost or overtaken");
    place_.board.count(Count::Frames);
  }

 private:
  Port& port_;
  std::array<uint8_t, 6> peer_{};
  uint32_t sent_ = 0;
  uint32_t arrived_ = 0;
};

void Port::receive() const {
  std::array<rte_mbuf*, kBurst> buffers{};
  while (const uint16_t count = rte_eth_rx_burst(kDpdkPort, 0, buffers.data(), kBurst)) {
    for (const rte_mbuf* const buffer : std::span(buffers).first(count)) {
      const auto* const start = rte_pktmbuf_mtod(buffer, const uint8_t*);
      Header header{};
      std::memcpy(&header, start, sizeof header);
      require(Bytes(start, start + buffer->data_len) == frame_with(header),
              "a frame has other bytes");
      require(header.to == mac, "another port's frame came");
      // Before we have a link, only frames for our predecessor can come on it.
      if (receivers.contains(header.link)) receivers.at(header.link)->take(header);
    }
    rte_pktmbuf_free_bulk(buffers.data(), count);
  }
}

}  // namespace
}  // namespace hcasim::test::soak

int main(int argc, char** argv) {
  using namespace hcasim::test::soak;
  serve([&](uint32_t /*seat*/) -> TrafficMaker {
    require(rte_eal_init(argc, argv) >= 0, "DPDK does not start");
    return [port = std::make_shared<Port>()](const Place& place) {
      return std::make_unique<FrameTraffic>(place, *port);
    };
  });
  return rte_eal_cleanup();
}
