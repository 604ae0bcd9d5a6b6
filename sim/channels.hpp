#pragma once

#include <array>
#include <deque>
#include <map>
#include <memory>
#include <vector>

#include "sim/base/bytes.hpp"
#include "sim/fabric/fabric.hpp"
#include "sim/scheduler.hpp"

namespace hcasim::sim {

class Engine;

/// Lets a part of the engine talk to the same part of any member, this one included. Messages
/// keep their order, and are never delivered from within `send`.
class Channels final : public Job {
 public:
  static constexpr size_t kLargestMessage = size_t{1} << 17;

  class Part {
   public:
    virtual ~Part() = default;
    /// `message` is our own copy, of bytes that another process may have made up.
    virtual void on_message(MemberId from, Bytes message) = 0;
  };

  enum class Outcome : uint8_t { Sent, Full, Gone };

  explicit Channels(Engine& engine) : engine_(engine) {}

  /// The engine's part on `T::kChannel`, made from the engine on first use. Until then the
  /// channel's messages are dropped.
  template <class T>
  T& part() {
    std::unique_ptr<Part>& part = parts_[static_cast<size_t>(T::kChannel)];
    if (!part) part = std::make_unique<T>(engine_);
    return static_cast<T&>(*part);
  }

  /// `message` has at most kLargestMessage bytes. With Keep the outcome is never Full.
  Outcome send(MemberId to, Channel channel, Bytes message,
               Fabric::WhenFull when_full = Fabric::WhenFull::Keep);
  /// Takes a record of the fabric that is no packet.
  void on_record(MemberId from, Bytes record);

  bool run() override;
  void on_timer() override {}

 private:
  struct Message {
    Channel channel;
    std::vector<std::byte> bytes;
  };

  void deliver(MemberId from, const Message& message);

  Engine& engine_;
  std::deque<Message> to_self_;
  size_t bytes_to_self_ = 0;
  /// Messages of several records, of which the last is still to come.
  std::map<MemberId, std::vector<std::byte>> unfinished_;
  std::array<std::unique_ptr<Part>, static_cast<size_t>(Channel::Count)> parts_;
};

}  // namespace hcasim::sim
