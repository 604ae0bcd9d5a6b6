// A member of the soak that uses verbs, on the one adapter that it is given.

#include "tests/e2e/soak/verbs_traffic.hpp"

namespace hcasim::test::soak {
namespace {

TrafficMaker open_adapter(uint32_t seat) {
  const bool is_mlx4 = std::string_view(std::getenv("HCASIM_DEVICES")).starts_with("connectx3");
  const Device device{open_context(is_mlx4 ? "mlx4_0" : "mlx5_0"),
                      seat % 4 < 2 ? Path::Verbs : Path::ByHand};
  const auto word = std::make_shared<Buffer>(device.context->pd(), 8);
  return [device, word](const Place& place) -> std::unique_ptr<Traffic> {
    switch (place.link.kind) {
      case Kind::Regions: return make_region_traffic(place, device);
      case Kind::Atomics: return make_shared_word_traffic(place, device, word->remote());
      default: return std::make_unique<RequestTraffic>(place, device);
    }
  };
}

}  // namespace
}  // namespace hcasim::test::soak

int main() { hcasim::test::soak::serve(hcasim::test::soak::open_adapter); }
