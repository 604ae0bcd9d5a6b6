#include <array>
#include <cstring>

#include <hcasim/hcasim.h>

#include "abi/api/boundary.hpp"
#include "abi/fault_text.hpp"
#include "abi/runtime/simulator.hpp"

namespace hcasim::abi {
namespace {

thread_local std::array<char, 2048> last_error{};

static_assert(int{HCASIM_SEVERITY_ERROR} == int(sim::Severity::Error) &&
              int{HCASIM_SEVERITY_WARNING} == int(sim::Severity::Warning) &&
              int{HCASIM_SEVERITY_LIMIT} == int(sim::Severity::NotModelled) &&
              int{HCASIM_SEVERITY_NOTE} == int(sim::Severity::Note));

Status require(const void* argument) {
  if (argument == nullptr) return Error{EINVAL, "an argument is null"};
  return {};
}

template <class Body>
int with_simulator(Body body) noexcept {
  return at_api_boundary([&]() -> Status {
    HCASIM_TRY(simulator, Simulator::get());
    return body(*simulator);
  });
}

/// That of manual mode if it has begun, and otherwise the threaded one.
template <class Body>
int with_engine(Body body) noexcept {
  return with_simulator([&](Simulator& simulator) -> Status {
    const std::shared_ptr<Runtime> runtime = simulator.active();
    const Runtime::Session session(*runtime);
    return body(runtime->engine());
  });
}

template <class Body>
int with_manual_world(Body body) noexcept {
  return with_simulator([&](Simulator& simulator) -> Status {
    const std::shared_ptr<ManualWorld> world = simulator.manual();
    if (!world) return Error{EINVAL, "this needs manual mode; call hcasim_begin_manual first"};
    return body(*world);
  });
}

}  // namespace

int remember(const Error& error) noexcept {
  const char* const why = error.why.empty() ? std::strerror(error.code) : error.why.c_str();
  std::strncpy(last_error.data(), why, last_error.size() - 1);
  return error.code;
}

}  // namespace hcasim::abi

using namespace hcasim;
using namespace hcasim::abi;

const char* hcasim_last_error() { return last_error.data(); }

size_t hcasim_report_count() {
  Simulator* const simulator = Simulator::current();
  return simulator != nullptr ? simulator->reporter().size() : 0;
}

int hcasim_get_report(size_t index, hcasim_report* report) {
  return with_simulator([&](Simulator& simulator) -> Status {
    HCASIM_CHECK(require(report));
    uint64_t count = 0;
    const sim::Report* const kept = simulator.reporter().at(index, &count);
    if (kept == nullptr) return Error{ERANGE, text("there is no report {}", index)};
    const sim::RuleInfo& rule = sim::info(kept->rule);
    *report = {.rule = rule.id.data(),
               .severity = static_cast<hcasim_severity>(rule.severity),
               .object = kept->object,
               .wqe_index = kept->wqe_index ? *kept->wqe_index : -1,
               .count = count,
               .text = kept->text.c_str()};
    return {};
  });
}

void hcasim_clear_reports() {
  if (Simulator* const simulator = Simulator::current()) simulator->reporter().clear();
}

int hcasim_silence(const char* rule, bool silent) {
  return with_simulator([&](Simulator& simulator) -> Status {
    HCASIM_CHECK(require(rule));
    HCASIM_TRY(found, parse_rule(rule));
    simulator.reporter().silence(found, silent);
    return {};
  });
}

int hcasim_begin_manual(uint64_t seed) {
  return with_simulator([&](Simulator& simulator) { return simulator.begin_manual(seed); });
}

int hcasim_end_manual() {
  return with_simulator([](Simulator& simulator) { return simulator.end_manual(); });
}

bool hcasim_step() {
  bool stepped = false;
  with_manual_world([&](ManualWorld& world) {
    stepped = world.step();
    return Status{};
  });
  return stepped;
}

int hcasim_run_until_idle() {
  return with_manual_world([](ManualWorld& world) { return world.run_until_idle(); });
}

int hcasim_advance(uint64_t nanoseconds) {
  return with_manual_world([&](ManualWorld& world) { return world.advance(Nanos(nanoseconds)); });
}

uint64_t hcasim_now() {
  Simulator* const simulator = Simulator::current();
  return (simulator != nullptr ? simulator->active()->engine().time.now() : read_host_clock())
      .count();
}

int hcasim_set_timing(const hcasim_timing* timing) {
  return with_manual_world([&](ManualWorld& world) -> Status {
    HCASIM_CHECK(require(timing));
    if (std::max(timing->fetch_ns, timing->wire_ns) >
        uint64_t{Nanos(std::chrono::days(1)).count()}) {
      return Error{ERANGE, "a latency is longer than a day"};
    }
    const Runtime::Session session(world.runtime());
    world.runtime().engine().pacing.set_timing(
        {Nanos(timing->fetch_ns), Nanos(timing->wire_ns), timing->link_gbps});
    return {};
  });
}

int hcasim_inject(const char* fault) {
  return with_engine([&](sim::Engine& engine) -> Status {
    HCASIM_CHECK(require(fault));
    HCASIM_TRY(faults, parse_faults(fault));
    HCASIM_CHECK(check_devices(faults, Simulator::current()->config().device_names()));
    for (const sim::Fault& each : faults) engine.faults.add(each);
    return {};
  });
}

void hcasim_clear_faults() {
  with_engine([](sim::Engine& engine) {
    engine.faults.clear();
    return Status{};
  });
}

int hcasim_begin_chaos(uint64_t seed) {
  return with_engine([&](sim::Engine& engine) {
    begin_chaos(engine, seed);
    return Status{};
  });
}

void hcasim_end_chaos() {
  with_engine([](sim::Engine& engine) {
    engine.pacing.end_chaos();
    skew_clocks(engine, {});
    return Status{};
  });
}

int hcasim_set_clock(const char* settings) {
  return with_engine([&](sim::Engine& engine) -> Status {
    HCASIM_CHECK(require(settings));
    HCASIM_TRY(skew, parse_clock(settings));
    skew_clocks(engine, skew);
    return {};
  });
}
