#include "cli/decode/decode.hpp"

#include "abi/user_text.hpp"
#include "cli/decode/explainers.hpp"
#include "cli/decode/plain_text.hpp"

namespace hcasim::decode {
namespace {

const char* name_of(Entry entry) { return entry == Entry::Cqe ? "CQE" : "WQE"; }

int likelihood(const Dump& dump, ByteOrder order, const Options& options) {
  const auto judge = options.entry == Entry::Cqe ? cqe_likelihood : wqe_likelihood;
  return judge(dump.in_memory(order), options);
}

Result<ByteOrder> order_of(const Dump& dump, const Options& options) {
  if (options.order != ByteOrder::Unknown) return options.order;
  if (dump.order != ByteOrder::Unknown) return dump.order;
  const int big = likelihood(dump, ByteOrder::Big, options);
  const int little = likelihood(dump, ByteOrder::Little, options);
  if (big != little) return big > little ? ByteOrder::Big : ByteOrder::Little;
  if (dump.in_memory(ByteOrder::Little) == dump.bytes) return ByteOrder::Big;
  return Error{EINVAL, text("the byte order of its {}-byte words is ambiguous; give --byte-order "
                            "big (as libmlx5 prints) or little (as gdb does)",
                            dump.group_size)};
}

Result<std::string> explain_dump(const Dump& dump, const Options& options) {
  const auto explain_entries = options.entry == Entry::Cqe ? explain_cqes : explain_wqes;
  const Result<ByteOrder> order = order_of(dump, options);
  const bool is_little = order && *order == ByteOrder::Little;
  const std::string place =
      text("line {}{}", dump.line, is_little ? ", read as little-endian words" : "");
  // A wrong size is the plainer cause, so it goes first.
  HCASIM_TRY(lines,
             explain_entries(dump.in_memory(order ? *order : ByteOrder::Big), place, options));
  if (!order) return order.error();

  if (dump.announced && dump.announced != options.entry) {
    lines += text("  note: the text before this dump calls it a {}\n", name_of(*dump.announced));
  }
  const ByteOrder other = is_little ? ByteOrder::Big : ByteOrder::Little;
  if (likelihood(dump, *order, options) == 0 && likelihood(dump, other, options) > 0) {
    lines += text(
        "  note: it makes sense with each word reversed; if the words were printed "
        "that way, give --byte-order {}\n",
        is_little ? "big" : "little");
  }
  return std::move(lines);
}

Status check_family(std::string_view plain, const Options& options) {
  const auto mentions = [&](std::string_view word) { return plain.find(word) != plain.npos; };
  if (options.family || !mentions("mlx4") || mentions("mlx5")) return {};
  return Error{EINVAL, "the text mentions mlx4, but the default is mlx5; give --family"};
}

Result<Explanation> try_to_explain(std::string_view input, const Options& options) {
  if (input.size() > kMaxInputBytes) {
    return Error{E2BIG, text("the input is too large; the limit is {} MiB, so cut out the lines "
                             "of the dump",
                             kMaxInputBytes >> 20)};
  }
  HCASIM_TRY(plain, plain_text(input));
  if (abi::trimmed(plain).empty()) return Error{EINVAL, "the input is empty"};
  HCASIM_TRY(dumps, find_dumps(plain));
  if (dumps.empty()) {
    std::string logged = options.entry == Entry::Cqe ? explain_logged_syndromes(plain) : "";
    if (!logged.empty()) return Explanation{std::move(logged)};
    return Error{EINVAL,
                 "no hex dump in the input; expected rows of 2, 4, 8 or 16 hex digits a "
                 "group, leading zeros included"};
  }
  HCASIM_CHECK(check_family(plain, options));

  // The kernel and DPDK log a failed WQE beside its CQE.
  const auto is_other = [&](const Dump& dump) {
    return dump.announced && dump.announced != options.entry;
  };
  if (!std::ranges::all_of(dumps, is_other)) std::erase_if(dumps, is_other);

  Explanation explanation;
  for (const Dump& dump : dumps) {
    if (const auto lines = explain_dump(dump, options)) {
      explanation.text += (explanation.text.empty() ? "" : "\n") + *lines;
    } else {
      explanation.problems.push_back(text("the dump at line {}: {}", dump.line, lines.error().why));
    }
  }
  return explanation;
}

}  // namespace

Explanation explain(std::string_view input, const Options& options) {
  Result<Explanation> explanation = try_to_explain(input, options);
  return explanation ? std::move(*explanation) : Explanation{"", {explanation.error().why}};
}

}  // namespace hcasim::decode
