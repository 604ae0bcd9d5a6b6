// What `hcasim decode` says of CQEs and WQEs, and its command line.

#include "tests/observe/dump_samples.hpp"
#include "tests/process/process.hpp"
#include "tests/process/temp_dir.hpp"

namespace hcasim::test {
namespace {

using decode::Entry;
using testing::HasSubstr;
using testing::Not;

constexpr decode::Options kMlx4Cqe{.entry = Entry::Cqe, .family = sim::Family::Mlx4};
constexpr decode::Options kMlx4Wqe{.entry = Entry::Wqe, .family = sim::Family::Mlx4};
const std::string kZeros = "00000000 00000000 00000000 00000000\n";
const std::string kPointer = "00000040 00000b02 00007f00 00002000\n";

/// Runs of spaces count as one.
void expect_phrases(const std::string& input, const decode::Options& options,
                    const std::vector<std::string>& phrases) {
  std::string lines = explained(input, options);
  while (lines.find("  ") != std::string::npos) lines = replaced(lines, "  ", " ");
  for (const std::string& phrase : phrases) EXPECT_THAT(lines, HasSubstr(phrase));
}

std::string mlx5_cqe_ending(const std::string& last_row) {
  return kZeros + kZeros + kZeros + last_row + "\n";
}

TEST(DecodeCqe, Errors) {
  expect_phrases(
      kRefusedRead, kCqe,
      {"send failed", "QP 0x1234\n", "WQE index 7 ", "0x10, READ", "IBV_WC_REM_ACCESS_ERR",
       "0x88, seen for a bad rkey", "[rkey-invalid]", "[rkey-range]"});
  const std::string bad_key = mlx5_cqe_ending("00000000 93005204 0a000100 c09200d2");
  expect_phrases(
      bad_key, kCqe,
      {"local protection", "hardware syndrome 0x93", "0x0a, SEND", "(0xc092)", "[lkey-invalid]"});
  EXPECT_THAT(explained(bad_key, kCqe), Not(HasSubstr("[lkey-range]")));
  expect_phrases(mlx5_cqe_ending("00000000 9d005304 0a000100 001900d2"), kCqe, {"[lkey-range]"});
  expect_phrases(mlx5_cqe_ending("00000000 0000f905 00000100 000300e1"), kCqe,
                 {"receive failed", "flushed", "look for an earlier CQE", "owner bit 1"});
  expect_phrases(mlx5_cqe_ending("00000000 00001177 0a000100 000000d0"), kCqe,
                 {"0x77, unknown", "0x11, no cause is publicly known"});
}

TEST(DecodeCqe, Successes) {
  expect_phrases(kZeros +
                     "00000000 00000009 13000456 00000000\n"
                     "00000000 cafef00d 00000000 00000400\n"
                     "00000000 000003e8 00000123 00020030\n",
                 kCqe,
                 {"SEND with immediate", "immediate 0xcafef00d", "byte count 1024",
                  "timestamp 1000", "LID 0x9, QP 0x456, SL 3, with a GRH"});
  expect_phrases(mlx5_cqe_ending("00000000 00000001 25000123 00020000"), kCqe,
                 {"send succeeded", "0x25, UMR"});
}

TEST(DecodeCqe, EntriesThatWereNeverWritten) {
  expect_phrases(mlx5_cqe_ending("00000000 00000000 00000000 000000f0"), kCqe, {"invalid"});
  expect_phrases(mlx5_cqe_ending(kZeros), kCqe, {"all zeros"});
}

TEST(DecodeCqe, LargeEntriesAndSeveral) {
  expect_phrases(mlx5_cqe_ending(kZeros) + kRefusedRead, kCqe, {"CQE of 128 bytes", "send failed"});
  expect_phrases(kRefusedRead + mlx5_cqe_ending("00000000 00000001 00000123 00020028"), kCqe,
                 {"CQE of 128 bytes", "data in the first half"});
  expect_phrases(kRefusedRead + kRefusedRead, kCqe, {"CQE 1/2", "CQE 2/2", "--cqe-size 128"});
  expect_phrases(kRefusedRead + kRefusedRead, {.cqe_size = 128}, {"CQE of 128 bytes"});
  EXPECT_THAT(refusal(kRefusedRead, {.cqe_size = 32}), HasSubstr("64 or 128 bytes, not 32"));
}

TEST(DecodeCqe, Mlx4) {
  const std::string error =
      "00000048 00000000 00000000 00000000 00000000 00000000 00058115 000000de";
  expect_phrases("[ 9.1] CQE contents " + error, kMlx4Cqe,
                 {"mlx4 CQE of 32", "send failed", "QP 0x48", "index 5", "[retry-exceeded]"});
  expect_phrases(kZeros + kZeros + error, kMlx4Cqe, {"mlx4 CQE of 64", "send failed"});
  expect_phrases("00000048 00000a01 80000049 20000003 00000000 00000010 00010000 00000003",
                 kMlx4Cqe,
                 {"invalidated key 0xa01", "QP 0x49, with a GRH; LID 0x3 and SL 2", "count 16"});
}

TEST(DecodeCqe, SyndromesLoggedWithoutADump) {
  expect_phrases(
      "[node:1:0:1] ib_mlx5_log.c:143  Remote access on mlx5_0:1/IB (synd 0x13 vend "
      "0x88 hw_synd 0/0)\n",
      kCqe, {"IBV_WC_REM_ACCESS_ERR", "a bad rkey"});
  expect_phrases("mlx5_poll_one:530:(pid 0): syndrome 0x5, vendor syndrome 0xf9\n", kCqe,
                 {"IBV_WC_WR_FLUSH_ERR"});
}

TEST(DecodeWqe, Requests) {
  expect_phrases(kWrite + kZeros, kWqe,
                 {"on RC", "QP 0x1234", "WQE 5: WRITE of 64 bytes at 0x7f0000001000, rkey 0xa01",
                  "signaled", "0x7f0000002000 + 64, lkey 0xb02", "no rule is broken"});
  expect_phrases(replaced(kWrite, "00000508 00123403 00000008", "80000008 00000003 0000000c"),
                 kMlx4Wqe, {"owner bit 1", "WRITE of 64 bytes", "signaled", "no rule is broken"});
}

TEST(DecodeWqe, TheTransportIsInferredOrGiven) {
  const std::string datagram =
      "0000000a 00123405 00000008 00000000\n"
      "11111111 00000000 80000456 00000009\n" +
      kZeros + kZeros + kPointer;
  expect_phrases(datagram, kWqe, {"on UD", "to LID 0x9, QP 0x456, Q_Key 0x11111111", "no rule"});
  expect_phrases(
      "0000000a 00123403 00000008 00000000\n00000077 00000000 00000000 00000000\n" + kPointer, kWqe,
      {"on XRC", "SRQ 0x77"});
  expect_phrases("0000000a 00000005 00000000 00000000\n02008003 00000009 00000000 00000000\n" +
                     kZeros + "00000456 11111111 00000000 00000000\n" + kPointer,
                 kMlx4Wqe, {"on UD", "to LID 0x9, QP 0x456", "02008003", "no rule"});
  expect_phrases(kWrite, {.entry = Entry::Wqe, .service = sim::Service::Ud},
                 {"error [wqe-opcode] UD has no opcode 0x08"});
}

TEST(DecodeWqe, BrokenRules) {
  expect_phrases(replaced(kWrite, "00000040", "00000000"), kWqe, {"[segment-empty]", "2 GiB"});
  expect_phrases(replaced(kWrite, "00000040", "80000040"), kWqe, {"[wqe-inline]"});
  expect_phrases(replaced(kWrite, "00123403", "00123401"), kWqe, {"[wqe-size]"});
  expect_phrases(replaced(kWrite, "00000508", "00000577"), kWqe, {"[wqe-opcode]"});
  expect_phrases(
      "00000011 00123404 00000008 00000000\n00007f00 00001004 00000a01 00000000\n"
      "00000000 00000002 00000000 00000001\n00000008 00000b02 00007f00 00002000\n",
      kWqe, {"compare 0x1", "swap 0x2", "[atomic-alignment]"});
}

TEST(DecodeWqe, HostByteOrderIsRecognised) {
  expect_phrases(replaced(kWrite, "00000508 00123403", "08050000 03341200"), kWqe,
                 {"[wqe-size]", "with each word reversed"});
}

TEST(DecodeWqe, ARingIsWalked) {
  const std::string block = kWrite + kZeros;
  expect_phrases(block + replaced(block, "00000508", "00000608") + kPointer, kWqe,
                 {"WQE 5: ", "at byte 64", "WQE 6: ", "the last 16 bytes are no further WQE"});
  expect_phrases(block + block, kWqe, {"[wqe-index]"});
}

Outcome shell(const std::string& command, const std::string& file = "") {
  return run({"sh", "-c", command, HCASIM_LAUNCHER, file});
}

TEST(DecodeCommand, ReadsAFileOrStandardInputWithOptionsAnywhere) {
  const TempDir directory;
  const std::string file = directory.write("a dump.txt", kRefusedRead);
  for (const char* command :
       {R"("$0" decode cqe "$1")", R"("$0" decode CQE <"$1")", R"("$0" decode cqe - <"$1")",
        R"("$0" decode --family mlx5 cqe -- "$1")", R"("$0" decode cqe "$1" --family=MLX5)"}) {
    const Outcome outcome = shell(command, file);
    EXPECT_TRUE(outcome.succeeded()) << command << outcome;
    EXPECT_EQ(outcome.out, explained(kRefusedRead, kCqe)) << command;
  }
}

TEST(DecodeCommand, FailuresGetOneLine) {
  for (const auto& [command, status, message] :
       std::vector<std::tuple<std::string, int, std::string>>{
           {R"("$0" decode)", 125, "expected 'hcasim decode cqe [FILE]'"},
           {R"("$0" decode eqe)", 125, "the valid ones are cqe, wqe"},
           {R"("$0" decode cqe --family mlx6)", 125, "the valid ones are mlx4, mlx5"},
           {R"("$0" decode cqe --famly mlx4)", 125, "unknown option '--famly'"},
           {R"("$0" decode cqe /no/such/file)", 1, "cannot read '/no/such/file': No such file"},
           {R"("$0" decode cqe /)", 1, "Is a directory"},
           {R"("$0" decode cqe /dev/zero)", 1, "the limit is 1 MiB"},
           {R"(echo 00 01 02 03 | "$0" decode cqe)", 1, "too short: it has 4 bytes"}}) {
    const Outcome outcome = shell(command);
    EXPECT_EQ(outcome.exit_code, status) << command << outcome;
    EXPECT_EQ(outcome.out, "");
    EXPECT_THAT(outcome.err, HasSubstr(message));
    EXPECT_EQ(outcome.err.find('\n'), outcome.err.size() - 1) << outcome;
  }
}

}  // namespace
}  // namespace hcasim::test
