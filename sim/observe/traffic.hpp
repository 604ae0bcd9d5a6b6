#pragma once

#include <array>
#include <atomic>
#include <functional>
#include <string>

#include "sim/fabric/fabric.hpp"
#include "sim/memory/payload.hpp"

// What passes through ports: counted always, and captured when that is asked for.

namespace hcasim::sim {

class Engine;
struct Adapter;
struct Packet;

enum class Counter : uint8_t {
  SentBytes,
  SentUnicast,
  SentMulticast,
  ReceivedBytes,
  ReceivedUnicast,
  ReceivedMulticast,
  LinkDowned,
  WriteRequests,
  ReadRequests,
  AtomicRequests,
  OutOfBuffer,
  SequenceNaksSent,
  SequenceNaksReceived,
  RnrNaksReceived,
  Count,
};

/// One engine's share of a port's counters. Other processes read it, and none writes it.
struct PortCounters {
  void add(Counter counter, uint64_t amount = 1) {
    std::atomic<uint64_t>& value = values[static_cast<size_t>(counter)];
    value.store(value.load(std::memory_order_relaxed) + amount, std::memory_order_relaxed);
  }

  std::array<std::atomic<uint64_t>, static_cast<size_t>(Counter::Count)> values;
};

/// Turns an engine's traffic into the records of a pcap file.
class Capture {
 public:
  using Sink = std::function<void(std::string_view records)>;

  /// `file` is the same in all processes that write to one file. A record's time is the engine's
  /// plus `epoch`.
  Capture(Engine& engine, uint32_t file, Nanos epoch, Sink sink);

  /// Whether `member` writes what it sends to the same file.
  bool is_shared_with(MemberId member) const;
  void add(const Packet& run, const Payload& payload);
  void add(Bytes frame);

 private:
  void append_record(std::string& records, Bytes frame) const;

  Engine& engine_;
  uint32_t file_;
  Nanos epoch_;
  Sink sink_;
};

/// Packets are captured by their sender, or by their receiver if the sender does not.
void note_sent(Adapter& adapter, const Packet& run, const Payload& payload);
void note_received(Adapter& adapter, const Packet& run, uint32_t payload);
/// Both at once, for unicast packets that were never built.
void note_exchange(Adapter& sender, Adapter& receiver, uint32_t packets, uint64_t bytes);
/// The same for raw frames, which have no FCS. Call it once for each port that gets the frame.
void note_frame_sent(Adapter& adapter, Bytes frame);
void note_frame_received(Adapter& adapter, Bytes frame, MemberId from);

}  // namespace hcasim::sim
