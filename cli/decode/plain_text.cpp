#include "cli/decode/plain_text.hpp"

#include <algorithm>
#include <array>
#include <bit>
#include <cstdint>

namespace hcasim::decode {
namespace {

using namespace std::string_view_literals;

std::u32string from_utf16(std::string_view input, bool big_endian) {
  std::u32string codes;
  for (size_t i = 0; i + 1 < input.size(); i += 2) {
    const auto first = static_cast<uint8_t>(input[i]);
    const auto second = static_cast<uint8_t>(input[i + 1]);
    codes += static_cast<char32_t>(big_endian ? first << 8 | second : second << 8 | first);
  }
  return codes;
}

/// A byte that is not UTF-8 is taken for Latin-1.
std::u32string from_utf8(std::string_view input) {
  const auto continues = [](char byte) { return (byte & 0xc0) == 0x80; };
  std::u32string codes;
  while (!input.empty()) {
    const auto lead = static_cast<uint8_t>(input.front());
    size_t size = std::countl_one(lead);
    char32_t code = lead;
    if (size >= 2 && size <= std::min<size_t>(4, input.size()) &&
        std::ranges::all_of(input.substr(1, size - 1), continues)) {
      code = lead & (0x7f >> size);
      for (const char byte : input.substr(1, size - 1)) code = code << 6 | (byte & 0x3f);
    } else {
      size = 1;
    }
    codes += code;
    input.remove_prefix(size);
  }
  return codes;
}

std::u32string code_points(std::string_view input) {
  if (input.starts_with("\xff\xfe")) return from_utf16(input, false);
  if (input.starts_with("\xfe\xff")) return from_utf16(input, true);

  // Without a mark, UTF-16 shows by the zero in every other byte.
  std::array<size_t, 2> zeros{};
  for (size_t i = 0; i < input.size(); ++i) zeros[i % 2] += input[i] == '\0' ? 1 : 0;
  const bool is_utf16 =
      std::min(zeros[0], zeros[1]) == 0 && zeros[0] + zeros[1] > input.size() * 2 / 5;
  return is_utf16 ? from_utf16(input, zeros[0] != 0) : from_utf8(input);
}

std::string_view ascii_for(char32_t code) {
  if (code == 0xa0 || (code >= 0x2000 && code <= 0x200a) || code == 0x202f || code == 0x3000) {
    return " ";
  }
  if (code == 0xad || (code >= 0x200b && code <= 0x200f) || code == 0x2060 || code == 0xfeff) {
    return "";
  }
  if (code == 0x85 || code == 0x2028 || code == 0x2029) return "\n";
  return code == 0xd7 ? "x" : "?";
}

/// The length of the terminal's colour or cursor sequence at the front, or 0.
size_t escape_length(std::string_view rest) {
  if (!rest.starts_with("\x1b[")) return 0;
  return std::min(rest.find_first_not_of("0123456789;?", 2), rest.size() - 1) + 1;
}

std::string without_markup(std::string_view rest) {
  // JSON logs and rsyslog escape line ends; web pages escape spaces.
  static constexpr std::array kReplacements{
      std::pair{"\r\r\n"sv, "\n"sv}, std::pair{"\r\n"sv, "\n"sv},  std::pair{"\r"sv, "\n"sv},
      std::pair{"\\r\\n"sv, "\n"sv}, std::pair{"\\n"sv, "\n"sv},   std::pair{"#012"sv, "\n"sv},
      std::pair{"<br>"sv, "\n"sv},   std::pair{"<br/>"sv, "\n"sv}, std::pair{"\t"sv, " "sv},
      std::pair{"&nbsp;"sv, " "sv},  std::pair{"\x1a"sv, ""sv}};
  std::string plain;
  while (!rest.empty()) {
    const auto* const known = std::ranges::find_if(
        kReplacements, [&](const auto& pair) { return rest.starts_with(pair.first); });
    size_t used = escape_length(rest);
    if (known != kReplacements.end()) {
      plain += known->second;
      used = known->first.size();
    } else if (used == 0) {
      plain += rest.front();
      used = 1;
    }
    rest.remove_prefix(used);
  }
  return plain;
}

}  // namespace

Result<std::string> plain_text(std::string_view input) {
  std::string ascii;
  for (const char32_t code : code_points(input)) {
    if (code < 0x80) {
      ascii += static_cast<char>(code);
    } else {
      ascii += ascii_for(code);
    }
  }
  // Text may have a stray zero, as after a C string or a crash. Queue entries are full of them.
  const size_t zeros = std::erase(ascii, '\0');
  if (zeros * 8 > ascii.size()) {
    return Error{EINVAL, "the input is binary, not text; pass raw bytes through xxd first"};
  }
  return without_markup(ascii);
}

}  // namespace hcasim::decode
