// Anything pasted into `hcasim decode`: any text, and any bytes printed as a dump and then spoilt.

#include <algorithm>

#include "cli/decode/decode.hpp"
#include "tests/fuzz/input.hpp"

namespace hcasim::fuzz {
namespace {

decode::Options pick_options(Input& input) {
  decode::Options options{.entry = decode::Entry(input.flag()),
                          .order = decode::ByteOrder(input.below(3))};
  if (input.flag()) options.family = sim::Family(input.flag());
  if (input.flag()) options.service = sim::Service(input.below(4));
  if (input.rarely()) options.cqe_size = input.power_of_two(5, 7);
  return options;
}

void append_text(Input& input, size_t most, std::string& pasted) {
  for (const std::byte byte : input.bytes(most)) pasted += static_cast<char>(byte);
}

void append_dump(Input& input, std::string& pasted) {
  const size_t group_size = input.power_of_two(0, 4);
  const char* const before_group = input.one_of({" ", " 0x", ", ", ":"});
  const bool has_offsets = input.flag();
  Buffer bytes = input.bytes(1100);
  bytes.resize(round_up(bytes.size(), input.power_of_two(4, 6)));
  for (size_t i = 0; i < bytes.size(); ++i) {
    if (i % 16 == 0) pasted += has_offsets ? text("\n{:08x}:", i) : "\n";
    if (i % group_size == 0) pasted += before_group;
    pasted += "0123456789abcdef"[std::to_integer<int>(bytes[i]) >> 4];
    pasted += "0123456789abcdef"[std::to_integer<int>(bytes[i]) & 15];
  }
  pasted += '\n';
}

void require_harmless(const std::string& output) {
  const auto controls_terminal = [](char c) { return c != '\n' && c >= 0 && (c < ' ' || c > '~'); };
  require(std::ranges::none_of(output, controls_terminal), "the output has a control character");
}

}  // namespace

void run(Input& input) {
  const decode::Options options = pick_options(input);
  std::string pasted;
  do {
    input.flag() ? append_text(input, 255, pasted) : append_dump(input, pasted);
    input.rarely_scribble(std::as_writable_bytes(std::span(pasted)));
  } while (!input.is_spent());

  // With no zero after it, so that reading past the end shows.
  const std::vector<char> exact(pasted.begin(), pasted.end());
  const decode::Explanation explanation = decode::explain({exact.data(), exact.size()}, options);
  require(!explanation.text.empty() || !explanation.problems.empty(), "there is no answer at all");
  require_harmless(explanation.text);
  for (const std::string& problem : explanation.problems) require_harmless(problem);
}

}  // namespace hcasim::fuzz
