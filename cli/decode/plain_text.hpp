#pragma once

#include <string>
#include <string_view>

#include "sim/base/result.hpp"

namespace hcasim::decode {

/// Undoes what editors, terminals, browsers and loggers do to text: UTF-16, byte order marks,
/// colours, odd spaces and line ends. The result is ASCII; other characters become '?'.
Result<std::string> plain_text(std::string_view input);

}  // namespace hcasim::decode
