#include "sim/channels.hpp"

#include <algorithm>

#include "sim/engine.hpp"

namespace hcasim::sim {
namespace {

struct PieceHeader {
  /// Where a packet has its kind.
  static constexpr uint8_t kMark = 0xff;

  uint8_t mark = kMark;
  Channel channel{};
  uint8_t is_first = 0;
  uint8_t is_last = 0;
};

constexpr size_t kLargestPiece = Fabric::kGuaranteedRecordSize - sizeof(PieceHeader);
constexpr size_t kRoomToSelf = size_t{1} << 20;
constexpr size_t kMessagesPerTurn = 64;

}  // namespace

Channels::Outcome Channels::send(MemberId to, Channel channel, Bytes message,
                                 Fabric::WhenFull when_full) {
  if (to == MemberId::None) return Outcome::Gone;
  if (to == engine_.fabric.self()) {
    if (when_full != Fabric::WhenFull::Keep && bytes_to_self_ >= kRoomToSelf) return Outcome::Full;
    to_self_.push_back({channel, {message.begin(), message.end()}});
    bytes_to_self_ += sizeof(Message) + message.size();
    engine_.scheduler.run_soon(*this);
    return Outcome::Sent;
  }

  for (bool is_first = true; is_first || !message.empty(); is_first = false) {
    const Bytes piece = message.first(std::min(message.size(), kLargestPiece));
    message = message.subspan(piece.size());
    const PieceHeader header{.channel = channel, .is_first = is_first, .is_last = message.empty()};
    const size_t size = sizeof header + piece.size();
    const Fabric::Reservation reservation =
        engine_.fabric.reserve(to, size, size, is_first ? when_full : Fabric::WhenFull::Keep);
    if (reservation.gone) return Outcome::Gone;
    if (reservation.room.empty()) {
      return when_full == Fabric::WhenFull::Keep ? Outcome::Gone : Outcome::Full;
    }
    std::memcpy(reservation.room.data(), &header, sizeof header);
    std::ranges::copy(piece, reservation.room.data() + sizeof header);
    engine_.fabric.commit(size);
  }
  return Outcome::Sent;
}

void Channels::on_record(MemberId from, Bytes record) {
  ByteReader reader(record);
  PieceHeader header;
  if (!reader.take(header) || header.mark != PieceHeader::kMark ||
      header.channel >= Channel::Count) {
    return;
  }
  Message message{header.channel};
  auto begun = unfinished_.extract(from);
  if (header.is_first == 0) {
    if (begun.empty()) return;
    message.bytes = std::move(begun.mapped());
  }
  if (!fits(message.bytes.size(), reader.remaining(), kLargestMessage)) return;
  const Bytes piece = reader.rest();
  message.bytes.insert(message.bytes.end(), piece.begin(), piece.end());
  if (header.is_last != 0) return deliver(from, message);
  unfinished_[from] = std::move(message.bytes);
}

bool Channels::run() {
  const size_t count = std::min(to_self_.size(), kMessagesPerTurn);
  for (size_t i = 0; i < count; ++i) {
    const Message message = std::move(to_self_.front());
    to_self_.pop_front();
    bytes_to_self_ -= sizeof message + message.bytes.size();
    deliver(engine_.fabric.self(), message);
  }
  if (!to_self_.empty()) engine_.scheduler.run_soon(*this);
  return count > 0;
}

void Channels::deliver(MemberId from, const Message& message) {
  const std::unique_ptr<Part>& part = parts_[static_cast<size_t>(message.channel)];
  if (part) part->on_message(from, message.bytes);
}

}  // namespace hcasim::sim
