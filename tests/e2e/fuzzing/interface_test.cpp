// hcasim/fuzz.h. That well-formed WQEs decode is for providers_test.cpp to show.

#include <endian.h>
#include <linux/filter.h>
#include <linux/seccomp.h>
#include <sys/prctl.h>
#include <sys/syscall.h>
#include <unistd.h>

#include <algorithm>
#include <filesystem>
#include <random>

#include <gmock/gmock.h>
#include <hcasim/fuzz.h>
#include <infiniband/mlx4dv.h>
#include <infiniband/mlx5dv.h>

namespace hcasim::test {
namespace {

using testing::ElementsAre;
using testing::HasSubstr;
using testing::IsEmpty;

using Bytes = std::vector<uint8_t>;
using Words = std::vector<uint32_t>;

constexpr size_t kSize = 4096;
constexpr uint32_t kImmediate = 0x1234'5678;
constexpr size_t kSizeByte = 7;

std::vector<std::string> rules_of(const hcasim_violation* violation) {
  std::vector<std::string> rules;
  for (; violation != nullptr; violation = violation->next) rules.emplace_back(violation->rule);
  return rules;
}

Bytes bytes_at(const uint8_t* start, size_t length = kSize) { return {start, start + length}; }

Words operator+(Words first, const Words& second) {
  first.insert(first.end(), second.begin(), second.end());
  return first;
}

Words words_of(const uint8_t* address) {
  const auto number = reinterpret_cast<uint64_t>(address);
  return {static_cast<uint32_t>(number >> 32), static_cast<uint32_t>(number)};
}

struct Kind {
  hcasim_family family;
  ibv_qp_type type;
  const char* name;
};

class PairTest : public testing::TestWithParam<Kind> {
 protected:
  ~PairTest() override { hcasim_destroy_pair(pair_); }

  static bool is_mlx5() { return GetParam().family == HCASIM_MLX5; }
  static bool is(ibv_qp_type type) { return GetParam().type == type; }

  Words local(size_t offset, uint32_t length) const {
    return Words{length, pair_->lkey} + words_of(pair_->local + offset);
  }
  Words remote(size_t offset) const {
    return words_of(pair_->remote + offset) + Words{pair_->rkey, 0};
  }

  Words addressing() const {
    if (is(IBV_QPT_XRC_SEND) && is_mlx5()) return {pair_->remote_srqn, 0, 0, 0};
    if (!is(IBV_QPT_UD)) return {};
    if (is_mlx5()) return {pair_->remote_qkey, 0, pair_->remote_qpn, pair_->remote_lid};
    return Words{1U << 24 | pair_->pdn, pair_->remote_lid} + Words(6) +
           Words{pair_->remote_qpn, pair_->remote_qkey, 0, 0};
  }

  /// The families share these opcodes' numbers.
  Bytes wqe(uint8_t opcode, const Words& segments, bool signaled = true) const {
    const Words rest = addressing() + segments;
    const uint32_t units = 1 + rest.size() / 4;
    const uint32_t flags =
        is_mlx5() ? uint32_t{MLX5_WQE_CTRL_CQ_UPDATE} : uint32_t{MLX4_WQE_CTRL_CQ_UPDATE};
    Words words = is_mlx5()
                      ? Words{(pair_->index & 0xffff) << 8 | opcode, pair_->qp_num << 8 | units, 0}
                      : Words{opcode, units, pair_->remote_srqn << 8};
    if (signaled) words.back() |= flags;
    words = words + Words{kImmediate} + rest;
    for (uint32_t& word : words) word = htobe32(word);
    return bytes_at(reinterpret_cast<uint8_t*>(words.data()), words.size() * 4);
  }
  Bytes send(uint32_t length) const { return wqe(MLX5_OPCODE_SEND, local(0, length)); }

  const hcasim_outcome& execute(const Bytes& bytes) {
    return *hcasim_execute_wqe(pair_, bytes.data(), bytes.size());
  }
  const hcasim_request& decode(const Bytes& bytes) const {
    return *hcasim_decode_wqe(GetParam().family, GetParam().type, pair_->qp_num, pair_->index,
                              bytes.data(), bytes.size());
  }

  static testing::AssertionResult has_status(const hcasim_outcome& outcome, ibv_wc_status status) {
    if (outcome.sent == nullptr) return testing::AssertionFailure() << "no completion";
    return testing::AssertionResult(outcome.sent->status == status)
           << "status " << outcome.sent->status << ' '
           << (outcome.violation != nullptr ? outcome.violation->detail : "");
  }
  static testing::AssertionResult succeeds(const hcasim_outcome& outcome) {
    if (outcome.violation != nullptr) {
      return testing::AssertionFailure() << outcome.violation->detail;
    }
    return has_status(outcome, IBV_WC_SUCCESS);
  }

  hcasim_pair* pair_ = hcasim_create_pair(GetParam().family, GetParam().type, kSize);
};

class AnyPair : public PairTest {};
class ReliablePair : public PairTest {};

const std::vector<Kind> kKinds{
    {HCASIM_MLX5, IBV_QPT_RC, "mlx5_rc"},        {HCASIM_MLX4, IBV_QPT_RC, "mlx4_rc"},
    {HCASIM_MLX5, IBV_QPT_XRC_SEND, "mlx5_xrc"}, {HCASIM_MLX4, IBV_QPT_XRC_SEND, "mlx4_xrc"},
    {HCASIM_MLX5, IBV_QPT_UC, "mlx5_uc"},        {HCASIM_MLX4, IBV_QPT_UC, "mlx4_uc"},
    {HCASIM_MLX5, IBV_QPT_UD, "mlx5_ud"},        {HCASIM_MLX4, IBV_QPT_UD, "mlx4_ud"}};
std::string name_of(const testing::TestParamInfo<Kind>& info) { return info.param.name; }
INSTANTIATE_TEST_SUITE_P(, AnyPair, testing::ValuesIn(kKinds), name_of);
INSTANTIATE_TEST_SUITE_P(, ReliablePair, testing::ValuesIn(kKinds.begin(), kKinds.begin() + 4),
                         name_of);

TEST_P(AnyPair, DeliversASendAsLongAsItsBuffer) {
  const hcasim_outcome& outcome = execute(wqe(MLX5_OPCODE_SEND_IMM, local(0, kSize)));
  ASSERT_TRUE(succeeds(outcome));
  EXPECT_EQ(outcome.sent->opcode, IBV_WC_SEND);
  ASSERT_NE(outcome.received, nullptr);
  EXPECT_EQ(outcome.received->opcode, IBV_WC_RECV);
  EXPECT_EQ(outcome.received->wc_flags, IBV_WC_WITH_IMM);
  EXPECT_EQ(be32toh(outcome.received->imm_data), kImmediate);
  EXPECT_EQ(outcome.received->byte_len, kSize + (is(IBV_QPT_UD) ? sizeof(ibv_grh) : 0));
  EXPECT_EQ(bytes_at(outcome.message, outcome.message_length), bytes_at(pair_->local));
}

TEST_P(AnyPair, TakesWqesOfAnySizeForMoreThanSixteenBitsOfBlocks) {
  Words list;
  for (uint32_t round = 0; pair_->index < 0x10100; ++round) {
    const uint32_t count = round % 57 + 1;
    if (count == 1) list.clear();
    list = std::move(list) + local(count - 1, 1);
    const uint16_t index = pair_->index;
    const hcasim_outcome& outcome = execute(wqe(MLX5_OPCODE_SEND, list));
    ASSERT_TRUE(succeeds(outcome)) << "at " << index;
    ASSERT_EQ(outcome.sent->wr_id, index);
    ASSERT_EQ(bytes_at(outcome.message, outcome.message_length), bytes_at(pair_->local, count));
  }
}

TEST_P(AnyPair, GivesAnUnsignaledWqeNoCompletion) {
  const hcasim_outcome& outcome = execute(wqe(MLX5_OPCODE_SEND, local(0, 8), false));
  EXPECT_EQ(outcome.sent, nullptr);
  EXPECT_EQ(outcome.message_length, 8U);
}

TEST_P(AnyPair, ReportsABrokenRuleEachTimeAndFlushesUntilItIsReset) {
  for (int round = 0; round < 10; ++round) {
    const hcasim_outcome& outcome = execute(wqe(MLX5_OPCODE_SEND, local(kSize - 7, 8)));
    ASSERT_THAT(rules_of(outcome.violation), ElementsAre("lkey-range"));
    EXPECT_EQ(outcome.violation->severity, HCASIM_SEVERITY_ERROR);
    EXPECT_THAT(outcome.violation->detail, HasSubstr("+ 8 leaves the range"));
    EXPECT_TRUE(has_status(outcome, IBV_WC_LOC_PROT_ERR));
    EXPECT_TRUE(has_status(execute(send(8)), IBV_WC_WR_FLUSH_ERR));
    hcasim_reset_pair(pair_);
    EXPECT_TRUE(succeeds(execute(send(8))));
  }
  EXPECT_EQ(hcasim_report_count(), 0U);
}

TEST_P(AnyPair, RefusesAWqeThatClaimsMoreThanWasGiven) {
  const Bytes whole = send(8);
  for (size_t size = 0; size < whole.size(); ++size) {
    const Bytes part = bytes_at(whole.data(), size);
    EXPECT_THAT(rules_of(decode(part).violation), ElementsAre("wqe-size"));
    EXPECT_THAT(rules_of(execute(part).violation), ElementsAre("wqe-size"));
  }
  EXPECT_EQ(decode(whole).wqe_size, whole.size());
  EXPECT_TRUE(succeeds(execute(whole)));
}

TEST_P(AnyPair, RejectsWhatDecodingRejectsAndForgetsEachInput) {
  const auto trace = [&](const Bytes& bytes) {
    hcasim_reset_pair(pair_);
    const hcasim_outcome& outcome = execute(bytes);
    return std::tuple(rules_of(outcome.violation), outcome.sent ? outcome.sent->status : -1,
                      bytes_at(outcome.message, outcome.message_length), bytes_at(pair_->local),
                      bytes_at(pair_->remote));
  };
  const std::vector<Bytes> valid{send(100), wqe(MLX5_OPCODE_RDMA_WRITE, remote(0) + local(0, 2000)),
                                 wqe(MLX5_OPCODE_RDMA_READ, remote(0) + local(0, 2000))};
  std::mt19937 random(1);
  Bytes previous = valid[0];
  auto previous_trace = trace(previous);
  for (int round = 0; round < 1000; ++round) {
    Bytes bytes = valid[random() % valid.size()];
    bytes[random() % bytes.size()] ^= 1 << random() % 8;
    hcasim_reset_pair(pair_);
    const std::vector<std::string> malformed = rules_of(decode(bytes).violation);
    auto this_trace = trace(bytes);
    if (!malformed.empty()) {
      ASSERT_THAT(std::get<0>(this_trace), testing::Contains(malformed[0])) << "round " << round;
    }
    ASSERT_EQ(trace(previous), previous_trace) << "round " << round;
    previous = std::move(bytes);
    previous_trace = std::move(this_trace);
  }
}

/// Kills the process at any system call but its exit.
bool forbid_system_calls() {
  std::array<sock_filter, 4> code{{BPF_STMT(BPF_LD | BPF_W | BPF_ABS, offsetof(seccomp_data, nr)),
                                   BPF_JUMP(BPF_JMP | BPF_JEQ | BPF_K, SYS_exit_group, 0, 1),
                                   BPF_STMT(BPF_RET | BPF_K, SECCOMP_RET_ALLOW),
                                   BPF_STMT(BPF_RET | BPF_K, SECCOMP_RET_KILL_PROCESS)}};
  const sock_fprog program{code.size(), code.data()};
  return prctl(PR_SET_NO_NEW_PRIVS, 1, 0, 0, 0) == 0 &&
         prctl(PR_SET_SECCOMP, SECCOMP_MODE_FILTER, &program) == 0;
}

TEST_P(AnyPair, NeedsNoThreadAndNoSystemCall) {
  const std::vector<Bytes> inputs{send(100), send(kSize + 1), wqe(0x1f, {}),
                                  wqe(MLX5_OPCODE_RDMA_WRITE, remote(1) + local(0, kSize))};
  const auto fuzz = [&] {
    for (const Bytes& input : inputs) {
      hcasim_reset_pair(pair_);
      decode(input);
      execute(input);
    }
  };
  fuzz();
  EXPECT_EQ(std::distance(std::filesystem::directory_iterator("/proc/self/task"), {}), 1);
  const auto fuzz_confined = [&] {
    if (!forbid_system_calls()) _exit(1);
    for (int round = 0; round < 2000; ++round) fuzz();
    _exit(0);
  };
  EXPECT_EXIT(fuzz_confined(), testing::ExitedWithCode(0), "");
}

TEST_P(ReliablePair, MovesExactlyTheBytesAskedForAndRestoresThem) {
  const Bytes local_before = bytes_at(pair_->local);
  const Bytes remote_before = bytes_at(pair_->remote);
  EXPECT_TRUE(std::ranges::all_of(local_before, [](uint8_t byte) { return byte % 2 == 1; }));
  EXPECT_TRUE(std::ranges::all_of(remote_before, [](uint8_t byte) { return byte % 2 == 0; }));

  const hcasim_outcome& written =
      execute(wqe(MLX5_OPCODE_RDMA_WRITE_IMM, remote(5) + local(9, 2000)));
  ASSERT_TRUE(succeeds(written));
  EXPECT_EQ(written.sent->opcode, IBV_WC_RDMA_WRITE);
  ASSERT_NE(written.received, nullptr);
  EXPECT_EQ(written.received->opcode, IBV_WC_RECV_RDMA_WITH_IMM);
  EXPECT_EQ(written.message_length, 0U);
  Bytes expected = remote_before;
  std::copy_n(&local_before[9], 2000, &expected[5]);
  EXPECT_EQ(bytes_at(pair_->remote), expected);

  const hcasim_outcome& read = execute(wqe(MLX5_OPCODE_RDMA_READ, remote(2500) + local(1, 1500)));
  ASSERT_TRUE(succeeds(read));
  EXPECT_EQ(read.sent->opcode, IBV_WC_RDMA_READ);
  EXPECT_EQ(read.received, nullptr);
  expected = local_before;
  std::copy_n(&remote_before[2500], 1500, &expected[1]);
  EXPECT_EQ(bytes_at(pair_->local), expected);

  hcasim_reset_pair(pair_);
  EXPECT_EQ(pair_->index, 0U);
  EXPECT_EQ(bytes_at(pair_->local), local_before);
  EXPECT_EQ(bytes_at(pair_->remote), remote_before);
}

TEST_P(ReliablePair, AddsAtomically) {
  auto& counter = *reinterpret_cast<uint64_t*>(pair_->remote + 8);
  counter = 40;
  const hcasim_outcome& outcome =
      execute(wqe(MLX5_OPCODE_ATOMIC_FA, remote(8) + Words{0, 2, 0, 0} + local(0, 8)));
  ASSERT_TRUE(succeeds(outcome));
  EXPECT_EQ(outcome.sent->opcode, IBV_WC_FETCH_ADD);
  EXPECT_EQ(counter, 42U);
  EXPECT_EQ(*reinterpret_cast<uint64_t*>(pair_->local), 40U);
}

TEST_P(ReliablePair, RefusesTheKeyOfTheWrongEnd) {
  const Words own_memory = words_of(pair_->local) + Words{pair_->lkey, 0};
  const hcasim_outcome& outcome = execute(wqe(MLX5_OPCODE_RDMA_WRITE, own_memory + local(0, 8)));
  EXPECT_THAT(rules_of(outcome.violation), ElementsAre("rkey-invalid"));
  EXPECT_TRUE(has_status(outcome, IBV_WC_REM_ACCESS_ERR));
}

TEST_P(ReliablePair, FailsBothEndsOfASendThatIsTooLong) {
  const hcasim_outcome& outcome = execute(wqe(MLX5_OPCODE_SEND, local(0, kSize) + local(0, 1)));
  EXPECT_THAT(rules_of(outcome.violation), ElementsAre("receive-too-small"));
  EXPECT_TRUE(has_status(outcome, IBV_WC_REM_INV_REQ_ERR));
  ASSERT_NE(outcome.received, nullptr);
  EXPECT_EQ(outcome.received->status, IBV_WC_LOC_LEN_ERR);
  EXPECT_EQ(outcome.message_length, 0U);
  hcasim_reset_pair(pair_);
  EXPECT_TRUE(succeeds(execute(send(kSize))));
}

TEST_P(ReliablePair, RejectsASizeOfZero) {
  Bytes bytes = send(8);
  bytes[kSizeByte] = 0;
  EXPECT_THAT(rules_of(decode(bytes).violation), ElementsAre("wqe-size"));
  EXPECT_TRUE(has_status(execute(bytes), IBV_WC_LOC_QP_OP_ERR));
}

TEST(Decoding, ChecksAnMlx5WqeAgainstItsQpAndTheLowBitsOfItsIndex) {
  mlx5_wqe_ctrl_seg nop{};
  mlx5dv_set_ctrl_seg(&nop, 7, MLX5_OPCODE_NOP, 0, 0x123, 0, 1, 0, 0);
  const auto decode = [&](uint32_t qp, uint32_t index) {
    return hcasim_decode_wqe(HCASIM_MLX5, IBV_QPT_RC, qp, index, &nop, sizeof nop);
  };
  EXPECT_THAT(rules_of(decode(0x123, 8)->violation), ElementsAre("wqe-index"));
  EXPECT_THAT(rules_of(decode(0x124, 7)->violation), ElementsAre("wqe-qp-number"));
  EXPECT_THAT(rules_of(decode(0x123, 0x10007)->violation), IsEmpty());
  EXPECT_EQ(decode(0x123, 7)->opcode, HCASIM_WR_NOP);
}

TEST(FuzzingArguments, AreRefusedWithTheirCause) {
  EXPECT_EQ(hcasim_create_pair(hcasim_family(6), IBV_QPT_RC, 1), nullptr);
  EXPECT_THAT(hcasim_last_error(), HasSubstr("family 6"));
  EXPECT_EQ(hcasim_create_pair(HCASIM_MLX5, IBV_QPT_XRC_RECV, 1), nullptr);
  EXPECT_THAT(hcasim_last_error(), HasSubstr("IBV_QPT_XRC_SEND"));
  for (const size_t size : {size_t{0}, SIZE_MAX}) {
    EXPECT_EQ(hcasim_create_pair(HCASIM_MLX5, IBV_QPT_RC, size), nullptr);
    EXPECT_THAT(hcasim_last_error(), HasSubstr("bytes, not " + std::to_string(size)));
  }
  EXPECT_EQ(hcasim_decode_wqe(HCASIM_MLX4, IBV_QPT_RC, 1U << 24, 0, "", 0), nullptr);
  EXPECT_THAT(hcasim_last_error(), HasSubstr("24 bits"));
  EXPECT_NE(hcasim_decode_wqe(HCASIM_MLX4, IBV_QPT_RC, 1, 0, nullptr, 64)->violation, nullptr);
  EXPECT_EQ(hcasim_execute_wqe(nullptr, "", 0), nullptr);
  EXPECT_THAT(hcasim_last_error(), HasSubstr("NULL"));
}

}  // namespace
}  // namespace hcasim::test
