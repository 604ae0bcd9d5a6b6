#include "tests/support/fixture.hpp"

#include <ostream>

namespace hcasim::test {

std::ostream& operator<<(std::ostream& stream, const Target& target) {
  return stream << target.device << (target.path == Path::ByHand ? "_by_hand" : "_verbs");
}

std::string name_of(const testing::TestParamInfo<Target>& info) {
  return testing::PrintToString(info.param);
}

EndpointOptions DeviceTest::options(EndpointOptions base) {
  base.path = path();
  return base;
}

testing::AssertionResult has_status(const Completion& completion, ibv_wc_status status) {
  return testing::AssertionResult(completion.status == status)
         << "request " << completion.wr_id << " ended with \""
         << ibv_wc_status_str(completion.status) << "\", vendor syndrome "
         << (testing::Message() << "0x" << std::hex << completion.vendor_err);
}

testing::AssertionResult succeeded(const Completion& completion) {
  return has_status(completion, IBV_WC_SUCCESS);
}

testing::AssertionResult stays_quiet(Endpoint& endpoint) {
  let_device_run(ibv_get_device_name(endpoint.context().get()->device));
  std::optional<Completion> completion = endpoint.poll_send();
  if (!completion) completion = endpoint.poll_receive();
  if (!completion) return testing::AssertionSuccess();
  return testing::AssertionFailure() << succeeded(*completion).message();
}

}  // namespace hcasim::test
