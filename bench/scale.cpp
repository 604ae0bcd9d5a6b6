#include <malloc.h>

#include <algorithm>
#include <array>
#include <chrono>
#include <ctime>
#include <thread>

#include <fmt/core.h>

#include "bench/bystanders.hpp"
#include "bench/measures.hpp"

namespace hcasim::bench {
namespace {

using Clock = std::chrono::steady_clock;

constexpr std::chrono::milliseconds kLoadWindow{1000};

double seconds_since(Clock::time_point start) {
  return std::chrono::duration<double>(Clock::now() - start).count();
}

double load_during(const std::function<void()>& wait) {
  const Clock::time_point start = Clock::now();
  const std::clock_t used = std::clock();
  wait();
  return double(std::clock() - used) / CLOCKS_PER_SEC / seconds_since(start);
}

/// A short run would get memory that an earlier one has faulted in, and would mostly miss the
/// machine's slow spells. So each starts with a trimmed heap, and a sample is as many as make up
/// the longest.
Measure scaled(const std::string& name, size_t count, const std::function<double()>& run) {
  constexpr size_t kObjectsPerSample = 100'000;
  return figure_of(fmt::format("{}_{}", name, count), 3, [=] {
    const size_t runs = std::max<size_t>(kObjectsPerSample / count, 1);
    double seconds = 0;
    for (size_t i = 0; i < runs; ++i) {
      malloc_trim(0);
      seconds += run();
    }
    return seconds / double(runs);
  });
}

}  // namespace

Measure connecting_qps(std::string_view device, size_t count) {
  return scaled(fmt::format("{}/connect", device), count, [=, name = std::string(device)] {
    const test::Context context(name);
    const Clock::time_point start = Clock::now();
    const IdleQps qps(context.pd(), count);
    return seconds_since(start);
  });
}

Measure registering_regions(std::string_view device, size_t count) {
  return scaled(fmt::format("{}/register", device), count, [=, name = std::string(device)] {
    const test::Context context(name);
    std::vector<std::array<char, 64>> memory(count);
    std::vector<test::Owned<ibv_mr>> regions;
    regions.reserve(count);
    const Clock::time_point start = Clock::now();
    for (auto& piece : memory) {
      regions.push_back(test::own(
          ibv_reg_mr(context.pd(), piece.data(), piece.size(), unsigned{IBV_ACCESS_LOCAL_WRITE})));
    }
    return seconds_since(start);
  });
}

Measure arming_cqs(std::string_view device, size_t count) {
  constexpr size_t kTimed = 1000;
  const auto take = [=, name = std::string(device)] {
    malloc_trim(0);
    const test::Context context(name);
    const auto channel = test::own(ibv_create_comp_channel(context.get()));
    std::vector<test::Owned<ibv_cq>> cqs;
    cqs.reserve(count + kTimed);
    const auto grow_to = [&](size_t size) {
      while (cqs.size() < size) {
        cqs.push_back(test::own(ibv_create_cq(context.get(), 1, nullptr, channel.get(), 0)));
        test::check(ibv_req_notify_cq(cqs.back().get(), 0), "ibv_req_notify_cq");
      }
    };
    grow_to(count);
    // One round is short enough to lie within a spell of checks, or a slow one of the machine.
    std::array<double, 21> rounds{};
    for (double& seconds : rounds) {
      const Clock::time_point start = Clock::now();
      grow_to(count + kTimed);
      seconds = seconds_since(start) / kTimed;
      cqs.resize(count);
    }
    std::ranges::sort(rounds);
    return rounds[rounds.size() / 2];
  };
  return figure_of(fmt::format("{}/arm_cq_{}", device, count), 7, take);
}

Measure idle_load(std::string_view device, size_t qps) {
  return figure_of(fmt::format("{}/idle_load", device), 3, [=, name = std::string(device)] {
    const test::Context context(name);
    const IdleQps idle(context.pd(), qps);
    return load_during([] { std::this_thread::sleep_for(kLoadWindow); });
  });
}

Measure spinning_load() {
  return figure_of("spinning_load", 3, [] {
    return load_during([] {
      for (const Clock::time_point end = Clock::now() + kLoadWindow; Clock::now() < end;) {
      }
    });
  });
}

Measure allowance(const std::string& name, double amount) {
  return figure_of("allowance/" + name, 1, [=] { return amount; });
}

}  // namespace hcasim::bench
