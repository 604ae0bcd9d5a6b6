#include <array>
#include <charconv>
#include <set>

#include <infiniband/mlx5dv.h>

#include "abi/user_text.hpp"
#include "cli/decode/explainers.hpp"
#include "sim/format/names.hpp"

namespace hcasim::decode {
namespace {

using enum sim::Rule;

/// Both families have the same syndromes.
struct Meaning {
  uint8_t syndrome;
  ibv_wc_status status;
  std::string_view words;
};

constexpr std::array kMeanings{
    Meaning{MLX5_CQE_SYNDROME_LOCAL_LENGTH_ERR, IBV_WC_LOC_LEN_ERR, "local length error"},
    Meaning{MLX5_CQE_SYNDROME_LOCAL_QP_OP_ERR, IBV_WC_LOC_QP_OP_ERR, "local QP operation error"},
    Meaning{MLX5_CQE_SYNDROME_LOCAL_PROT_ERR, IBV_WC_LOC_PROT_ERR, "local protection error"},
    Meaning{MLX5_CQE_SYNDROME_WR_FLUSH_ERR, IBV_WC_WR_FLUSH_ERR, "work request flushed"},
    Meaning{MLX5_CQE_SYNDROME_MW_BIND_ERR, IBV_WC_MW_BIND_ERR, "memory window bind error"},
    Meaning{MLX5_CQE_SYNDROME_BAD_RESP_ERR, IBV_WC_BAD_RESP_ERR, "bad response"},
    Meaning{MLX5_CQE_SYNDROME_LOCAL_ACCESS_ERR, IBV_WC_LOC_ACCESS_ERR, "local access error"},
    Meaning{MLX5_CQE_SYNDROME_REMOTE_INVAL_REQ_ERR, IBV_WC_REM_INV_REQ_ERR,
            "remote invalid request"},
    Meaning{MLX5_CQE_SYNDROME_REMOTE_ACCESS_ERR, IBV_WC_REM_ACCESS_ERR, "remote access error"},
    Meaning{MLX5_CQE_SYNDROME_REMOTE_OP_ERR, IBV_WC_REM_OP_ERR, "remote operation error"},
    Meaning{MLX5_CQE_SYNDROME_TRANSPORT_RETRY_EXC_ERR, IBV_WC_RETRY_EXC_ERR,
            "transport retries exceeded"},
    Meaning{MLX5_CQE_SYNDROME_RNR_RETRY_EXC_ERR, IBV_WC_RNR_RETRY_EXC_ERR, "RNR retries exceeded"},
    Meaning{MLX5_CQE_SYNDROME_REMOTE_ABORTED_ERR, IBV_WC_REM_ABORT_ERR, "remote abort"},
};

/// Vendor syndromes are undocumented. These are the causes in public reports from real adapters.
struct Sighting {
  ibv_wc_status status;
  uint8_t vendor;
  std::string_view cause;
};

constexpr std::array kSightings{
    Sighting{IBV_WC_LOC_PROT_ERR, 0x32, "a bad lkey in a receive"},
    Sighting{IBV_WC_LOC_PROT_ERR, 0x33, "a READ into a region without local write access"},
    Sighting{IBV_WC_LOC_PROT_ERR, 0x51, "memory that PCIe cannot reach, usually a GPU's (ACS)"},
    Sighting{IBV_WC_LOC_PROT_ERR, 0x52, "an invalid lkey in a send"},
    Sighting{IBV_WC_LOC_PROT_ERR, 0x53, "a segment that runs past its region"},
    Sighting{IBV_WC_WR_FLUSH_ERR, 0xf5, "the oldest send of a QP that software moved to error"},
    Sighting{IBV_WC_WR_FLUSH_ERR, 0xf9, "a QP already in error; look for an earlier CQE"},
    Sighting{IBV_WC_REM_INV_REQ_ERR, 0x8a,
             "an operation that the responder's QP forbids, or path MTUs that differ"},
    Sighting{IBV_WC_REM_ACCESS_ERR, 0x88, "a bad rkey, or an address outside the remote region"},
    Sighting{IBV_WC_RETRY_EXC_ERR, 0x81, "a peer QP that is in error or gone"},
    Sighting{IBV_WC_RNR_RETRY_EXC_ERR, 0x87, "a responder with no receive posted"},
};

const Meaning* meaning_of(uint8_t syndrome) {
  const auto* const found = std::ranges::find(kMeanings, syndrome, &Meaning::syndrome);
  return found != kMeanings.end() ? found : nullptr;
}

/// Whether breaking `rule` gives either side a CQE with this status.
bool can_cause(const sim::RuleInfo& rule, ibv_wc_status status) {
  if (rule.severity != sim::Severity::Error) return false;
  if (status == IBV_WC_REM_ACCESS_ERR) return rule.syndrome.status == IBV_WC_LOC_ACCESS_ERR;
  if (status == IBV_WC_REM_OP_ERR) return rule.rule == ReceiveLkey;
  if (status == IBV_WC_REM_INV_REQ_ERR && rule.rule == ReceiveTooSmall) return true;
  return rule.syndrome.status == status;
}

std::string suspects(ibv_wc_status status, uint8_t vendor) {
  std::string all;
  std::string exact;
  for (const sim::RuleInfo& rule : sim::rules()) {
    if (!can_cause(rule, status)) continue;
    const std::string line = text("    [{}] {}\n", rule.id, rule.fix);
    all += line;
    if (status == IBV_WC_LOC_PROT_ERR && rule.syndrome.vendor == vendor) exact += line;
  }
  return all.empty()
             ? ""
             : "  rules that lead to it, and their fixes:\n" + (exact.empty() ? all : exact);
}

/// The number after the first `key` in `line`.
std::optional<uint8_t> byte_after(std::string_view line, std::string_view key) {
  const size_t place = line.find(key);
  if (place == std::string_view::npos) return std::nullopt;
  line.remove_prefix(place + key.size());
  uint8_t value = 0;
  if (std::from_chars(line.data(), line.data() + line.size(), value, 16).ec != std::errc{}) {
    return std::nullopt;
  }
  return value;
}

}  // namespace

bool is_known_syndrome(uint8_t syndrome) { return meaning_of(syndrome) != nullptr; }

std::string explain_syndromes(uint8_t syndrome, uint8_t vendor, std::optional<uint8_t> hardware) {
  const Meaning* const meaning = meaning_of(syndrome);
  const auto* const seen = std::ranges::find_if(kSightings, [&](const Sighting& sighting) {
    return meaning != nullptr && sighting.status == meaning->status && sighting.vendor == vendor;
  });
  std::string lines =
      field("syndrome", meaning == nullptr ? text("{:#04x}, unknown", syndrome)
                                           : text("{:#04x}, {} (IBV_WC_{})", syndrome,
                                                  meaning->words, sim::name_of(meaning->status)));
  lines += field("vendor syndrome", seen == kSightings.end()
                                        ? text("{:#04x}, no cause is publicly known", vendor)
                                        : text("{:#04x}, seen for {}", vendor, seen->cause));
  if (hardware) lines += field("hardware syndrome", text("{:#04x}", *hardware));
  return meaning == nullptr ? lines : lines + suspects(meaning->status, vendor);
}

std::string explain_logged_syndromes(std::string_view plain) {
  // As UCX and mlx5_ib word them.
  struct Wording {
    std::string_view syndrome;
    std::string_view vendor;
  };
  constexpr std::array kWordings{Wording{"(synd 0x", " vend 0x"},
                                 Wording{"syndrome 0x", ", vendor syndrome 0x"}};
  std::string lower(plain);
  for (char& letter : lower) letter |= letter >= 'A' && letter <= 'Z' ? 0x20 : 0;

  std::string lines;
  std::set<std::pair<uint8_t, uint8_t>> explained;
  for (const std::string_view line : abi::split(lower, "\n")) {
    for (const Wording& wording : kWordings) {
      const auto syndrome = byte_after(line, wording.syndrome);
      const auto vendor = byte_after(line, wording.vendor);
      if (!syndrome || !vendor || !explained.emplace(*syndrome, *vendor).second) continue;
      lines += text("{}error CQE, logged without its bytes\n{}", lines.empty() ? "" : "\n",
                    explain_syndromes(*syndrome, *vendor, std::nullopt));
    }
  }
  return lines;
}

}  // namespace hcasim::decode
