#pragma once

#include <string>
#include <vector>

namespace hcasim::cli {

enum class RulesFormat { Text, Markdown };

/// Prints the rules with these ids, or all, and returns the exit status.
int print_rules(const std::vector<std::string>& ids, RulesFormat format);

}  // namespace hcasim::cli
