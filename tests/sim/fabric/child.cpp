#include "tests/sim/fabric/child.hpp"

#include <poll.h>
#include <sched.h>
#include <sys/mount.h>
#include <sys/prctl.h>
#include <sys/socket.h>
#include <sys/statvfs.h>
#include <sys/wait.h>

#include <csignal>
#include <fstream>
#include <system_error>

#include "tests/process/process.hpp"

namespace hcasim::test {
namespace {

void require(bool succeeded, const char* what) {
  if (!succeeded) throw std::system_error(errno, std::generic_category(), what);
}

bool becomes_readable(int descriptor, std::chrono::milliseconds deadline) {
  pollfd request{descriptor, POLLIN, 0};
  int ready = 0;
  while ((ready = poll(&request, 1, static_cast<int>(deadline.count()))) < 0 && errno == EINTR) {
  }
  return ready > 0;
}

[[noreturn]] void run_and_exit(const std::function<void(Channel&)>& body, Channel parent) {
  prctl(PR_SET_PDEATHSIG, SIGKILL);
  try {
    body(parent);
  } catch (const std::exception& exception) {
    ADD_FAILURE() << "the child threw: " << exception.what();
  }
  std::exit(testing::Test::HasFailure() ? 1 : 0);
}

bool enter_mount_namespace() {
  const std::string user = std::to_string(geteuid());
  const std::string group = std::to_string(getegid());
  if (unshare(CLONE_NEWNS) != 0) {
    if (unshare(CLONE_NEWUSER | CLONE_NEWNS) != 0) return false;
    std::ofstream("/proc/self/setgroups") << "deny";
    std::ofstream("/proc/self/uid_map") << user + " " + user + " 1";
    std::ofstream("/proc/self/gid_map") << group + " " + group + " 1";
  }
  return mount("none", "/", nullptr, MS_REC | MS_PRIVATE, nullptr) == 0;
}

bool try_to_mount(const std::filesystem::path& path, size_t bytes) {
  const std::string options = "size=" + std::to_string(bytes);
  return enter_mount_namespace() && mount("tmpfs", path.c_str(), "tmpfs", 0, options.c_str()) == 0;
}

}  // namespace

bool Channel::has_message() const { return becomes_readable(socket_.get(), {}); }

void Channel::send_bytes(const void* data, size_t size) {
  require(send(socket_.get(), data, size, MSG_NOSIGNAL) == static_cast<ssize_t>(size), "send");
}

void Channel::receive_bytes(void* data, size_t size) {
  if (!becomes_readable(socket_.get(), kProcessDeadline)) {
    throw std::runtime_error("the other process stays silent");
  }
  if (recv(socket_.get(), data, size, MSG_TRUNC) != static_cast<ssize_t>(size)) {
    throw std::runtime_error("the other process has ended, or said something else");
  }
}

Child::Child(const std::function<void(Channel&)>& body) {
  int ends[2];
  require(socketpair(AF_UNIX, SOCK_SEQPACKET | SOCK_CLOEXEC, 0, ends) == 0, "socketpair");
  socket_ = Descriptor(ends[0]);
  Descriptor other_end(ends[1]);
  std::fflush(nullptr);
  pid_ = fork();
  require(pid_ >= 0, "fork");
  if (pid_ == 0) {
    socket_ = Descriptor();
    run_and_exit(body, Channel(std::move(other_end)));
  }
}

void Child::stop() const {
  siginfo_t info{};
  require(pid_ != 0 && ::kill(pid_, SIGSTOP) == 0, "kill");
  require(waitid(P_PID, pid_, &info, WSTOPPED | WEXITED | WNOWAIT) == 0, "waitid");
}

void Child::resume() const { require(pid_ != 0 && ::kill(pid_, SIGCONT) == 0, "kill"); }

void Child::kill() {
  if (pid_ == 0) return;
  ::kill(pid_, SIGKILL);
  waitpid(std::exchange(pid_, 0), &status_, 0);
}

int Child::wait() {
  if (pid_ != 0 && eventually([&] { return waitpid(pid_, &status_, WNOHANG) == pid_; })) pid_ = 0;
  kill();
  return status_;
}

testing::AssertionResult Child::succeeds() {
  const int status = wait();
  if (status == 0) return testing::AssertionSuccess();
  if (WIFSIGNALED(status)) {
    return testing::AssertionFailure() << "the child died of signal " << WTERMSIG(status);
  }
  return testing::AssertionFailure() << "the child exited with " << WEXITSTATUS(status);
}

void idle() {
  for (;;) pause();
}

bool can_mount_tmpfs() {
  return Child([](Channel&) { _exit(try_to_mount("/dev/shm", 1 << 20) ? 0 : 1); }).wait() == 0;
}

void mount_private_tmpfs(const std::filesystem::path& path, size_t bytes) {
  require(try_to_mount(path, bytes), "mount");
}

size_t bytes_used(const std::filesystem::path& file_system) {
  struct statvfs space {};
  require(statvfs(file_system.c_str(), &space) == 0, "statvfs");
  return (space.f_blocks - space.f_bfree) * space.f_frsize;
}

}  // namespace hcasim::test
