#pragma once

#include <cstdint>
#include <optional>
#include <vector>

namespace hcasim::sim {

/// How an indirect key strings together pieces of other keys. The list is gone through `repeats`
/// times, and each time every piece moves on by its stride.
class KeyLayout {
 public:
  struct Piece {
    uint32_t key = 0;
    uint64_t address = 0;
    uint64_t length = 0;
    uint32_t stride = 0;
  };

  KeyLayout() = default;
  explicit KeyLayout(std::vector<Piece> pieces, std::optional<uint32_t> repeats = std::nullopt);

  const std::vector<Piece>& pieces() const { return pieces_; }
  /// The room that it takes in a key. An interleaved layout needs one more, for its header.
  size_t entries() const { return pieces_.size() + (is_interleaved_ ? 1 : 0); }
  /// The piece that holds the byte at `offset`, from that byte on. Empty past the end.
  std::optional<Piece> at(uint64_t offset) const;

 private:
  std::vector<Piece> pieces_;
  /// Where each piece ends, within one round.
  std::vector<uint64_t> ends_;
  uint32_t repeats_ = 0;
  bool is_interleaved_ = false;
};

}  // namespace hcasim::sim
