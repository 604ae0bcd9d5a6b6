/* scenarios NAME
 *
 * Rings doorbells while doing something that a trapped store could upset. Where stores should be
 * trapped, it ends with a doorbell before its record, which nothing but a trap can see. */

#define _GNU_SOURCE

#include <dlfcn.h>
#include <limits.h>
#include <poll.h>
#include <pthread.h>
#include <semaphore.h>
#include <setjmp.h>
#include <signal.h>
#include <spawn.h>
#include <stdatomic.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/select.h>
#include <sys/syscall.h>
#include <sys/time.h>
#include <sys/wait.h>
#include <time.h>
#include <ucontext.h>
#include <unistd.h>

#include "ringer.h"

static struct Ringer* ringer;
static sigset_t all;
static sigjmp_buf recovery;
static volatile sig_atomic_t handled;
static char* forbidden;

static void await_traps(void) {
  for (const time_t start = time(NULL); !is_trapped(ringer); ring(ringer, kPlain)) {
    CHECK(time(NULL) - start < 20);
  }
}

static void end_with_mistake(void) {
  await_traps();
  ring_often(ringer);
  ring(ringer, kBeforeTheRecord);
}

/* Until the QP's end, the doorbell might yet be repeated, and a crash would lose its report. */
static void make_mistake_known(void) {
  end_with_mistake();
  struct ibv_qp_attr reset = {.qp_state = IBV_QPS_RESET};
  CHECK(ibv_modify_qp(ringer->qp, &reset, IBV_QP_STATE) == 0);
}

static void expect_no_traps(void) {
  ring_often(ringer);
  CHECK(!is_trapped(ringer));
}

static void install(int number, void (*handler)(int), unsigned flags) {
  const struct sigaction action = {.sa_handler = handler, .sa_mask = all, .sa_flags = (int)flags};
  CHECK(sigaction(number, &action, NULL) == 0);
  struct sigaction seen;
  CHECK(sigaction(number, NULL, &seen) == 0 && seen.sa_handler == handler);
  CHECK(sigismember(&seen.sa_mask, SIGSEGV) && sigismember(&seen.sa_mask, SIGBUS));
}

static bool blocks(int number) {
  sigset_t mask;
  pthread_sigmask(SIG_BLOCK, NULL, &mask);
  return sigismember(&mask, number);
}

static void touch_forbidden(void) { *(volatile char*)forbidden = 1; }

static void jump_back(int number) {
  CHECK(blocks(number));  // NOLINT(bugprone-signal-handler): it prints only before it exits.
  ++handled;
  siglongjmp(recovery, 1);
}

static void allow_access(int number) {
  (void)number;
  ++handled;
  mprotect(forbidden, 1, PROT_READ | PROT_WRITE);
}

static void fault_again(int number) {
  (void)number;
  CHECK(++handled == 1);
  touch_forbidden();
}

static void ring_in_handler(int number) {
  (void)number;
  ring(ringer, kPlain);
  ++handled;
}

static void ring_between_own_faults(void) {
  for (volatile int faults = 0; faults < 3; ++faults) {
    await_traps();
    ring_often(ringer);
    CHECK(handled == faults && !blocks(SIGSEGV));
    if (sigsetjmp(recovery, 1) == 0) touch_forbidden();
  }
  end_with_mistake();
}

static void* ring_while_blocked(void* unused) {
  CHECK(blocks(SIGSEGV) && blocks(SIGBUS) && blocks(SIGINT));
  await_traps();
  ring_often(ringer);
  return unused;
}

static void in_thread(void* (*body)(void*), const pthread_attr_t* attributes) {
  pthread_t thread;
  CHECK(pthread_create(&thread, attributes, body, NULL) == 0 && pthread_join(thread, NULL) == 0);
}

static void start(void) {
  ringer = open_ringer();
  await_traps();
}

static void plain(void) {
  start();
  ring(ringer, kAtomically);
  await_traps();
  ring(ringer, kByUnknownInstruction);
  end_with_mistake();
}

static void handler_before(void) {
  install(SIGSEGV, jump_back, 0);
  start();
  ring_between_own_faults();
}

static void handler_after(void) {
  start();
  CHECK(signal(SIGSEGV, jump_back) != SIG_ERR);
  ring_between_own_faults();
}

static void handler_on_small_stack(void) {
  const size_t page = (size_t)getpagesize();
  const size_t size = (size_t)sysconf(_SC_MINSIGSTKSZ) + 3072;
  char* memory = mmap(NULL, page + size, PROT_NONE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
  CHECK(mprotect(memory + page, size, PROT_READ | PROT_WRITE) == 0);
  stack_t stack = {.ss_sp = memory + page, .ss_size = size};
  CHECK(sigaltstack(&stack, NULL) == 0);
  install(SIGSEGV, allow_access, SA_ONSTACK);
  start();
  end_with_mistake();
  CHECK(sigaltstack(NULL, &stack) == 0 && stack.ss_size == size && handled == 0);
}

static void handler_once(void) {
  install(SIGSEGV, allow_access, SA_RESETHAND);
  start();
  ring_often(ringer);
  touch_forbidden();
  CHECK(handled == 1);
  make_mistake_known();
  mprotect(forbidden, 1, PROT_NONE);
  touch_forbidden();
}

static void fault_in_handler(void) {
  install(SIGSEGV, fault_again, 0);
  start();
  make_mistake_known();
  touch_forbidden();
}

static void blocked(void) {
  CHECK(sigprocmask(SIG_SETMASK, &all, NULL) == 0);
  ringer = open_ringer();
  ring_while_blocked(NULL);
  in_thread(ring_while_blocked, NULL);
  end_with_mistake();
  CHECK(sigprocmask(SIG_UNBLOCK, &all, NULL) == 0 && !blocks(SIGSEGV));
}

static void blocked_by_attribute(void) {
  start();
  pthread_attr_t attributes;
  CHECK(pthread_attr_init(&attributes) == 0 && pthread_attr_setsigmask_np(&attributes, &all) == 0);
  in_thread(ring_while_blocked, &attributes);
  CHECK(!blocks(SIGSEGV) && pthread_attr_destroy(&attributes) == 0);
  end_with_mistake();
}

static void blocked_from_the_start(void) {
  ringer = open_ringer();
  ring_while_blocked(NULL);
  end_with_mistake();
}

static void blocked_over_exec(void) {
  CHECK(sigprocmask(SIG_SETMASK, &all, NULL) == 0);
  execl("/proc/self/exe", "scenarios", "blocked_from_the_start", NULL);
  CHECK(false);
}

static void blocked_over_spawn(void) {
  CHECK(sigprocmask(SIG_SETMASK, &all, NULL) == 0);
  char* arguments[] = {"scenarios", "blocked_from_the_start", NULL};
  int status = 0;
  CHECK(posix_spawn(NULL, "/proc/self/exe", NULL, NULL, arguments, environ) == 0);
  CHECK(wait(&status) > 0 && status == 0);
}

static void sent_while_blocked(void) {
  install(SIGSEGV, allow_access, 0);
  start();
  CHECK(sigprocmask(SIG_SETMASK, &all, NULL) == 0 && raise(SIGSEGV) == 0);
  expect_no_traps();
  CHECK(handled == 0 && sigprocmask(SIG_UNBLOCK, &all, NULL) == 0 && handled == 1);
  end_with_mistake();
}

static void awaited_while_blocked(void) {
  start();
  CHECK(sigprocmask(SIG_SETMASK, &all, NULL) == 0);
  for (int round = 0; round < 2; ++round) {
    int taken = 0;
    CHECK(kill(getpid(), SIGBUS) == 0);
    ring_often(ringer);
    CHECK(sigwait(&all, &taken) == 0 && taken == SIGBUS);
  }
}

static void fault_while_blocked(void) {
  install(SIGSEGV, allow_access, 0);
  start();
  make_mistake_known();
  CHECK(sigprocmask(SIG_SETMASK, &all, NULL) == 0);
  touch_forbidden();
}

static void rung_in_handlers(void) {
  start();
  install(SIGUSR1, ring_in_handler, 0);
  CHECK(raise(SIGUSR1) == 0);
  sigset_t others = all;
  sigdelset(&others, SIGUSR1);
  CHECK(sigprocmask(SIG_SETMASK, &all, NULL) == 0);
  for (int wait = 0; wait < 3; ++wait) {
    await_traps();
    CHECK(raise(SIGUSR1) == 0);
    if (wait == 0) sigsuspend(&others);
    if (wait == 1) ppoll(NULL, 0, NULL, &others);
    if (wait == 2) pselect(0, NULL, NULL, NULL, NULL, &others);
  }
  CHECK(handled == 4 && blocks(SIGSEGV));
  end_with_mistake();
}

/* The engine cannot run while this has interrupted a verb, so it only repeats a record. */
static void store_in_handler(int number) {
  (void)number;
  volatile __be32* record = &ringer->queues.dbrec[MLX5_RCV_DBR];
  *record = *record;
  ++handled;
}

static void interrupting_verbs(void) {
  start();
  install(SIGALRM, store_in_handler, SA_RESTART);
  struct itimerval timer = {.it_interval = {.tv_usec = 200}, .it_value = {.tv_usec = 200}};
  CHECK(setitimer(ITIMER_REAL, &timer, NULL) == 0);
  while (handled < 200) {
    CHECK(ibv_dealloc_pd(ibv_alloc_pd(ringer->qp->context)) == 0);
    ring(ringer, kPlain);
  }
  CHECK(setitimer(ITIMER_REAL, &(struct itimerval){0}, NULL) == 0);
  end_with_mistake();
}

static void ring_for_timer(union sigval done) {
  expect_no_traps();
  sem_post(done.sival_ptr);
}

static void timer_thread(void) {
  start();
  static sem_t done;
  struct sigevent event = {.sigev_notify = SIGEV_THREAD,
                           .sigev_notify_function = ring_for_timer,
                           .sigev_value.sival_ptr = &done};
  timer_t timer;
  CHECK(sem_init(&done, 0, 0) == 0 && timer_create(CLOCK_MONOTONIC, &event, &timer) == 0);
  CHECK(timer_settime(timer, 0, &(struct itimerspec){.it_value.tv_nsec = 1}, NULL) == 0);
  CHECK(sem_wait(&done) == 0);
}

static void blocked_by_system_call(void) {
  start();
  CHECK(syscall(SYS_rt_sigprocmask, SIG_BLOCK, &all, NULL, sizeof(uint64_t)) == 0);
  expect_no_traps();
}

/* As UCX installs its handler. */
static void handler_past_the_hooks(void) {
  ibv_close_device(ibv_open_device(*ibv_get_device_list(NULL)));
  sighandler_t (*real)(int, sighandler_t) = dlsym(dlopen("libc.so.6", RTLD_LAZY), "signal");
  real(SIGSEGV, jump_back);
  ringer = open_ringer();
  expect_no_traps();
}

static void forked(void) {
  start();
  for (int with_handlers = 0; with_handlers < 2; ++with_handlers) {
    if ((with_handlers ? fork() : (pid_t)syscall(SYS_clone, SIGCHLD, 0, 0, 0, 0)) == 0) {
      if (with_handlers) CHECK(signal(SIGSEGV, SIG_DFL) != SIG_ERR);
      store_in_handler(0);
      _Exit(0);
    }
    int status = 0;
    CHECK(wait(&status) > 0 && status == 0);
  }
  end_with_mistake();
}

static pthread_mutex_t library_lock = PTHREAD_MUTEX_INITIALIZER;
static atomic_bool is_over;

static void lock_library(void) { pthread_mutex_lock(&library_lock); }
static void unlock_library(void) { pthread_mutex_unlock(&library_lock); }

static void* ring_under_the_lock(void* unused) {
  while (!is_over) {
    lock_library();
    ring(ringer, kUnawaited);
    unlock_library();
    await_completion(ringer);
  }
  return unused;
}

static void forked_under_a_lock(void) {
  CHECK(pthread_atfork(lock_library, unlock_library, unlock_library) == 0);
  start();
  pthread_t thread;
  CHECK(pthread_create(&thread, NULL, ring_under_the_lock, NULL) == 0);
  for (int i = 0; i < 20; ++i) {
    if (fork() == 0) _exit(0);
    CHECK(wait(NULL) > 0);
  }
  is_over = true;
  CHECK(pthread_join(thread, NULL) == 0);
  end_with_mistake();
}

static void* poll_in_vain(void* cq) {
  for (struct ibv_wc completion; !is_over;) CHECK(ibv_poll_cq(cq, 1, &completion) == 0);
  return NULL;
}

/* The CQ's record shares its page with that of each QP. */
static void destroyed_while_polled(void) {
  install(SIGSEGV, fault_again, 0);
  struct ibv_context* context = ibv_open_device(*ibv_get_device_list(NULL));
  struct ibv_pd* domain = ibv_alloc_pd(context);
  struct ibv_cq* cq = ibv_create_cq(context, 16, NULL, NULL, 0);
  pthread_t thread;
  CHECK(pthread_create(&thread, NULL, poll_in_vain, cq) == 0);
  for (int i = 0; i < 200; ++i) {
    struct ibv_qp_init_attr init = {
        .send_cq = cq, .recv_cq = cq, .cap = {1, 1, 1, 1, 0}, .qp_type = IBV_QPT_RC};
    CHECK(ibv_destroy_qp(ibv_create_qp(domain, &init)) == 0);
  }
  is_over = true;
  CHECK(pthread_join(thread, NULL) == 0 && handled == 0);
  start();
  end_with_mistake();
}

static void post_and_leave(void (*leave)(void)) {
  volatile uint64_t* words =
      mmap(NULL, 2 * sizeof *words, PROT_READ | PROT_WRITE, MAP_SHARED | MAP_ANONYMOUS, -1, 0);
  if (fork() == 0) {
    start();
    ringer->region = ibv_reg_mr(ringer->qp->pd, (void*)words, 2 * sizeof *words,
                                IBV_ACCESS_LOCAL_WRITE | IBV_ACCESS_REMOTE_WRITE);
    ringer->source = (struct ibv_sge){(uintptr_t)words, sizeof *words, ringer->region->lkey};
    ring(ringer, kUnawaited);
    leave();
  }
  CHECK(wait(NULL) > 0 && words[0] != 0 && words[1] == words[0]);
}

static void exit_at_once(void) { _exit(0); }
static void execute(void) { execl("/bin/true", "true", NULL); }
static void before_exit_at_once(void) { post_and_leave(exit_at_once); }
static void before_exec(void) { post_and_leave(execute); }

static void ring_once(void) { ring(ringer, kPlain); }

/* The kernel's frame for the signal has to fit, but nothing of ours. */
static void on_small_fiber(void) {
  start();
  const size_t page = (size_t)getpagesize();
  const size_t size = (size_t)sysconf(_SC_MINSIGSTKSZ) + 3072;
  char* memory = mmap(NULL, page + size, PROT_NONE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
  CHECK(mprotect(memory + page, size, PROT_READ | PROT_WRITE) == 0);
  ucontext_t caller;
  ucontext_t fiber;
  CHECK(getcontext(&fiber) == 0);
  fiber.uc_stack = (stack_t){.ss_sp = memory + page, .ss_size = size};
  fiber.uc_link = &caller;
  makecontext(&fiber, ring_once, 0);
  CHECK(swapcontext(&caller, &fiber) == 0);
  end_with_mistake();
}

static void blocked_by_context(void) {
  static char stack[1 << 18];
  start();
  ucontext_t caller;
  ucontext_t fiber;
  CHECK(getcontext(&fiber) == 0);
  fiber.uc_stack = (stack_t){.ss_sp = stack, .ss_size = sizeof stack};
  fiber.uc_link = &caller;
  fiber.uc_sigmask = all;
  makecontext(&fiber, expect_no_traps, 0);
  CHECK(swapcontext(&caller, &fiber) == 0 && !blocks(SIGSEGV));
}

static void remapped(void) {
  install(SIGSEGV, jump_back, 0);
  start();
  const size_t page = (size_t)getpagesize();
  const size_t offset = (uintptr_t)ringer->queues.bf.reg % page;
  char* uar = (char*)ringer->queues.bf.reg - offset;
  CHECK(mprotect(uar, page, PROT_READ) == 0);
  if (sigsetjmp(recovery, 1) == 0) *(volatile char*)uar = 0;
  CHECK(handled == 1 && mprotect(uar, page, PROT_WRITE) == 0);
  await_traps();
  CHECK(mremap(uar, page, page, MREMAP_MAYMOVE | MREMAP_FIXED, forbidden) == forbidden);
  ringer->queues.bf.reg = forbidden + offset;
  CHECK(ibv_reg_mr(ringer->qp->pd, ringer->queues.dbrec, 8, IBV_ACCESS_LOCAL_WRITE) != NULL);
  end_with_mistake();
}

static void* call_verbs(void* context) {
  CHECK(ibv_dealloc_pd(ibv_alloc_pd(context)) == 0);
  return NULL;
}

/* They move to a stack of ours, which is mapped right beside the thread's. */
static void call_verbs_on_small_stack(void) {
  pthread_attr_t attributes;
  pthread_attr_init(&attributes);
  CHECK(pthread_attr_setstacksize(&attributes, PTHREAD_STACK_MIN + (32 << 10)) == 0);
  pthread_t thread;
  CHECK(pthread_create(&thread, &attributes, call_verbs, ringer->qp->context) == 0);
  CHECK(pthread_join(thread, NULL) == 0);
}

/* The program may take registered memory away, and the device must not fault on it. */
static void debugged(void) {
  ringer = open_ringer();
  expect_no_traps();
  CHECK(mprotect(forbidden, 1, PROT_READ) == 0);
  const struct ibv_mr* region = ibv_reg_mr(ringer->qp->pd, forbidden, 8, 0);
  CHECK(region != NULL && mprotect(forbidden, 1, PROT_NONE) == 0);
  ringer->source = (struct ibv_sge){(uintptr_t)forbidden, 8, region->lkey};
  expect_no_traps();
  CHECK(munmap(forbidden, 1) == 0);
  ring_often(ringer);
  call_verbs_on_small_stack();
}

static void debugged_later(void) {
  start();
  puts("trapped");
  fflush(stdout);
  while (is_trapped(ringer)) sched_yield();
  expect_no_traps();
}

int main(int count, char** arguments) {
#define SCENARIO(name) \
  { #name, name }
  static const struct {
    const char* name;
    void (*run)(void);
  } kScenarios[] = {SCENARIO(plain),
                    SCENARIO(handler_before),
                    SCENARIO(handler_after),
                    SCENARIO(handler_on_small_stack),
                    SCENARIO(handler_once),
                    SCENARIO(fault_in_handler),
                    SCENARIO(blocked),
                    SCENARIO(blocked_by_attribute),
                    SCENARIO(blocked_from_the_start),
                    SCENARIO(blocked_over_exec),
                    SCENARIO(blocked_over_spawn),
                    SCENARIO(sent_while_blocked),
                    SCENARIO(awaited_while_blocked),
                    SCENARIO(fault_while_blocked),
                    SCENARIO(blocked_by_context),
                    SCENARIO(rung_in_handlers),
                    SCENARIO(interrupting_verbs),
                    SCENARIO(timer_thread),
                    SCENARIO(blocked_by_system_call),
                    SCENARIO(handler_past_the_hooks),
                    SCENARIO(forked),
                    SCENARIO(forked_under_a_lock),
                    SCENARIO(destroyed_while_polled),
                    SCENARIO(before_exit_at_once),
                    SCENARIO(before_exec),
                    SCENARIO(on_small_fiber),
                    SCENARIO(remapped),
                    SCENARIO(debugged),
                    SCENARIO(debugged_later)};
  sigfillset(&all);
  forbidden = mmap(NULL, 1, PROT_NONE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
  for (size_t i = 0; count == 2 && i < sizeof kScenarios / sizeof *kScenarios; ++i) {
    if (strcmp(arguments[1], kScenarios[i].name) != 0) continue;
    kScenarios[i].run();
    puts("done");
    return 0;
  }
  return 2;
}
