#include "tests/sim/fabric/fabric_fixture.hpp"

#include <cstring>

namespace hcasim::test {

Member FabricTest::join(std::string_view name) const {
  auto member = SharedFabric::join(name, root());
  if (!member) throw std::runtime_error(member.error().why);
  return std::move(*member);
}

Error FabricTest::refusal(std::string_view name) const {
  const auto member = SharedFabric::join(name, root());
  EXPECT_FALSE(member) << name;
  EXPECT_EQ(member.error().why.find('\n'), std::string::npos);
  return member.error();
}

std::unique_ptr<Child> FabricTest::start_idle_member(std::string_view name) const {
  return std::make_unique<Child>([&](Channel& parent) {
    const Member member = join(name);
    parent.tell(member->self());
    idle();
  });
}

std::string numbered(uint32_t number, size_t size) {
  std::string bytes(size, static_cast<char>(number * 31 + 1));
  std::memcpy(bytes.data(), &number, sizeof number);
  return bytes;
}

bool send(SharedFabric& from, MemberId to, std::string_view bytes, WhenFull when_full) {
  const auto room = from.reserve(to, bytes.size(), bytes.size(), when_full).room;
  if (!room.empty()) {
    std::memcpy(room.data(), bytes.data(), bytes.size());
    from.commit(bytes.size());
  }
  from.flush();
  return !room.empty();
}

uint32_t fill_link(SharedFabric& from, MemberId to) {
  uint32_t count = 0;
  while (send(from, to, numbered(count))) ++count;
  return count;
}

std::vector<Record> receive(SharedFabric& member, size_t limit) {
  struct Collector final : sim::Fabric::Receiver {
    void on_record(MemberId from, std::span<const std::byte> record) override {
      records.push_back({from, {reinterpret_cast<const char*>(record.data()), record.size()}});
    }
    std::vector<Record> records;
  } collector;
  const size_t count = member.receive(collector, limit);
  EXPECT_EQ(count, collector.records.size());
  member.flush();
  return std::move(collector.records);
}

}  // namespace hcasim::test
