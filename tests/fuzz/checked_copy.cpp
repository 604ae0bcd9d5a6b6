// The device copies behind a sanitizer's back. The linker sends those calls through here instead.

#include <cstring>

extern "C" void __real__ZN6hcasim3sim8raw_copyEPvPKvm(void* to, const void* from, size_t size);

extern "C" void __wrap__ZN6hcasim3sim8raw_copyEPvPKvm(void* to, const void* from, size_t size) {
  // Naming the original makes the link fail, and not the check vanish, if its signature changes.
  if (size == 0) return __real__ZN6hcasim3sim8raw_copyEPvPKvm(to, from, size);
  std::memmove(to, from, size);
}
