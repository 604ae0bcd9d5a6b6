#include "cli/decode/dump.hpp"

#include <algorithm>
#include <array>
#include <charconv>
#include <span>
#include <string>

#include "abi/user_text.hpp"
#include "sim/base/text.hpp"

namespace hcasim::decode {
namespace {

constexpr size_t kNowhere = std::string_view::npos;

/// A row, and what lay between it and the one before.
struct Line {
  size_t number = 0;
  Row row;
  bool after_text = false;
  /// od, hexdump and xxd write a '*' for rows that repeat the one before.
  bool after_star = false;
  std::optional<Entry> announced;
};

std::optional<uint64_t> number_in(std::string_view digits, int radix) {
  uint64_t value = 0;
  const char* const end = digits.data() + digits.size();
  const auto [stop, error] = std::from_chars(digits.data(), end, value, radix);
  if (error != std::errc{} || stop != end) return std::nullopt;
  return value;
}

std::optional<Entry> entry_named_in(std::string_view line) {
  std::string lower(line);
  for (char& letter : lower) letter |= 0x20;
  const size_t cqe = std::min({lower.find("cqe"), lower.find("completion"), lower.find(" cq:")});
  const size_t wqe = std::min(lower.find("wqe"), lower.find(" sq:"));
  if (cqe == wqe) return std::nullopt;
  return cqe < wqe ? Entry::Cqe : Entry::Wqe;
}

/// Sorts the lines of a text into rows and the rest.
class LineReader {
 public:
  Status read(size_t number, std::string_view whole) {
    // Markdown's quotes and fences.
    const size_t start = whole.find_first_not_of(" >`~");
    if (start == kNowhere) return {};
    const std::string_view line = abi::trimmed(whole.substr(start));
    const bool follows_row = !lines_.empty() && !next_.after_text;
    if (follows_row && line == "*") {
      next_.after_star = true;
      return {};
    }

    next_.number = number;
    const std::string_view last_label = follows_row ? lines_.back().row.label : "";
    // od and hexdump end with the offset alone.
    const bool is_end = line.size() >= 6 && line.size() == last_label.size() && number_in(line, 16);
    next_.row =
        is_end ? Row{.group_size = lines_.back().row.group_size, .label = line} : read_row(line);
    if (next_.row.bytes.empty() && !is_end) return skip(line, follows_row);
    if (is_damaged(skipped_, next_.row)) return damage();
    lines_.push_back(std::exchange(next_, {}));
    skipped_ = {};
    return {};
  }

  Result<std::vector<Line>> finish() {
    if (lines_.empty() && skipped_.stray_groups >= 8) return damage();
    return std::move(lines_);
  }

 private:
  /// Whether `stray` looks too much like its `neighbour` to be other text.
  static bool is_damaged(const Row& stray, const Row& neighbour) {
    return stray.stray_groups >= 3 && stray.group_size == neighbour.group_size &&
           stray.stray_groups * stray.group_size * 2 > neighbour.bytes.size() &&
           !neighbour.bytes.empty();
  }

  Status skip(std::string_view line, bool follows_row) {
    skipped_ = next_.row;
    skipped_text_ = line;
    skipped_number_ = next_.number;
    if (follows_row && is_damaged(skipped_, lines_.back().row)) return damage();
    next_.after_text = true;
    if (const auto named = entry_named_in(line)) next_.announced = named;
    return {};
  }

  Error damage() const {
    return {EINVAL, text("line {}: not all of its groups are {} hex digits: {}", skipped_number_,
                         2 * skipped_.group_size, abi::in_quotes(skipped_text_))};
  }

  std::vector<Line> lines_;
  Line next_;
  /// The line before, if it was no row.
  Row skipped_;
  std::string_view skipped_text_;
  size_t skipped_number_ = 0;
};

/// How far the label of `line` lies past the end of the row `before`, if both are numbers.
std::optional<int64_t> distance(const Line& before, const Line& line, int radix) {
  const auto from = number_in(before.row.label, radix);
  const auto to = number_in(line.row.label, radix);
  if (!from || !to) return std::nullopt;
  return static_cast<int64_t>(*to - *from - before.row.bytes.size());
}

/// The radix in which the labels are offsets, or 0 if they are process ids, ranks or the like.
int radix_of_offsets(std::span<const Line> lines) {
  int best = 0;
  size_t most = 0;
  for (const int radix : {16, 8, 10}) {
    size_t steps = 0;
    for (size_t i = 1; i < lines.size(); ++i) {
      steps += distance(lines[i - 1], lines[i], radix) == 0 ? 1 : 0;
    }
    if (steps > most) best = radix;
    most = std::max(most, steps);
  }
  if (best != 0) return best;
  const auto is_round = [](const Line& line) {
    return line.row.label.size() >= 4 && line.row.label.back() == '0';
  };
  const bool varies = lines.front().row.label != lines.back().row.label;
  return varies && std::ranges::all_of(lines, is_round) ? 16 : 0;
}

/// Joins rows into dumps.
class Assembler {
 public:
  /// Takes rows of one style.
  Status add(std::span<const Line> lines) {
    const int radix = radix_of_offsets(lines);
    for (size_t i = 0; i < lines.size(); ++i) {
      const Line& line = lines[i];
      bool goes_on = false;
      if (i > 0) {
        HCASIM_TRY(bridged, bridge(lines[i - 1], line, radix));
        goes_on = bridged;
      }
      if (line.row.bytes.empty()) continue;
      if (!goes_on) begin(line);
      if (line.row.proven_order != ByteOrder::Unknown) dumps.back().order = line.row.proven_order;
      HCASIM_CHECK(append(line));
    }
    return {};
  }

  std::vector<Dump> dumps;

 private:
  void begin(const Line& line) {
    dumps.push_back({.line = line.number,
                     .group_size = line.row.group_size,
                     .order = line.row.usual_order,
                     .announced = line.announced});
  }

  /// Whether `line` goes on from `before`, once the rows that a star stands for are filled in.
  Result<bool> bridge(const Line& before, const Line& line, int radix) {
    if (before.row.bytes.empty()) return false;
    const auto missing = radix != 0 ? distance(before, line, radix) : std::nullopt;
    const auto size = static_cast<int64_t>(before.row.bytes.size());
    if (line.after_star) {
      if (!missing || *missing < 0 || *missing % size != 0) {
        return Error{EINVAL, text("line {}: the offsets do not tell how many rows the '*' before "
                                  "it stands for; dump with -v",
                                  line.number)};
      }
      for (int64_t filled = 0; filled < *missing; filled += size) HCASIM_CHECK(append(before));
      return true;
    }
    if (!missing) return !line.after_text;
    if (*missing > 0 && !line.after_text) {
      return Error{EINVAL, text("line {}: by the offsets, {} bytes are missing before it",
                                line.number, *missing)};
    }
    if (*missing == -size && !line.after_text) {
      return Error{EINVAL, text("line {}: the offset of the line before is repeated", line.number)};
    }
    return *missing == 0;
  }

  Status append(const Line& line) {
    total_ += line.row.bytes.size();
    if (total_ > kMaxDumpBytes) {
      return Error{E2BIG, text("line {}: the dump is too large; the limit is {} bytes", line.number,
                               kMaxDumpBytes)};
    }
    std::vector<std::byte>& bytes = dumps.back().bytes;
    bytes.insert(bytes.end(), line.row.bytes.begin(), line.row.bytes.end());
    return {};
  }

  size_t total_ = 0;
};

bool have_one_style(const Line& before, const Line& line) {
  // Unbroken digits, as from xxd -p, are cut wherever the line ends.
  const bool is_unbroken = before.row.group_size > 8 && line.row.label.empty();
  const bool has_ended = before.row.bytes.empty();
  return !has_ended && (is_unbroken || before.row.group_size == line.row.group_size);
}

}  // namespace

std::vector<std::byte> Dump::in_memory(ByteOrder assumed) const {
  std::vector<std::byte> memory = bytes;
  if (assumed == ByteOrder::Little) reverse_groups(memory, group_size);
  return memory;
}

Result<std::vector<Dump>> find_dumps(std::string_view plain) {
  LineReader reader;
  for (size_t number = 1; !plain.empty(); ++number) {
    const size_t end = std::min(plain.find('\n'), plain.size() - 1) + 1;
    HCASIM_CHECK(reader.read(number, plain.substr(0, plain[end - 1] == '\n' ? end - 1 : end)));
    plain.remove_prefix(end);
  }
  HCASIM_TRY(lines, reader.finish());

  Assembler assembler;
  for (std::span<const Line> rest = lines; !rest.empty();) {
    size_t size = 1;
    while (size < rest.size() && have_one_style(rest[size - 1], rest[size])) ++size;
    HCASIM_CHECK(assembler.add(rest.first(size)));
    rest = rest.subspan(size);
  }
  return std::move(assembler.dumps);
}

}  // namespace hcasim::decode
