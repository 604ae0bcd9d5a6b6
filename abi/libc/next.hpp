#pragma once

#include <dlfcn.h>

#include <atomic>

/// Marks a function that takes the place of libc's or libibverbs's.
#define HCASIM_HOOK extern "C" __attribute__((visibility("default")))

namespace hcasim::abi {

/// The definition that one of our hooks hides. Needs no constructor to run, so a static one works
/// before ours have.
template <class Function>
class Next {
 public:
  explicit constexpr Next(const char* name) : name_(name) {}

  Function* get() {
    Function* function = function_.load(std::memory_order_relaxed);
    if (function == nullptr) {
      function = reinterpret_cast<Function*>(dlsym(RTLD_NEXT, name_));
      function_.store(function, std::memory_order_relaxed);
    }
    return function;
  }

 private:
  const char* name_;
  std::atomic<Function*> function_{nullptr};
};

}  // namespace hcasim::abi
