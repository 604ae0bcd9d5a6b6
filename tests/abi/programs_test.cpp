// What unchanged programs see under the launcher.

#include <algorithm>
#include <sstream>

#include <gmock/gmock.h>

#include "tests/process/process.hpp"

namespace hcasim::test {
namespace {

using testing::ContainsRegex;
using testing::HasSubstr;

const Arguments kBothFamilies{HCASIM_LAUNCHER, "run",      "--private", "--device",
                              "connectx6",     "--device", "connectx3", "--"};

std::string output_of(const Arguments& arguments, const Environment& environment = {}) {
  const Outcome outcome = run(arguments, environment);
  EXPECT_TRUE(outcome.succeeded() && outcome.err.empty()) << outcome;
  return outcome.out;
}

std::string shell(const std::string& script) {
  return output_of(joined(kBothFamilies, {"sh", "-ec", script}), {{"LC_ALL", "C"}});
}

/// Runs `script` where it can mount over the host's directories without anyone else seeing it. The
/// launcher is "$0".
std::optional<Outcome> with_own_mounts(const std::string& script) {
  const Arguments unshare{"unshare", "--map-root-user", "--mount"};
  if (!run(joined(unshare, {"mount", "-t", "tmpfs", "none", "/dev/shm"})).succeeded()) return {};
  return run(
      joined(unshare, {"sh", "-ec", "mount -t tmpfs none /dev/shm; " + script, HCASIM_LAUNCHER}));
}

void expect_fields(const std::string& report, const std::map<std::string, std::string>& fields) {
  for (const auto& [name, value] : fields) {
    EXPECT_THAT(report, ContainsRegex(("\t" + name).append(":\t+").append(value).append("\n")));
  }
}

TEST(Programs, LsWalksTheWholeTree) {
  const std::string listing =
      shell("ls -lR /dev/infiniband /sys/class/infiniband* /sys/devices/pcica51:c0");
  EXPECT_THAT(listing, ContainsRegex("crw-rw-rw-.? 1 root root 231, 193 [^\n]* uverbs1\n"));
  EXPECT_THAT(listing,
              HasSubstr("mlx4_0 -> ../../devices/pcica51:c0/ca51:c0:01.0/infiniband/mlx4_0"));
  EXPECT_THAT(listing, HasSubstr("/ca51:c0:00.0/infiniband/mlx5_0/ports/1/pkeys:\n"));
}

TEST(Programs, FindAndReadlinkNeverShowTheRealDirectory) {
  // find gives up when a directory is moved from under it, as another test's fabric is at its end.
  EXPECT_EQ(shell("find /dev -path '/dev/shm/*/*' ! -path \"*/$HCASIM_FABRIC*\" -prune -o "
                  "-name 'uverbs*' -type c -print 2>/dev/null || true"),
            "/dev/infiniband/uverbs0\n/dev/infiniband/uverbs1\n");
  EXPECT_EQ(shell("find /sys/devices/pcica* -path '*/pkeys/*' | wc -l"), "256\n");
  EXPECT_EQ(shell("readlink -f /sys/class/infiniband_verbs/uverbs1/device"),
            "/sys/devices/pcica51:c0/ca51:c0:01.0\n");
  EXPECT_EQ(shell("stat -c '%F %t:%T' /dev/infiniband/uverbs0"), "character special file e7:c0\n");
}

TEST(Programs, AChildInheritsASimulatedWorkingDirectory) {
  EXPECT_EQ(shell("cd /dev/infiniband; /bin/pwd; stat -c %F uverbs0 ../null"),
            "/dev/infiniband\ncharacter special file\ncharacter special file\n");
}

TEST(Programs, AttributesReadAsOnLinux) {
  EXPECT_EQ(shell("cd /sys/class/infiniband/mlx5_0; cat fw_ver board_id hca_type node_type;"
                  "cd ports/1; cat state phys_state rate link_layer pkeys/0 pkeys/127 gids/7 "
                  "gid_attrs/types/0; cd ../../device; cat vendor device class"),
            "20.27.6202\nHPE0000000051\nMT4123\n1: CA\n"
            "4: ACTIVE\n5: LinkUp\n200 Gb/sec (4X HDR)\nInfiniBand\n0xffff\n0x0000\n"
            "fe80:0000:0000:0000:0000:0000:0000:0000\nIB/RoCE v1\n0x15b3\n0x101b\n0x020700\n");
}

TEST(Programs, PythonSeesTheAdapters) {
  const std::string script = R"(
import glob, os, pathlib, stat, subprocess
adapters = pathlib.Path('/sys/class/infiniband')
print(sorted(path.name for path in adapters.iterdir()))
print((adapters / 'mlx4_0/device').resolve())
print(stat.S_ISCHR(os.stat(glob.glob('/dev/inf*/*')[0]).st_mode))
print(sum(len(files) for _, _, files, _ in os.fwalk(adapters / 'mlx4_0/ports/1/gids')))
print(subprocess.check_output(['cat', 'hca_type'], cwd=adapters / 'mlx4_0', text=True), end='')
)";
  EXPECT_EQ(output_of(joined(kBothFamilies, {"/usr/bin/python3", "-c", script})),
            "['mlx4_0', 'mlx5_0']\n/sys/devices/pcica51:c0/ca51:c0:01.0\nTrue\n128\nMT4099\n");
}

TEST(Programs, AFortifiedProgramSeesTheAdapters) {
  const std::string imports = output_of({"nm", "--dynamic", "--undefined-only", FORTIFIED});
  for (const char* checked : {"__realpath_chk", "__getcwd_chk", "__readlink_chk"}) {
    EXPECT_THAT(imports, HasSubstr(checked));
  }
  const std::string name = "/sys/devices/pcica51:c0/ca51:c0:00.0/infiniband/mlx5_0\n";
  EXPECT_EQ(output_of(joined(kBothFamilies, {FORTIFIED})), name + name);
}

TEST(Programs, OneThatUsesNoDevicePaysNothing) {
  // A bad setting would be reported if the library so much as read it.
  EXPECT_EQ(output_of({BYSTANDER}, {{"LD_PRELOAD", HCASIM_LIBRARY}, {"HCASIM_DEVICES", "none"}}),
            "failures 0, threads 1, new descriptors 0\n");
}

TEST(Programs, ABadVariableIsReportedOnceAndLeavesNoDevices) {
  const Outcome outcome = run({"sh", "-c", "test -e /dev/infiniband || test -e /dev/infiniband"},
                              {{"LD_PRELOAD", HCASIM_LIBRARY}, {"HCASIM_MLX5_UARS", "some"}});
  EXPECT_EQ(outcome.exit_code, 1);
  EXPECT_EQ(
      outcome.err,
      "hcasim: HCASIM_MLX5_UARS: unknown UAR mode 'some'; the valid ones are dynamic, static\n");
}

TEST(Programs, RacingProcessesAllSeeAWholeTreeWhateverTheUmask) {
  EXPECT_EQ(shell("umask 777; for i in 1 2 3 4 5 6; do "
                  "stat -c %a /sys/class/infiniband/mlx4_0/ports/1/pkeys/127 & done; wait"),
            "444\n444\n444\n444\n444\n444\n");
}

TEST(Programs, RacingListingsAreWholeAndKeepTheFilesThatWereReadBefore) {
  EXPECT_EQ(shell("umask 777; file=/sys/class/infiniband/mlx4_0/ports/1/pkeys/127;"
                  "before=$(stat -c %i $file); for i in 1 2 3 4; do "
                  "find /sys/devices/pcica* -path '*/pkeys/*' -perm 444 | wc -l & done; wait;"
                  "test $before = $(stat -c %i $file)"),
            "256\n256\n256\n256\n");
}

TEST(Programs, OneThatNamesNoDirectoryWritesOnlyTheFilesThatItNames) {
  // Without the library, find sees what is really there.
  EXPECT_EQ(
      shell("ibv_devinfo -d mlx5_0 >/dev/null; cat /sys/class/infiniband/mlx4_0/ports/1/lid;"
            "LD_PRELOAD= find /dev/shm/hcasim-$(id -u)/$HCASIM_FABRIC/*/hcasim-root.*/sys "
            "! -type d -printf '%f\\n' | grep -x 'board_id\\|lid\\|sm_lid\\|hca_type' | sort"),
      "0x3\nboard_id\nlid\n");
}

TEST(Programs, TheKernelFindsEveryFileFromADirectoryThatWasOpened) {
  EXPECT_EQ(shell("exec 3</sys/class/infiniband_verbs; LD_PRELOAD= cat "
                  "/proc/self/fd/3/uverbs1/device/infiniband/mlx4_0/ports/1/pkeys/0"),
            "0xffff\n");
}

TEST(Programs, DevicesAreListedInTheOrderGivenUpToTheLimit) {
  std::string profiles;
  std::string expected;
  for (int i = 0; i < 16; ++i) {
    profiles += "connectx5,connectx3,";
    expected += "mlx5_" + std::to_string(i) + "\nmlx4_" + std::to_string(i) + "\n";
  }
  EXPECT_EQ(output_of({HCASIM_LAUNCHER, "run", "--private", "--device", profiles, "sh", "-c",
                       "ibv_devices | grep -o 'mlx._[0-9]*'"}),
            expected);
}

TEST(Programs, DevinfoReadsLikeAConnectX6) {
  expect_fields(output_of(joined(kBothFamilies, {"ibv_devinfo", "-v", "-d", "mlx5_0"})),
                {{"fw_ver", "20.27.6202"},
                 {"vendor_id", "0x02c9"},
                 {"vendor_part_id", "4123"},
                 {"board_id", "HPE0000000051"},
                 {"max_mr_size", "0xffffffffffffffff"},
                 {"page_size_cap", "0xfffffffffffff000"},
                 {"max_qp", "262144"},
                 {"max_qp_wr", "32768"},
                 {"max_sge", "30"},
                 {"max_sge_rd", "30"},
                 {"max_cq", "16777216"},
                 {"max_cqe", "4194303"},
                 {"max_mr", "16777216"},
                 {"max_pd", "16777216"},
                 {"max_qp_rd_atom", "16"},
                 {"max_qp_init_rd_atom", "16"},
                 {"atomic_cap", "ATOMIC_HCA \\(1\\)"},
                 {"max_pkeys", "128"},
                 {"state", "PORT_ACTIVE \\(4\\)"},
                 {"link_layer", "InfiniBand"},
                 {"max_msg_sz", "0x40000000"}});
}

TEST(Programs, DevinfoReadsLikeAConnectX3) {
  expect_fields(output_of(joined(kBothFamilies, {"ibv_devinfo", "-v", "-d", "mlx4_0"})),
                {{"fw_ver", "2.33.5100"},
                 {"vendor_id", "0x02c9"},
                 {"vendor_part_id", "4099"},
                 {"board_id", "MT_1080120023"},
                 {"page_size_cap", "0xfffffe00"},
                 {"max_qp", "131000"},
                 {"max_qp_wr", "16351"},
                 {"max_sge", "32"},
                 {"max_sge_rd", "30"},
                 {"max_cq", "65408"},
                 {"max_cqe", "4194303"},
                 {"max_mr", "524032"},
                 {"max_pd", "32764"},
                 {"max_qp_rd_atom", "16"},
                 {"max_qp_init_rd_atom", "128"},
                 {"max_srq", "65472"},
                 {"max_srq_wr", "16383"},
                 {"max_srq_sge", "31"},
                 {"local_ca_ack_delay", "15"},
                 {"state", "PORT_ACTIVE \\(4\\)"},
                 {"max_msg_sz", "0x40000000"}});
}

TEST(Programs, SysfsAndVerbsAgree) {
  const std::string script = R"(
    ibv_devinfo -v -d $0
    cd /sys/class/infiniband/$0
    printf 'sysfs\n%s %s %d %s' $(cat node_guid sys_image_guid ports/1/lid ports/1/cap_mask))";
  for (const char* name : {"mlx5_0", "mlx4_0"}) {
    const std::string report = output_of(joined(kBothFamilies, {"sh", "-ec", script, name}));
    std::istringstream sysfs(report.substr(report.find("sysfs\n") + 6));
    for (const char* field : {"node_guid", "sys_image_guid", "port_lid", "port_cap_flags"}) {
      std::string value;
      sysfs >> value;
      expect_fields(report, {{field, value}});
    }
  }
}

TEST(Programs, TheHostsOwnAdaptersAreHidden) {
  const std::optional<Outcome> outcome = with_own_mounts(
      "mount -t tmpfs none /sys/class; cd /sys/class;"
      "mkdir -p infiniband/irdma0 infiniband_mad/umad7 misc/rdma_cm/hosts misc/fuse net;"
      "$0 run --private sh -c 'echo * */*; test ! -e misc/rdma_cm/hosts'");
  if (!outcome) GTEST_SKIP() << "this user cannot have a mount namespace";
  EXPECT_TRUE(outcome->succeeded()) << *outcome;
  EXPECT_EQ(outcome->out,
            "infiniband infiniband_mad infiniband_verbs misc net infiniband/mlx5_0 "
            "infiniband_mad/abi_version infiniband_mad/issm0 infiniband_mad/umad0 "
            "infiniband_verbs/abi_version "
            "infiniband_verbs/uverbs0 misc/fuse misc/rdma_cm net/simib0\n");
}

TEST(Programs, AFullDevShmIsReportedAndLeavesNothing) {
  // There is room to join the fabric, but not for the tree.
  const std::optional<Outcome> outcome = with_own_mounts(
      "mount -o remount,size=4m /dev/shm;"
      "$0 run --private sh -c 'cat /dev/zero >/dev/shm/fill 2>/dev/null;"
      "  truncate -s -64K /dev/shm/fill; ls /sys/class/infiniband' || ls /dev/shm");
  if (!outcome) GTEST_SKIP() << "this user cannot have a mount namespace";
  EXPECT_THAT(outcome->err, ContainsRegex("hcasim: cannot write .* /dev/shm.*: No space left"));
  EXPECT_EQ(outcome->out, "fill\n") << *outcome;
}

/// The IPv4 GIDs that a port has, given `options`, on a machine with 10.0.0.1 to 10.0.0.`count`.
std::optional<Outcome> gids_among_addresses(int count, const std::string& options = {}) {
  const Arguments unshare{"unshare", "--map-root-user", "--net"};
  if (!run(joined(unshare, {"ip", "link", "set", "lo", "up"})).succeeded()) return {};
  const std::string script =
      "ip link set lo up; seq -f 'address add 10.0.0.%g/32 dev lo' $1 | ip -batch -;"
      "\"$0\" run --private --device connectx3:eth $2 sh -c "
      "'exec grep -rh ffff:0a00 /sys/class/infiniband/mlx4_0/ports/1/gids' | sort -u";
  return run(
      joined(unshare, {"sh", "-ec", script, HCASIM_LAUNCHER, std::to_string(count), options}));
}

TEST(Programs, AreToldOfAnAddressPastTheLimitAndCanChooseIt) {
  const std::optional<Outcome> at_limit = gids_among_addresses(60);
  if (!at_limit) GTEST_SKIP() << "this user cannot have a network namespace";
  EXPECT_EQ(std::ranges::count(at_limit->out, '\n'), 60) << *at_limit;
  EXPECT_EQ(at_limit->err, "");

  const Outcome past = gids_among_addresses(61).value();
  EXPECT_EQ(past.out, at_limit->out);
  EXPECT_THAT(past.err, testing::MatchesRegex("hcasim: mlx4_0 has 60 [^\n]*, which is the limit, "
                                              "and lacks 10.0.0.61 [^\n]* --ip or HCASIM_IP\n"));

  const Outcome chosen = gids_among_addresses(61, "--ip 10.0.0.61").value();
  EXPECT_THAT(chosen.out, HasSubstr("ffff:0a00:003d"));
  EXPECT_EQ(chosen.err, "");
}

}  // namespace
}  // namespace hcasim::test
