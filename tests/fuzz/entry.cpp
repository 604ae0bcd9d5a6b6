#include "tests/fuzz/input.hpp"

extern "C" int LLVMFuzzerTestOneInput(const uint8_t* data, size_t size) {
  hcasim::fuzz::Input input(data, size);
  hcasim::fuzz::run(input);
  return 0;
}
