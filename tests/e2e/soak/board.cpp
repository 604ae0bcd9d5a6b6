#include "tests/e2e/soak/board.hpp"

#include <sys/mman.h>
#include <unistd.h>

#include <stdexcept>

namespace hcasim::test::soak {

Time Link::next_meeting(Time time) const {
  return time + meeting_period - (time.time_since_epoch() + meeting_phase) % meeting_period;
}

std::string Link::name() const {
  constexpr std::array kNames{"requests", "regions", "atomics", "frames"};
  return std::string("the link for ") + kNames.at(static_cast<size_t>(kind)) +
         (is_over_udp ? " over UDP" : "") + " between seats " + std::to_string(ends[0].seat) +
         " and " + std::to_string(ends[1].seat);
}

Board& Board::map(int descriptor) {
  require(ftruncate(descriptor, sizeof(Board)) == 0, "the board has no file");
  void* const start =
      mmap(nullptr, sizeof(Board), PROT_READ | PROT_WRITE, MAP_SHARED, descriptor, 0);
  require(start != MAP_FAILED, "the board cannot be mapped");
  return *static_cast<Board*>(start);
}

void require(bool condition, const char* what) {
  if (!condition) throw std::runtime_error(what);
}

}  // namespace hcasim::test::soak
