// The launcher as a parent: the command's end, signals, and what is left afterwards.

#include <csignal>

#include <gmock/gmock.h>

#include "tests/process/process.hpp"
#include "tests/process/temp_dir.hpp"

namespace hcasim::test {
namespace {

const Arguments kLauncher{HCASIM_LAUNCHER, "run", "--private", "--"};

Arguments shell(const std::string& script) { return joined(kLauncher, {"sh", "-c", script}); }

/// Prints the name of each signal that it gets, and of who sent it, until SIGTERM.
const Arguments kListener{"/usr/bin/python3", "-uc", R"(
import os, signal
wanted = signal.valid_signals() - {signal.SIGTSTP}
signal.pthread_sigmask(signal.SIG_BLOCK, wanted)
print('ready', os.getpid())
while (got := signal.sigwaitinfo(wanted)).si_signo != signal.SIGTERM:
    print(signal.Signals(got.si_signo).name, 'from', 'a process' if got.si_pid else 'the terminal')
)"};

/// The process id that the listener printed.
pid_t wait_until_ready(const Process& listener) {
  EXPECT_TRUE(listener.wait_for_output("\n"));
  return std::stoi(listener.out().substr(sizeof("ready")));
}

/// As ps shows it, and 'X' if there is no such process.
char state_of(pid_t process) {
  const std::string status = read_file("/proc/" + std::to_string(process) + "/stat");
  return status.empty() ? 'X' : status[status.rfind(')') + 2];
}

std::string files_of_fabric(const std::string& name) {
  return run({"find", "/dev/shm", "-maxdepth", "2", "-name", name}).out;
}

TEST(Parent, PassesOnTheExitStatus) {
  for (const int status : {0, 1, 42, 255}) {
    EXPECT_EQ(run(shell("exit " + std::to_string(status))).exit_code, status);
  }
}

TEST(Parent, DiesByTheSignalThatKilledTheCommand) {
  for (const int signal : {SIGTERM, SIGKILL, SIGSEGV, SIGPIPE}) {
    EXPECT_EQ(run(shell("ulimit -c 0; kill -" + std::to_string(signal) + " $$")).signal, signal);
  }
}

TEST(Parent, PassesOnSignals) {
  const Process launcher(joined(kLauncher, kListener));
  wait_until_ready(launcher);
  for (const auto& [signal, name] : {std::pair{SIGINT, "SIGINT"},
                                     {SIGHUP, "SIGHUP"},
                                     {SIGQUIT, "SIGQUIT"},
                                     {SIGUSR1, "SIGUSR1"}}) {
    launcher.send_signal(signal);
    EXPECT_TRUE(launcher.wait_for_output(name));
  }
  launcher.send_signal(SIGTERM);
  EXPECT_EQ(launcher.wait().exit_code, 0);
}

TEST(Parent, StopsAndContinuesWithTheCommand) {
  const Process launcher(joined(kLauncher, kListener));
  const pid_t command = wait_until_ready(launcher);
  launcher.send_signal(SIGTSTP);
  EXPECT_TRUE(
      eventually([&] { return state_of(launcher.pid()) == 'T' && state_of(command) == 'T'; }));
  launcher.send_signal(SIGCONT);
  EXPECT_TRUE(launcher.wait_for_output("SIGCONT"));
}

TEST(Parent, CtrlCArrivesOnce) {
  // The launcher is stopped for the key press, so that a second SIGINT could not merge with the
  // first. It takes the lower-numbered signal first, so any second one comes before SIGTERM.
  const std::string terminal = R"(
import os, pty, signal, sys
launcher, keyboard = pty.fork()
if launcher == 0:
    os.execv(sys.argv[1], sys.argv[1:])
screen = open(keyboard, closefd=False)
screen.readline()
os.kill(launcher, signal.SIGSTOP)
os.waitpid(launcher, os.WUNTRACED)
os.write(keyboard, b'\x03')
print(screen.readline(), end='')
os.kill(launcher, signal.SIGCONT)
os.kill(launcher, signal.SIGTERM)
try:
    for line in screen:
        print(line, end='')
except OSError:
    pass
)";
  const Outcome outcome =
      run(joined(joined({"/usr/bin/python3", "-c", terminal}, kLauncher), kListener));
  EXPECT_THAT(outcome.out, testing::HasSubstr("SIGINT from the terminal")) << outcome;
  EXPECT_THAT(outcome.out, testing::Not(testing::HasSubstr("SIGINT from a process")));
}

TEST(Parent, TheCommandDoesNotOutliveAKilledLauncher) {
  const Process launcher(joined(kLauncher, kListener));
  const pid_t command = wait_until_ready(launcher);
  launcher.send_signal(SIGKILL);
  EXPECT_TRUE(eventually([&] { return state_of(command) == 'X' || state_of(command) == 'Z'; }));
}

TEST(Parent, TheNextLauncherRemovesTheLogsOfAKilledOneAndNoOthers) {
  const TempDir unique;
  const Arguments launcher{HCASIM_LAUNCHER, "run", "--fabric", unique.name()};
  const Arguments logging =
      joined(launcher, {"--strict", "--coverage", "--report", unique.path() / "report.json"});
  const auto count_logs = [&] {
    const std::string pattern = "*/" + unique.name() + "/*/launcher.*";
    return std::ranges::count(run({"find", "/dev/shm", "-path", pattern}).out, '\n');
  };
  const Process living(joined(logging, kListener));
  const Process killed(joined(logging, kListener));
  wait_until_ready(living);
  wait_until_ready(killed);
  killed.send_signal(SIGKILL);
  killed.wait();
  EXPECT_EQ(count_logs(), 6);

  EXPECT_TRUE(run(joined(launcher, {"true"})).succeeded());
  EXPECT_EQ(count_logs(), 3);
  living.send_signal(SIGTERM);
  EXPECT_TRUE(living.wait().succeeded());
}

TEST(Parent, TheCommandInheritsOurSignalStateAndDescriptors) {
  const Arguments unusual{"env", "--ignore-signal=CHLD,HUP", "--block-signal=USR2"};
  for (const Arguments& show :
       {Arguments{"grep", "^Sig[BI]", "/proc/self/status"}, Arguments{"ls", "/proc/self/fd"}}) {
    const Outcome launched = run(joined(joined(unusual, kLauncher), show));
    EXPECT_TRUE(launched.succeeded()) << launched;
    EXPECT_EQ(launched.out, run(joined(unusual, show)).out);
  }
}

TEST(Parent, CleansUpAfterACommandThatWasKilled) {
  const TempDir unique;
  const Process launcher({HCASIM_LAUNCHER, "run", "--fabric", unique.name(), "sh", "-c",
                          "echo /dev/infiniband/*; exec sleep 100"});
  ASSERT_TRUE(launcher.wait_for_output("uverbs0"));
  EXPECT_NE(files_of_fabric(unique.name()), "");
  launcher.send_signal(SIGTERM);
  EXPECT_EQ(launcher.wait().signal, SIGTERM);
  EXPECT_EQ(files_of_fabric(unique.name()), "");
}

}  // namespace
}  // namespace hcasim::test
