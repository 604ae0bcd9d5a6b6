// Hand-built WRITEs in a process of their own, and so with a budget of their own.
//
//   timed_writes mlx5|mlx4 steady BATCH   prints the seconds for each WRITE, at a steady pace
//   timed_writes mlx5|mlx4 start QPS      prints the seconds for the process's first doorbells

#include <iostream>
#include <list>

#include "bench/writers.hpp"

namespace hcasim::bench {
namespace {

using Clock = std::chrono::steady_clock;

/// Enough to use up the budget.
constexpr size_t kFirstDoorbells = 4000;

double seconds_since(Clock::time_point start) {
  return std::chrono::duration<double>(Clock::now() - start).count();
}

template <class AnyWriter>
double time_steady(int batch) {
  AnyWriter writer(8);
  return time_steadily(writer, batch, std::chrono::milliseconds(500));
}

template <class AnyWriter>
double time_start(size_t qps) {
  std::list<AnyWriter> writers;
  const auto context = std::make_shared<test::Context>(AnyWriter::kDevice);
  while (writers.size() < qps) writers.emplace_back(8, context);
  const Clock::time_point start = Clock::now();
  for (size_t round = 0; round < kFirstDoorbells / qps; ++round) {
    for (AnyWriter& writer : writers) write_batch(writer, 1);
  }
  return seconds_since(start);
}

template <class AnyWriter>
double measure(std::string_view what, int count) {
  return what == "steady" ? time_steady<AnyWriter>(count) : time_start<AnyWriter>(count);
}

}  // namespace
}  // namespace hcasim::bench

int main(int argc, char** argv) try {
  using namespace hcasim::bench;
  if (argc != 4) throw std::invalid_argument("it takes three arguments");
  const auto run = std::string_view(argv[1]) == "mlx5" ? measure<Mlx5Writer> : measure<Mlx4Writer>;
  std::cout << run(argv[2], std::stoi(argv[3])) << '\n';
} catch (const std::exception& error) {
  std::cerr << "timed_writes: " << error.what() << '\n';
  return EXIT_FAILURE;
}
