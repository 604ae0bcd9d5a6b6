// HCASIM_TEST_ROUNDS chooses a longer run.

#include "tests/e2e/processes/swarm.hpp"

namespace hcasim::test {
namespace {

using Stress = swarm::Swarm;

TEST_F(Stress, EveryRequestCompletesOnceAndInOrderAmidKills) {
  std::cout << "HCASIM_TEST_SEED=" << seed_ << '\n' << std::flush;
  fill_vacancies();
  for (uint32_t round = setting("HCASIM_TEST_ROUNDS", 6); round > 0; --round) {
    run_a_round();
    kill_some();
    fill_vacancies();
  }
  run_a_round();
  finish();
}

}  // namespace
}  // namespace hcasim::test
