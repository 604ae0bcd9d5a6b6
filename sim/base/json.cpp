#include "sim/base/json.hpp"

#include <bit>

#include "sim/base/text.hpp"

namespace hcasim {
namespace {

/// How many bytes the character at the front has, or 0 if it is not UTF-8.
size_t utf8_length(std::string_view bytes) {
  const auto lead = static_cast<uint8_t>(bytes.front());
  if (lead < 0x80) return 1;
  const size_t length = std::countl_one(lead);
  if (lead < 0xc2 || lead > 0xf4 || length > bytes.size()) return 0;
  for (const char byte : bytes.substr(1, length - 1)) {
    if ((byte & 0xc0) != 0x80) return 0;
  }
  // Overlong forms, surrogates, and what lies past U+10FFFF.
  const auto second = static_cast<uint8_t>(bytes[1]);
  const bool too_low = (lead == 0xe0 && second < 0xa0) || (lead == 0xf0 && second < 0x90);
  const bool too_high = (lead == 0xed && second > 0x9f) || (lead == 0xf4 && second > 0x8f);
  return too_low || too_high ? 0 : length;
}

}  // namespace

Json& Json::add(std::string_view key, std::string_view value) {
  std::string quoted = "\"";
  while (!value.empty()) {
    const size_t length = utf8_length(value);
    const auto first = static_cast<uint8_t>(value.front());
    if (length == 0 || first < ' ') {
      quoted += text("\\u{:04x}", length == 0 ? 0xfffd : first);
    } else {
      if (first == '"' || first == '\\') quoted += '\\';
      quoted += value.substr(0, length);
    }
    value.remove_prefix(length == 0 ? 1 : length);
  }
  return add_raw(key, quoted + '"');
}

Json& Json::add(std::string_view key, const std::vector<Json>& values) {
  std::string array = "[";
  for (const Json& value : values) {
    if (&value != &values.front()) array += ',';
    array += value.str();
  }
  return add_raw(key, array + ']');
}

Json& Json::add_hex(std::string_view key, uint64_t value) {
  return add_raw(key, text("\"{:#x}\"", value));
}

Json& Json::add_raw(std::string_view key, std::string_view json) {
  members_.append(members_.empty() ? "\"" : ",\"").append(key).append("\":").append(json);
  return *this;
}

Json& Json::add_members_of(const Json& other) {
  if (!members_.empty() && !other.members_.empty()) members_ += ',';
  members_ += other.members_;
  return *this;
}

}  // namespace hcasim
