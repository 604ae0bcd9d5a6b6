#include "abi/libc/descriptors.hpp"

#include <pthread.h>
#include <sys/stat.h>

#include <algorithm>
#include <atomic>
#include <csignal>
#include <mutex>
#include <vector>

#include "abi/libc/next.hpp"
#include "abi/libc/process.hpp"
#include "sim/base/text.hpp"

namespace hcasim::abi {
namespace {

using FileId = std::pair<dev_t, ino_t>;

std::optional<FileId> identify(int descriptor) {
  struct stat status {};
  if (HCASIM_NEXT(fstat)(descriptor, &status) != 0) return std::nullopt;
  return FileId{status.st_dev, status.st_ino};
}

struct Entry {
  std::shared_ptr<OpenFile> file;
  /// Tells our file from another that has taken its number.
  FileId id;
  std::optional<dev_t> device_number;
  uint32_t generation = 0;
  Entry* next_set_aside = nullptr;

  bool inherited() const { return generation != fork_generation() || in_borrowed_memory(); }
};

/// An array that has been outgrown is kept, since a thread may still be reading it.
struct Slots {
  std::vector<std::atomic<Entry*>> entries;
  const Slots* outgrown;
};

/// Anyone may see whether a slot is empty. All else takes the lock.
class Table {
 public:
  size_t size() const {
    const Slots* slots = slots_.load();
    return slots != nullptr ? slots->entries.size() : 0;
  }

  bool occupied(int descriptor) const {
    return static_cast<size_t>(descriptor) < size() && slot(descriptor).load() != nullptr;
  }

  std::optional<Entry> find(int descriptor) {
    const Lock lock(mutex_);
    const Entry* entry = slot(descriptor).load();
    if (entry == nullptr) return std::nullopt;
    if (entry->id == identify(descriptor)) return *entry;
    if (!in_borrowed_memory()) set_aside(slot(descriptor).exchange(nullptr));
    return std::nullopt;
  }

  /// Returns the entry that was there, for the caller to destroy without the lock.
  std::unique_ptr<Entry> exchange(int descriptor, std::unique_ptr<Entry> entry) {
    const Lock lock(mutex_);
    make_room_for(descriptor);
    Entry* previous = slot(descriptor).exchange(entry.release());
    if (previous == nullptr || !previous->inherited()) return std::unique_ptr<Entry>(previous);
    set_aside(previous);
    return nullptr;
  }

  void lose(int descriptor) {
    const Lock lock(mutex_);
    if (Entry* const entry = slot(descriptor).exchange(nullptr)) set_aside(entry);
  }

  std::unique_ptr<Entry> take_lost() {
    const Lock lock(mutex_);
    if (lost_ == nullptr || lost_->inherited()) return nullptr;
    return std::unique_ptr<Entry>(std::exchange(lost_, lost_->next_set_aside));
  }

  /// Every change is one store, so a child needs only to be rid of a lock that another thread held.
  void after_fork_in_child() { new (&mutex_) std::mutex; }

 private:
  /// Holds signals off too, since a handler may close a descriptor.
  class Lock {
   public:
    explicit Lock(std::mutex& mutex) : mutex_(mutex) {
      sigset_t all;
      sigfillset(&all);
      pthread_sigmask(SIG_BLOCK, &all, &mask_);
      mutex_.lock();
    }
    ~Lock() {
      mutex_.unlock();
      pthread_sigmask(SIG_SETMASK, &mask_, nullptr);
    }

   private:
    std::mutex& mutex_;
    sigset_t mask_{};
  };

  std::atomic<Entry*>& slot(int descriptor) const { return slots_.load()->entries[descriptor]; }

  void make_room_for(int descriptor) {
    const size_t needed = static_cast<size_t>(descriptor) + 1;
    if (needed <= size()) return;
    const Slots* old = slots_.load();
    auto* grown = new Slots{std::vector<std::atomic<Entry*>>(std::max(needed, 2 * size())), old};
    for (size_t i = 0; i < size(); ++i) grown->entries[i] = old->entries[i].load();
    slots_ = grown;
  }

  void set_aside(Entry* entry) {
    Entry*& list = entry->inherited() ? inherited_ : lost_;
    entry->next_set_aside = list;
    list = entry;
  }

  std::mutex mutex_;
  std::atomic<Slots*> slots_{nullptr};
  Entry* lost_ = nullptr;
  /// The parent's files, which are never destroyed but stay within a leak checker's sight.
  Entry* inherited_ = nullptr;
};

constinit Table table;

[[gnu::constructor(102)]] void follow_forks_for_descriptors() {
  pthread_atfork(nullptr, nullptr, [] { table.after_fork_in_child(); });
}

std::optional<Entry> find_entry(int descriptor) {
  if (!table.occupied(descriptor)) return std::nullopt;
  const OwnWork own_work;
  return table.find(descriptor);
}

/// The errno value, or 0.
template <class Command>
int run_command(const Entry& entry, Command command) noexcept try {
  if (in_borrowed_memory()) return EACCES;

  return command(*entry.file).error().code;
} catch (const std::bad_alloc&) {
  return ENOMEM;
} catch (const std::exception& failure) {
  print_error(text("internal error in a command: {}", failure.what()));
  return EIO;
}

}  // namespace

Status track_descriptor(int descriptor, std::shared_ptr<OpenFile> file) {
  const OwnWork own_work;
  const std::optional<FileId> id = identify(descriptor);
  if (!id) return Error{EBADF};
  verify_descriptor(descriptor);
  const std::optional<dev_t> number = file->device_number();
  table.exchange(descriptor,
                 std::make_unique<Entry>(Entry{std::move(file), *id, number, fork_generation()}));
  return {};
}

std::shared_ptr<OpenFile> find_descriptor(int descriptor) {
  const std::optional<Entry> entry = find_entry(descriptor);
  return entry && !entry->inherited() ? entry->file : nullptr;
}

std::optional<dev_t> device_number_of(int descriptor) noexcept {
  const std::optional<Entry> entry = find_entry(descriptor);
  return entry ? entry->device_number : std::nullopt;
}

std::optional<int> serve_verbs_ioctl(int descriptor, void* header) noexcept {
  if (!table.occupied(descriptor)) return std::nullopt;
  int code = 0;
  {
    const bool interrupts_us = OwnWork::in_progress();
    const OwnWork own_work;
    const std::optional<Entry> entry = table.find(descriptor);
    if (!entry) return std::nullopt;
    // A signal handler would wait for a lock that its own thread holds.
    const auto verb = [&](OpenFile& file) {
      return entry->inherited() ? file.verbs_ioctl_in_child(header) : file.verbs_ioctl(header);
    };
    code = interrupts_us ? EDEADLK : run_command(*entry, verb);
  }
  if (code == 0) return 0;
  errno = code;
  return -1;
}

std::optional<ssize_t> serve_write(int descriptor, const void* command, size_t size) {
  const std::optional<Entry> entry = find_entry(descriptor);
  if (!entry || !entry->file->takes_writes()) return std::nullopt;
  pthread_testcancel();
  const auto attempt = [&] {
    if (OwnWork::in_progress()) return EDEADLK;
    // Linux takes writes only from the process that opened the device.
    if (entry->inherited()) return EACCES;

    const OwnWork own_work;
    return run_command(*entry, [&](OpenFile& file) { return file.write(command, size); });
  };
  int code = attempt();
  while (code == OpenFile::kWouldWait && (code = entry->file->wait()) == 0) code = attempt();
  if (code == 0) return size;
  errno = code;
  return -1;
}

void before_close(unsigned first, unsigned last) noexcept {
  for (size_t number = first; number <= last && number < table.size(); ++number) {
    const int descriptor = static_cast<int>(number);
    if (!table.occupied(descriptor) || in_borrowed_memory()) continue;
    const bool may_hold_locks = OwnWork::in_progress();
    const OwnWork own_work;
    const std::optional<Entry> entry = table.find(descriptor);
    if (!entry) continue;
    if (may_hold_locks) {
      table.lose(descriptor);
    } else {
      if (!entry->inherited()) entry->file->before_close();
      table.exchange(descriptor, nullptr);
    }
  }
}

void verify_descriptor(int descriptor) noexcept { find_entry(descriptor); }

void after_duplicate(int original, int copy) noexcept {
  if (!table.occupied(original) && !table.occupied(copy)) return;
  if (original == copy || in_borrowed_memory()) return;
  const OwnWork own_work;
  try {
    const std::optional<Entry> entry = find_entry(original);
    table.exchange(copy, entry ? std::make_unique<Entry>(*entry) : nullptr);
  } catch (const std::bad_alloc&) {
    // The copy stays a plain descriptor, on which verbs fail.
    return;
  }
}

void release_lost_descriptors() noexcept {
  const OwnWork own_work;
  while (table.take_lost() != nullptr) {
  }
}

}  // namespace hcasim::abi
