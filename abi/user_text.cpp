#include "abi/user_text.hpp"

#include <algorithm>

#include "sim/base/text.hpp"

namespace hcasim::abi {

std::string_view trimmed(std::string_view value) {
  constexpr std::string_view kBlank = " \t\r\n";
  const size_t first = value.find_first_not_of(kBlank);
  if (first == std::string_view::npos) return {};
  return value.substr(first, value.find_last_not_of(kBlank) - first + 1);
}

std::vector<std::string_view> split(std::string_view value, std::string_view separators) {
  std::vector<std::string_view> parts;
  for (size_t start = 0; start < value.size();) {
    const size_t end = std::min(value.find_first_of(separators, start), value.size());
    const std::string_view part = trimmed(value.substr(start, end - start));
    if (!part.empty()) parts.push_back(part);
    start = end + 1;
  }
  return parts;
}

std::string join(const std::vector<std::string>& parts, std::string_view separator) {
  std::string whole;
  for (const std::string& part : parts) {
    if (&part != &parts.front()) whole += separator;
    whole += part;
  }
  return whole;
}

std::string in_quotes(std::string_view value) {
  constexpr size_t kLongest = 200;
  std::string shown;
  for (const char letter : value.substr(0, kLongest)) {
    const auto code = static_cast<unsigned char>(letter);
    shown += code < ' ' ? text("\\x{:02x}", code) : std::string(1, letter);
  }
  return text("'{}{}'", shown, value.size() > kLongest ? "..." : "");
}

}  // namespace hcasim::abi
