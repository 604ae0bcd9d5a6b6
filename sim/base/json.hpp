#pragma once

#include <concepts>
#include <cstdint>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

namespace hcasim {

/// Writes one JSON object, on one line.
class Json {
 public:
  /// Bytes that are not UTF-8 become U+FFFD.
  Json& add(std::string_view key, std::string_view value);
  Json& add(std::string_view key, const Json& value) { return add_raw(key, value.str()); }
  Json& add(std::string_view key, const std::vector<Json>& values);

  template <std::integral T>
  Json& add(std::string_view key, T value) {
    if constexpr (std::same_as<T, bool>) {
      return add_raw(key, value ? "true" : "false");
    } else {
      return add_raw(key, std::to_string(value));
    }
  }

  template <class T>
  Json& add(std::string_view key, const std::optional<T>& value) {
    return value ? add(key, *value) : add_raw(key, "null");
  }

  /// As a string, since many readers round numbers to 53 bits.
  Json& add_hex(std::string_view key, uint64_t value);
  Json& add_raw(std::string_view key, std::string_view json);
  Json& add_members_of(const Json& other);

  std::string str() const { return '{' + members_ + '}'; }

 private:
  std::string members_;
};

}  // namespace hcasim
