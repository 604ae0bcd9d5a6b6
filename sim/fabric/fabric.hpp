#pragma once

#include <cstddef>
#include <cstdint>
#include <span>
#include <vector>

#include "sim/base/address.hpp"
#include "sim/base/result.hpp"
#include "sim/base/time.hpp"

namespace hcasim::sim {

/// One process's membership. A later process does not get the same id.
enum class MemberId : uint32_t { None = 0 };

/// What members can listen to, and talk about besides packets.
enum class Channel : uint8_t { Multicast, Cm, Frames, Count };

/// Carries records between the engines of different processes, in order and without loss, and
/// keeps the numbers that they hand out apart. It knows nothing of what a record holds.
///
/// Calls are made under the engine's lock, except for `wait` and `wake`.
class Fabric {
 public:
  /// QP numbers, SRQ numbers and key indices are claimed in blocks, and so name their process.
  /// Block 0 is never handed out. Bit 23 stays free, since libmlx4 reads it as "XRC".
  static constexpr uint32_t kBlockSize = 256;
  static constexpr uint32_t kNumberLimit = 1U << 23;
  /// Every link can take a record of this size: one packet of the largest MTU with its headers.
  static constexpr size_t kGuaranteedRecordSize = 4096 + 256;

  /// What to do with a record when the link has no room.
  enum class WhenFull : uint8_t {
    Refuse,
    /// Keep it in our own memory if the member has stopped reading, and refuse it otherwise. For
    /// datagrams, whose queue also serves other destinations.
    KeepIfStopped,
    /// Keep it in our own memory. For acknowledgements and the like, which are few.
    Keep,
  };

  struct Reservation {
    /// Aligned to 8 bytes. Empty if refused.
    std::span<std::byte> room;
    /// The member is dead or has left, so asking again is of no use.
    bool gone = false;
  };

  class Receiver {
   public:
    /// `record` lies in memory that another process can write: copy, then check. The receiver may
    /// call `reserve` and `commit`.
    virtual void on_record(MemberId from, std::span<const std::byte> record) = 0;

   protected:
    ~Receiver() = default;
  };

  virtual ~Fabric() = default;

  virtual MemberId self() const = 0;
  /// May make a system call. A stopped process is alive.
  virtual bool is_alive(MemberId member) = 0;

  /// The first number of a block that is ours until we leave. Freed blocks are reused last.
  virtual Result<uint32_t> claim_block() = 0;
  /// Makes no system call, so the member may be dead. None if nobody claimed `number`.
  virtual MemberId owner_of(uint32_t number) const = 0;

  /// Room for one record of `least` (at most kGuaranteedRecordSize) to `most` bytes. The record
  /// is sent by `commit`; without that, the next `reserve` forgets it.
  virtual Reservation reserve(MemberId to, size_t least, size_t most, WhenFull when_full) = 0;
  virtual void commit(size_t size) = 0;
  /// Whether `member` has yet to read something that we sent it.
  virtual bool has_unread(MemberId member) = 0;
  /// Hands over up to `limit` records, fairly among senders, and returns how many. What a member
  /// sent before it died is still delivered. Costs a few loads when there is nothing.
  virtual size_t receive(Receiver& receiver, size_t limit) = 0;
  /// Sends kept records and wakes the members that need it. Called after every engine step, so it
  /// costs a branch when there is nothing to do.
  virtual void flush() = 0;

  virtual void listen(Channel channel, bool listening) = 0;
  /// The other members that listen. Some may be dead.
  virtual std::vector<MemberId> listeners(Channel channel) const = 0;

  /// The ports that members have announced. sim/transport/neighbours.hpp has the look-ups.
  virtual std::optional<Port> port_at(uint16_t lid) const = 0;
  /// 0 if no port has been given that IP address.
  virtual uint16_t lid_with(LinkLayer link, const Gid& address) const = 0;

  /// Names the file that a member captures its packets in. It is 0 for none, and is still known for
  /// a while after the member has gone.
  virtual void set_capture(uint32_t file) = 0;
  virtual uint32_t capture_of(MemberId member) const = 0;

  /// Exclusive claims on a name, which end with the process. EADDRINUSE if any member has it, this
  /// one included. Names below 2^51 are told apart for certain. Each makes a system call.
  virtual Status claim(uint64_t name) = 0;
  virtual void unclaim(uint64_t name) = 0;
  /// None if nobody has it.
  virtual MemberId claimant_of(uint64_t name) = 0;

  /// Counted claims on a name, which end with the process.
  virtual Status hold(uint64_t name) = 0;
  virtual void release(uint64_t name) = 0;
  /// Whether any member, this one included, holds `name`.
  virtual bool is_held(uint64_t name) = 0;

  /// Sleeps until a record arrives, a link that refused us has room, `wake` is called or `limit`
  /// passes. With `polled`, a thread of the program is calling `receive`, so senders hold back
  /// their wake-up until a record has lain unread for a few microseconds.
  virtual void wait(Nanos limit, bool polled) = 0;
  /// Ends the current or the next `wait`.
  virtual void wake() = 0;
};

}  // namespace hcasim::sim
