// Uses files that are not ours, and fails if the library allocates, starts a thread or joins a
// fabric on that account. It does so before any constructor, after them, and in a signal handler on
// a small stack.

#include <dirent.h>
#include <errno.h>
#include <fcntl.h>
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/stat.h>
#include <unistd.h>

void* __libc_malloc(size_t size);

static volatile sig_atomic_t allocations;
static volatile sig_atomic_t failures;

void* malloc(size_t size) {
  ++allocations;
  return __libc_malloc(size);
}

static void use_files(int unused) {
  (void)unused;
  const int allocations_before = allocations;
  struct stat status;
  errno = EDOM;
  const int file = open("/dev/null", O_RDONLY);
  const int copy = dup(file);
  failures += fstat(copy, &status) != 0 || close(copy) != 0 || close(file) != 0;
  failures += stat("/sys/class", &status) != 0 || access(".", F_OK) != 0 || errno != EDOM;
  // Names like ours, in other places.
  failures += access("/proc/infiniband", F_OK) == 0 || access("infiniband/none", F_OK) == 0;
  failures += allocations != allocations_before;
}

static void before_constructors(void) { use_files(0); }
__attribute__((section(".preinit_array"),
               used)) static void (*const kFirst)(void) = before_constructors;

static int count_entries(const char* path) {
  int count = 0;
  DIR* stream = opendir(path);
  while (readdir(stream) != NULL) ++count;
  closedir(stream);
  return count;
}

int main(void) {
  const int descriptors = count_entries("/proc/self/fd");
  use_files(0);

  const size_t size = (size_t)sysconf(_SC_SIGSTKSZ);
  const stack_t stack = {.ss_sp = malloc(size), .ss_size = size};
  const struct sigaction action = {.sa_handler = use_files, .sa_flags = SA_ONSTACK};
  if (sigaltstack(&stack, NULL) != 0 || sigaction(SIGUSR1, &action, NULL) != 0) return 1;
  raise(SIGUSR1);

  printf("failures %d, threads %d, new descriptors %d\n", failures,
         count_entries("/proc/self/task") - 2, count_entries("/proc/self/fd") - descriptors);
  return 0;
}
