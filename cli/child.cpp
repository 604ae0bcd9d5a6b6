#include "cli/child.hpp"

#include <sys/prctl.h>
#include <sys/wait.h>
#include <unistd.h>

#include <csignal>
#include <cstring>

#include "abi/config/user_text.hpp"
#include "cli/exit_status.hpp"

namespace hcasim::cli {
namespace {

/// Takes `signal` as if we had never blocked it.
void take_signal(int signal) {
  sigset_t one;
  sigemptyset(&one);
  sigaddset(&one, signal);
  raise(signal);
  sigprocmask(SIG_UNBLOCK, &one, nullptr);
  sigprocmask(SIG_BLOCK, &one, nullptr);
}

/// Returns only if it fails, with the status to end with.
int become(const std::vector<char*>& arguments) {
  execvp(arguments[0], arguments.data());

  const int code = errno;
  const char* why = std::strerror(code);
  if (code == ENOENT) {
    const bool is_path = std::strchr(arguments[0], '/') != nullptr;
    if (!is_path) why = "command not found";
    if (is_path && access(arguments[0], F_OK) == 0) why = "its interpreter does not exist";
  }
  return fail(code == ENOENT ? kNotFound : kCannotRun,
              text("cannot run {}: {}", abi::in_quotes(arguments[0]), why));
}

/// Copying our address space only to drop it would slow every command. We have no other thread yet
/// and no signal handler, so the child is alone in our memory.
pid_t start_child(const std::vector<char*>& arguments, const sigset_t& mask,
                  sighandler_t on_child) {
  const pid_t launcher = getpid();
  const pid_t child = vfork();  // NOLINT(bugprone-unsafe-functions)
  if (child != 0) return child;
  prctl(PR_SET_PDEATHSIG, SIGKILL);
  if (getppid() != launcher) _exit(kLauncherFailed);
  std::signal(SIGCHLD, on_child);
  sigprocmask(SIG_SETMASK, &mask, nullptr);
  _exit(become(arguments));
}

bool child_needs(const siginfo_t& signal, pid_t child) {
  // One that the child sent was meant for us, or for the group that it is in itself.
  if (signal.si_code != SI_KERNEL) return signal.si_pid != child;
  // A terminal signals its whole foreground group, but tells only the session's leader of a
  // hang-up.
  const bool hang_up = signal.si_signo == SIGHUP || signal.si_signo == SIGCONT;
  return (hang_up && getsid(0) == getpid()) || getpgid(child) != getpgrp();
}

void pass_on(const siginfo_t& signal, pid_t child) {
  const int number = signal.si_signo;
  if (child_needs(signal, child)) {
    signal.si_code == SI_QUEUE ? sigqueue(child, number, signal.si_value) : kill(child, number);
  }
  // A shell waits for us, not the child, to see that the job has stopped.
  if (number == SIGTSTP || number == SIGTTIN || number == SIGTTOU) take_signal(number);
}

}  // namespace

Result<int> run_child(const std::vector<std::string>& command,
                      const std::function<void()>& on_started) {
  std::vector<char*> arguments;
  arguments.reserve(command.size() + 1);
  for (const std::string& word : command) arguments.push_back(const_cast<char*>(word.c_str()));
  arguments.push_back(nullptr);

  sigset_t all;
  sigset_t inherited_mask;
  sigfillset(&all);
  sigprocmask(SIG_BLOCK, &all, &inherited_mask);
  // While this is ignored, the kernel discards a child's status.
  const auto inherited_action = std::signal(SIGCHLD, SIG_DFL);

  const pid_t child = start_child(arguments, inherited_mask, inherited_action);
  if (child < 0) return Error{errno, text("cannot start a process: {}", std::strerror(errno))};

  on_started();
  for (;;) {
    siginfo_t signal{};
    if (sigwaitinfo(&all, &signal) < 0) continue;
    int status = 0;
    if (signal.si_signo != SIGCHLD) {
      pass_on(signal, child);
    } else if (waitpid(child, &status, WNOHANG) == child) {
      return status;
    }
  }
}

void die_by(int signal) {
  // Our core dump would overwrite the command's.
  prctl(PR_SET_DUMPABLE, 0);
  std::signal(signal, SIG_DFL);
  take_signal(signal);
  // The first process of a container cannot kill itself.
  _exit(128 + signal);
}

}  // namespace hcasim::cli
