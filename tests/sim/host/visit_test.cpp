#include "sim/host/visit.hpp"

#include <sys/mman.h>
#include <sys/prctl.h>

#include <optional>

#include "sim/host/heap_poison.hpp"
#include "tests/process/process.hpp"
#include "tests/sim/fabric/child.hpp"

namespace hcasim::sim {
namespace {

using test::Channel;
using test::Child;
using Obstacle = Visit::Obstacle;

constexpr ExhibitName kName{ExhibitName::Kind::Key, 2, 7};
constexpr ExhibitName kOtherName{ExhibitName::Kind::Key, 2, 7 + Exposure::Door::kBuckets};
constexpr uint32_t kOwner = 1;

struct Words {
  uint64_t data;
  uint64_t state;
};

/// The owner and a visitor are children, and the test steps them.
class Visiting : public testing::Test {
 protected:
  ~Visiting() override { munmap(&board_, sizeof board_); }

  /// It calls `meanwhile` when it is first notified, and then tells its words.
  Child start_owner(const std::function<void(Channel&, Exhibit<Words>&)>& meanwhile) {
    return Child([&](Channel& test) {
      // Yama may otherwise let only its ancestors in.
      prctl(PR_SET_PTRACER, getppid());
      Exposure& exposure = *Exposure::open(board_, kOwner);
      Exhibit<Words> exhibit;
      Exhibit<Words> other;
      exhibit.show(exposure, kName, {1, 1});
      other.show(exposure, kOtherName, {3, 3});
      test.meet();
      test.await();
      meanwhile(test, exhibit);
      test.meet();
      test.await();
      test.tell(exhibit.view());
    });
  }

  /// Tells its obstacle, and once it is notified whether its write succeeded.
  void visit_as(Channel& test, uint32_t member, ExhibitName name, bool is_atomic) {
    Visit visit(*Exposure::open(board_, member), kOwner, name, is_atomic,
                [](uint32_t) { return true; });
    Words words{};
    const uintptr_t address = visit.obstacle() == Obstacle::None ? visit.find(name, words) : 0;
    test.tell(visit.obstacle());
    test.await();
    words = {words.data + 1, words.state + 1};
    test.tell(visit.commit(address, bytes_in(words.data), address + sizeof words.data,
                           bytes_in(words.state)));
  }
  Child start_visitor(uint32_t member, ExhibitName name = kName, bool is_atomic = false) {
    return Child([&](Channel& test) { visit_as(test, member, name, is_atomic); });
  }

  static bool commits(Child& visitor) {
    visitor.notify();
    return visitor.hear<bool>();
  }
  static uint64_t final_sum(Child& owner) {
    owner.notify();
    const auto words = owner.hear<Words>();
    return words.data + words.state;
  }

  VisitBoard& board_ = *static_cast<VisitBoard*>(
      mmap(nullptr, sizeof(VisitBoard), PROT_READ | PROT_WRITE, MAP_SHARED | MAP_ANONYMOUS, -1, 0));
};

TEST_F(Visiting, ReachesOnlyAProcessThatIsStopped) {
  Child owner = start_owner([](Channel&, Exhibit<Words>&) {});
  owner.meet();
  EXPECT_EQ(start_visitor(2).hear<Obstacle>(), Obstacle::IsRunning);
  owner.stop();
  Child visitor = start_visitor(3);
  ASSERT_EQ(visitor.hear<Obstacle>(), Obstacle::None);
  EXPECT_TRUE(commits(visitor));
  owner.resume();
  owner.notify();
  owner.meet();
  EXPECT_EQ(final_sum(owner), 4U);
}

TEST_F(Visiting, ReadsTheShadowOfASanitizer) {
  // Of the addresses from 80 on: 16 good bytes, 3 more, and a freed block.
  static std::array<int8_t, 4> shadow{0, 0, 3, -3};
  const uintptr_t offset = reinterpret_cast<uintptr_t>(shadow.data()) - 10;
  Child owner = start_owner([](Channel&, Exhibit<Words>&) {});
  owner.meet();
  owner.stop();
  EXPECT_TRUE(Child([&](Channel&) {
                Visit visit(*Exposure::open(board_, 2), kOwner, kName, false, {});
                EXPECT_TRUE(is_unpoisoned(visit, offset, 81, 18));
                EXPECT_FALSE(is_unpoisoned(visit, offset, 81, 19));
                EXPECT_FALSE(is_unpoisoned(visit, offset, 96, 9));
                EXPECT_FALSE(is_unpoisoned(visit, offset, 104, 1));
                EXPECT_TRUE(is_unpoisoned(visit, 0, 104, 1));
              }).succeeds());
}

TEST_F(Visiting, AVisitorThatStopsHoldsUpNoOwnerAndWritesNothingLate) {
  Child owner = start_owner([](Channel&, Exhibit<Words>& exhibit) { exhibit.withdraw(); });
  owner.meet();
  owner.stop();
  Child visitor = start_visitor(2);
  ASSERT_EQ(visitor.hear<Obstacle>(), Obstacle::None);
  visitor.stop();
  owner.resume();
  owner.notify();
  owner.meet();
  visitor.resume();
  EXPECT_FALSE(commits(visitor));
  EXPECT_EQ(final_sum(owner), 2U);
}

TEST_F(Visiting, AVisitorThatStopsOrDiesGivesWayToTheNext) {
  Child owner = start_owner([](Channel&, Exhibit<Words>&) {});
  owner.meet();
  owner.stop();
  // A busy machine may not leave it the time to find that out.
  const auto enter = [&](std::optional<Child>& visitor, uint32_t member) {
    return test::eventually([&] {
      visitor.reset();
      visitor.emplace([&, member](Channel& test) { visit_as(test, member, kName, true); });
      return visitor->hear<Obstacle>() == Obstacle::None;
    });
  };
  std::array<std::optional<Child>, 3> visitors;
  ASSERT_TRUE(enter(visitors[0], 2));
  visitors[0]->kill();
  ASSERT_TRUE(enter(visitors[1], 3));
  visitors[1]->stop();
  ASSERT_TRUE(enter(visitors[2], 4));
  visitors[1]->resume();
  EXPECT_FALSE(commits(*visitors[1]));
  EXPECT_TRUE(commits(*visitors[2]));
}

TEST_F(Visiting, StaysAwayFromWhatTheOwnerWasDoingWhenItStopped) {
  Child owner = start_owner([](Channel& test, Exhibit<Words>&) {
    const VisitorsKeptFrom kept_from(kName);
    const AtomicVisitorsKeptOut kept_out;
    test.meet();
    test.await();
  });
  owner.meet();
  owner.notify();
  owner.meet();
  owner.stop();
  EXPECT_EQ(start_visitor(2).hear<Obstacle>(), Obstacle::Busy);
  board_.pass.store({});
  EXPECT_EQ(start_visitor(3, kOtherName, /*is_atomic=*/true).hear<Obstacle>(), Obstacle::Busy);
  board_.pass.store({});
  EXPECT_EQ(start_visitor(4, kOtherName).hear<Obstacle>(), Obstacle::None);
}

}  // namespace
}  // namespace hcasim::sim
