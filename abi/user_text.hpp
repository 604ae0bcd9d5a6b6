#pragma once

#include <cstdint>
#include <string>
#include <string_view>
#include <vector>

#include "sim/base/result.hpp"

namespace hcasim::abi {

std::string_view trimmed(std::string_view value);

/// The parts between any of `separators`, trimmed, without the blank ones.
std::vector<std::string_view> split(std::string_view value, std::string_view separators);

std::string join(const std::vector<std::string>& parts, std::string_view separator);

/// In quotes, on one line and of bounded length, for a message.
std::string in_quotes(std::string_view value);

/// Makes "ConnectX-6" and "connectx6" the same word, in any locale.
std::string folded(std::string_view value);

/// The place of `value` among `valid`, or an error that lists them.
Result<size_t> choose(std::string_view what, std::string_view value,
                      const std::vector<std::string>& valid);

/// Decimal, or hexadecimal after 0x.
Result<uint64_t> parse_number(std::string_view value, uint64_t largest = UINT64_MAX);

}  // namespace hcasim::abi
