// Built with _FORTIFY_SOURCE, so that libc's headers turn these calls into their checked forms.

#include <fcntl.h>
#include <limits.h>
#include <stdio.h>
#include <stdlib.h>
#include <unistd.h>

static const char kAdapter[] = "/sys/class/infiniband/mlx5_0";

int main(void) {
  // A check is needed only where the compiler cannot know the value.
  volatile int flags = O_RDONLY;
  volatile size_t size = PATH_MAX;
  char name[PATH_MAX];

  if (open(kAdapter, flags) < 0 || open64(kAdapter, flags) < 0) return 1;
  if (openat(AT_FDCWD, kAdapter, flags) < 0 || openat64(AT_FDCWD, kAdapter, flags) < 0) return 2;
  if (readlink(kAdapter, name, size) < 0 || readlinkat(AT_FDCWD, kAdapter, name, size) < 0)
    return 3;
  if (realpath(kAdapter, name) == NULL) return 4;
  puts(name);
  if (chdir(kAdapter) != 0 || getcwd(name, size) == NULL) return 5;
  puts(name);
  return 0;
}
