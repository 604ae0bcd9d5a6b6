#include <algorithm>
#include <barrier>
#include <cstring>
#include <mutex>
#include <optional>
#include <thread>

#include <infiniband/mlx5dv.h>

#include "tests/e2e/rules/planted.hpp"

namespace hcasim::test {
namespace {

PLANTS("doorbell-value", Ringing, ByteSwapped, kBothFamilies) {
  post_200([&] {
    Bytes value = poster_.doorbell(poster_.prepare(write()));
    if (is_wrong()) std::ranges::reverse(value);
    poster_.ring(value);
  });
  says(is_mlx5() ? "its 8 bytes are in reverse order" : "it is in host byte order");
  says("QP " + hex(pair_.requester.qp()->qp_num));
}

PLANTS("doorbell-value", Ringing, WordsInHostOrder, kMlx5Only) {
  post_200([&] {
    Bytes value = poster_.doorbell(poster_.prepare(write()));
    if (is_wrong()) {
      std::reverse(value.begin(), value.begin() + 4);
      std::reverse(value.begin() + 4, value.end());
    }
    poster_.ring(value);
  });
  says("each of its words is byte-swapped");
}

PLANTS("doorbell-value", Ringing, HalfOfIt, kBothFamilies) {
  post_200([&] {
    Bytes value = poster_.doorbell(poster_.prepare(write()));
    if (is_wrong()) value.resize(value.size() / 2);
    poster_.ring(value);
  });
  says("only a part of the doorbell's");
}

// A 32-bit processor stores the two words one after the other.
PLANTS("doorbell-value", Ringing, OnlyTheSecondWord, kMlx5Only) {
  repeat_200([&](uint32_t) {
    const Bytes value = poster_.doorbell(poster_.prepare(write()));
    auto* const words = reinterpret_cast<volatile uint32_t*>(poster_.blueflame_buffer());
    std::array<uint32_t, 2> halves{};
    std::memcpy(halves.data(), value.data(), value.size());
    if (!is_wrong()) words[0] = halves[0];
    words[1] = halves[1];
  });
}

PLANTS("doorbell-value", Ringing, Garbage, kBothFamilies) {
  post_200([&] {
    const Bytes value = poster_.doorbell(poster_.prepare(write()));
    poster_.ring(is_wrong() ? pattern(7, value.size()) : value);
  });
  says("there is no QP");
}

PLANTS("doorbell-value", Ringing, Zero, kBothFamilies) {
  post_200([&] {
    const Bytes value = poster_.doorbell(poster_.prepare(write()));
    poster_.ring(is_wrong() ? Bytes(value.size()) : value);
  });
}

PLANTS("doorbell-value", Ringing, GarbageBesideTheQpNumber, kMlx5Only) {
  post_200([&] {
    Bytes value = poster_.doorbell(poster_.prepare(write()));
    if (is_wrong()) value[1] = 0x5a;
    poster_.ring(value);
  });
  says("but the queue is at " + planted_index());
}

PLANTS("doorbell-value", Ringing, BesideTheRegister, kMlx5Only) {
  post_200([&] {
    const Bytes value = poster_.doorbell(poster_.prepare(write()));
    write_register(poster_.blueflame_buffer() + (is_wrong() ? 64 : 0), value);
  });
}

PLANTS("doorbell-value", Ringing, JustAfterTheLastDoorbell, kMlx5Only) {
  repeat_200([&](uint32_t post) {
    const Bytes value = poster_.doorbell(poster_.prepare(write()));
    write_register(poster_.blueflame_buffer() + (is_wrong() && post == 190 ? 8 : 0), value);
    poster_.drain();
  });
  says("misses the start of its register");
}

PLANTS("doorbell-value", Ringing, ForAnotherQp, kMlx5Only) {
  Endpoint neighbour(pair_.requester.shared_context(), kOptions);
  neighbour.connect(neighbour.address());
  post_200([&] {
    Bytes value = poster_.doorbell(poster_.prepare(write()));
    if (is_wrong()) value[6] = neighbour.qp()->qp_num;
    poster_.ring(value);
  });
  says("instead of QP " + hex(pair_.requester.qp()->qp_num));
}

PLANTS("doorbell-stale", Ringing, FirstOfEachBatch, kMlx5Only) {
  repeat_200([&](uint32_t post) {
    const Poster::Wqe first = poster_.prepare(write());
    const Poster::Wqe last = poster_.prepare(write());
    poster_.ring(poster_.doorbell(is_wrong() && post < 100 ? first : last));
    poster_.drain();
  });
}

PLANTS("doorbell-value", Ringing, ArmingInHostOrder, kMlx5Only) {
  mlx5dv_cq cq{};
  mlx5dv_obj object{.cq = {pair_.requester.receive_cq(), &cq}};
  check(mlx5dv_init_obj(&object, MLX5DV_OBJ_CQ), "mlx5dv_init_obj");
  publish(&cq.dbrec[1], MLX5_CQ_DB_REQ_NOT);
  write_arm_doorbell(cq.cq_uar, MLX5_CQ_DB_REQ_NOT, is_wrong() ? htobe32(cq.cqn) : cq.cqn);
  says("the doorbell that arms a CQ");
}

PLANTS("doorbell-record", Ringing, BeforeItsRecord, kMlx5Only) {
  // The report comes only at the QP's end, and names the first.
  std::string first;
  post_200([&] {
    if (first.empty()) first = planted_index(1) + ", but the record says " + planted_index();
    const Poster::Wqe wqe = poster_.make(write());
    poster_.place(wqe);
    if (!is_wrong()) poster_.raise_record();
    poster_.ring(poster_.doorbell(wqe));
    poster_.raise_record();
  });
  says("the doorbell reaches block " + first);
}

PLANTS("doorbell-early", Ringing, BeforeTheWqeIsComplete, kBothFamilies) {
  post_200([&] {
    const Poster::Wqe wqe = poster_.make(write(48));
    Poster::Wqe unfinished = wqe;
    if (is_wrong()) std::fill(unfinished.bytes.end() - kSegmentSize, unfinished.bytes.end(), 0);
    poster_.place(unfinished);
    poster_.raise_record();
    poster_.ring(poster_.doorbell(wqe));
    if (is_wrong()) poster_.ring().copy_in(wqe.index, wqe.bytes, kSegmentSize);
  });
  says("the WQE changed after its doorbell");
}

PLANTS("doorbell-early", Ringing, BeforeTheWqe, kBothFamilies) {
  post_200([&] {
    const Poster::Wqe wqe = poster_.make(write());
    if (!is_wrong()) poster_.place(wqe);
    poster_.raise_record();
    poster_.ring(poster_.doorbell(wqe));
    if (is_wrong()) poster_.place(wqe);
  });
}

PLANTS("wqe-owner", Ringing, TheOwnershipBitOfAnotherLap, kMlx4Only) {
  post_200([&] {
    Poster::Wqe wqe = poster_.make(write(48));
    wqe.bytes[0] = poster_.ring().on_odd_lap(wqe.index) == is_wrong() ? 0 : 0x80;
    poster_.ring().copy_in(wqe.index, wqe.bytes);
    poster_.ring(poster_.doorbell(wqe));
    // A repeat is no mistake.
    poster_.ring(poster_.doorbell(wqe));
  });
  says("WQE " + planted_index() + " has been written and rung");
}

PLANTS("doorbell-early", Ringing, RecordBeforeTheWqe, kMlx5Only) {
  post_200([&] {
    const Poster::Wqe wqe = poster_.make(write());
    if (is_wrong()) poster_.raise_record();
    poster_.place(wqe);
    if (!is_wrong()) poster_.raise_record();
    poster_.ring(poster_.doorbell(wqe));
  });
  says("after the record had been raised to " + planted_index(1));
}

PLANTS("receive-early", Ringing, ReceiveRecordBeforeItsWqe, kBothFamilies) {
  DirectQueues& receiver = pair_.responder.direct();
  repeat_200([&](uint32_t post) {
    if (post == 190 && is_wrong()) publish(receiver.receive_record(), post + 1);
    receiver.post_receive(remote_.sge(size_t{post} * 128, 128));
    poster_.post(Request::send(local_.sge(0, 8)));
    spin_until([&] { return receiver.poll_receive().has_value(); });
  });
  says("receive WQE 190 was written after");
}

// libmlx5 stores to the page of the records at every poll, even one that finds nothing.
PLANTS("receive-early", Ringing, ReceiveRecordAmidPollsThroughVerbs, kBothFamilies) {
  DirectQueues& receiver = pair_.responder.direct();
  repeat_200([&](uint32_t post) {
    if (post == 190 && is_wrong()) publish(receiver.receive_record(), post + 1);
    receiver.post_receive(remote_.sge(size_t{post} * 128, 128));
    poster_.post(Request::send(local_.sge(0, 8)));
    spin_until([&] {
      ibv_wc none{};
      EXPECT_EQ(ibv_poll_cq(pair_.responder.send_cq(), 1, &none), 0);
      return receiver.poll_receive().has_value();
    });
  });
}

PLANTS("receive-record", Ringing, MoreReceivesThanTheRingHolds, kBothFamilies) {
  DirectQueues& receiver = pair_.responder.direct();
  receiver.post_receive(remote_.sge(0, 128));
  if (is_wrong()) publish(receiver.receive_record(), 1000);
  poster_.post(Request::send(local_.sge(0, 8)));
  poster_.drain();
  publish(receiver.receive_record(), 1);
  says("says 1000 where 0 have been taken");
}

PLANTS("receive-record", Ringing, ReceiveRecordInHostOrder, kBothFamilies) {
  DirectQueues& receiver = pair_.responder.direct();
  receiver.post_receive(remote_.sge(0, 128));
  if (is_wrong()) publish(receiver.receive_record(), htobe32(1));
  poster_.post(Request::send(local_.sge(0, 8)));
  poster_.drain();
  publish(receiver.receive_record(), 1);
  says("it is in host byte order");
}

PLANTS("doorbell-missing", Ringing, ForgottenBesideABusyNeighbour, kBothFamilies) {
  Endpoint neighbour(pair_.requester.shared_context(), kOptions);
  neighbour.connect(neighbour.address());
  Poster other(neighbour);
  other.share_register_with(poster_);
  post_200([&] {
    const Poster::Wqe wqe = poster_.prepare(write());
    if (!is_wrong()) poster_.ring(poster_.doorbell(wqe));
    spin_until([&] {
      other.post(Request::nop());
      other.drain();
      return poster_.is_drained() || hcasim_report_count() > 0;
    });
  });
  says("WQE " + planted_index() + " has been posted");
}

PLANTS("blueflame-copy", BlueFlame, DiffersFromTheRing, kBothFamilies) {
  post_200([&] {
    Bytes copy = poster_.copy_of(poster_.prepare(inline_write(60)));
    if (is_wrong()) ++copy[70];
    poster_.copy(copy);
  });
  says("byte 70 of the copy");
}

PLANTS("blueflame-copy", BlueFlame, HasAnotherOpcode, kBothFamilies) {
  post_200([&] {
    Bytes copy = poster_.copy_of(poster_.prepare(inline_write(60)));
    if (is_wrong()) ++copy[kWqeOpcodeByte];
    poster_.copy(copy);
  });
  says("the copy begins with");
}

PLANTS("blueflame-copy", BlueFlame, NotWrappedWithTheRing, kBothFamilies) {
  poster_.post(write());
  repeat_200([&](uint32_t) {
    const Poster::Wqe wqe = poster_.prepare(inline_write(60));
    Bytes copy = poster_.copy_of(wqe);
    if (is_wrong() && (wqe.index + 1) % poster_.ring().slots == 0) {
      std::fill(copy.begin() + kBlockSize, copy.end(), 0);
    }
    poster_.copy(copy);
  });
  says("goes on at the start of the ring");
}

PLANTS("blueflame-size", BlueFlame, Short, kBothFamilies) {
  post_200([&] {
    Bytes copy = poster_.copy_of(poster_.prepare(inline_write(60)));
    if (is_wrong()) copy.resize(kBlockSize);
    poster_.copy(copy);
  });
  says("but only 64 are copied");
}

PLANTS("blueflame-size", BlueFlame, LargerThanTheBuffer, kBothFamilies) {
  post_200([&] {
    const Poster::Wqe wqe = poster_.prepare(inline_write(300));
    is_wrong() ? poster_.copy(poster_.copy_of(wqe)) : poster_.ring(poster_.doorbell(wqe));
  });
  says("is copied to a buffer of 256");
}

PLANTS("blueflame-half", BlueFlame, AlwaysToOneHalf, kBothFamilies) {
  repeat_200([&](uint32_t) {
    poster_.copy(poster_.copy_of(poster_.prepare(inline_write(16))));
    if (is_wrong()) poster_.flip();
    poster_.drain();
  });
}

// memcpy stores in an order of its own, and some bytes twice.
PLANTS("blueflame-size", BlueFlame, ByMemcpyOfTooLittle, kBothFamilies) {
  repeat_200([&](uint32_t post) {
    const Poster::Wqe wqe = poster_.prepare(inline_write(post));
    const size_t size = wqe.bytes.size() - (is_wrong() && post == 190 ? kSegmentSize : 0);
    std::memcpy(poster_.blueflame_buffer(), poster_.copy_of(wqe).data(), size);
    poster_.flip();
  });
}

/// As a compiler may store a struct: word by word from its end.
void store_backwards(Poster& poster, const Bytes& bytes, std::optional<size_t> left_out = {}) {
  for (size_t at = bytes.size(); at > 0;) {
    at -= sizeof(uint64_t);
    if (at == left_out) continue;
    write_register(poster.blueflame_buffer() + at, {&bytes[at], &bytes[at] + sizeof(uint64_t)});
  }
}

// Two QPs on one register use each half twice running.
PLANTS("blueflame-size", BlueFlame, StoredBackwardsByTwoQps, kBothFamilies) {
  Endpoint neighbour(pair_.requester.shared_context(), kOptions);
  neighbour.connect(neighbour.address());
  Poster other(neighbour);
  other.share_register_with(poster_);
  const auto post_backwards = [](Poster& poster, const Request& request, bool leaves_out) {
    store_backwards(poster, poster.copy_of(poster.prepare(request)),
                    leaves_out ? std::optional(kSegmentSize) : std::nullopt);
    poster.flip();
    poster.drain();
  };
  repeat_200([&](uint32_t post) {
    post_backwards(poster_, inline_write(16), is_wrong() && post == 90);
    post_backwards(other, Request::write(local_.sge(0, 16), neighbour.buffer.remote()).inlined(),
                   false);
  });
}

// One thread's copy begins with a tail that would also fit the plain doorbell of its last turn.
PLANTS("blueflame-half", BlueFlame, StoredBackwardsByThreadsInTurn, kMlx5Only) {
  const auto post = [&](uint32_t turn) {
    const Poster::Wqe wqe = poster_.prepare(inline_write(16));
    store_backwards(poster_, turn % 4 == 0 ? poster_.doorbell(wqe) : poster_.copy_of(wqe));
    if (!is_wrong() || turn != 1) poster_.flip();
    poster_.drain();
  };
  std::barrier next_turn(2);
  const auto take_turns = [&](uint32_t parity) {
    for (uint32_t turn = 0; turn < kPosts; ++turn) {
      if (turn % 2 == parity && hcasim_report_count() == 0) post(turn);
      next_turn.arrive_and_wait();
    }
  };
  const std::jthread second(take_turns, 0);
  take_turns(1);
}

class TwoThreads : public PlantedTest {
 protected:
  /// Each thread has a QP of its own, and both have one register.
  void post_from_both(const std::function<void(Poster&, const Poster::Wqe&)>& ring) {
    Endpoint neighbour(pair_.requester.shared_context(), kOptions);
    neighbour.connect(neighbour.address());
    Poster other(neighbour);
    other.share_register_with(poster_);
    std::barrier start(2);
    const auto run = [&](Poster& poster, const Request& request) {
      start.arrive_and_wait();
      for (uint32_t i = 0; i < kPosts / 2 && hcasim_report_count() == 0; ++i) {
        ring(poster, poster.prepare(request));
        poster.drain();
      }
    };
    const std::jthread second(
        run, std::ref(other),
        Request::write(local_.sge(0, 16), neighbour.buffer.remote()).inlined());
    run(poster_, inline_write(16));
  }
};

PLANTS_IN(TwoThreads, "blueflame-race", BlueFlame, TwoThreadsWithNoLock, kBothFamilies) {
  std::mutex mutex;
  post_from_both([&](Poster& poster, const Poster::Wqe& wqe) {
    std::unique_lock lock(mutex, std::defer_lock);
    if (!is_wrong()) lock.lock();
    poster.copy(poster.copy_of(wqe));
  });
}

PLANTS_IN(TwoThreads, "blueflame-race", Ringing, InHalvesWithNoLock, kMlx5Only) {
  std::mutex mutex;
  post_from_both([&](Poster& poster, const Poster::Wqe& wqe) {
    std::unique_lock lock(mutex, std::defer_lock);
    if (!is_wrong()) lock.lock();
    std::array<uint32_t, 2> halves{};
    std::memcpy(halves.data(), poster.doorbell(wqe).data(), sizeof halves);
    auto* const words = reinterpret_cast<volatile uint32_t*>(poster.blueflame_buffer());
    words[0] = halves[0];
    words[1] = halves[1];
  });
  says("between the halves");
}

// DPDK rings like the twin: from every core to one register, and never to its other half.
PLANTS_IN(TwoThreads, "blueflame-race", BlueFlame, CopiesWherePlainDoorbellsNeedNoLock, kMlx5Only) {
  post_from_both([&](Poster& poster, const Poster::Wqe& wqe) {
    if (is_wrong()) return poster.copy(poster.copy_of(wqe));
    write_register(poster.blueflame_buffer(), poster.doorbell(wqe));
  });
}

}  // namespace
}  // namespace hcasim::test
