#include "tests/e2e/processes/checked_connection.hpp"

#include <algorithm>
#include <array>
#include <cstring>
#include <stdexcept>

namespace hcasim::test {
namespace {

constexpr uint32_t kLastPsn = 0xff'ffff;
constexpr uint32_t kWindow = 8;
constexpr uint32_t kSlotSize = CheckedConnection::kLongestMessage;

/// A part of an endpoint's buffer, whose slots are used in turn.
struct Area {
  size_t first;
  size_t count;

  constexpr size_t slot(uint32_t turn) const { return (first + turn % count) * kSlotSize; }
  constexpr size_t end() const { return first + count; }
};

/// A WRITE with immediate lands before it takes a receive, so it needs more slots than those.
constexpr Area kMessages{0, kWindow + 1};
/// So few that a WRITE spoils one if it overtakes a message that waits for its receive.
constexpr Area kEnclosures{kMessages.end(), kWindow + 1};
/// The local buffers of the requests follow it.
constexpr size_t kScratch = kEnclosures.end() * kSlotSize;

void require(bool condition, const char* what) {
  if (!condition) throw std::runtime_error(what);
}

void require_status(const Completion& completion, ibv_wc_status status) {
  if (completion.status != status) throw std::runtime_error(succeeded(completion).message());
}

}  // namespace

CheckedConnection::Operation CheckedConnection::Script::next() {
  constexpr std::array kOpcodes{IBV_WR_SEND,
                                IBV_WR_SEND_WITH_IMM,
                                IBV_WR_RDMA_WRITE_WITH_IMM,
                                IBV_WR_RDMA_WRITE,
                                IBV_WR_RDMA_WRITE,
                                IBV_WR_RDMA_WRITE,
                                IBV_WR_RDMA_READ,
                                IBV_WR_RDMA_READ,
                                IBV_WR_ATOMIC_CMP_AND_SWP,
                                IBV_WR_ATOMIC_FETCH_AND_ADD};
  constexpr std::array<uint32_t, 4> kLongest{16, 200, 3000, kSlotSize};
  Operation operation{.opcode = kOpcodes[random() % kOpcodes.size()]};
  while (operation.is_message() && random() % thinning != 0) {
    operation.opcode = kOpcodes[random() % kOpcodes.size()];
  }
  operation.is_enclosure = operation.opcode == IBV_WR_RDMA_WRITE && random() % 3 == 0;
  const uint32_t room = operation.uses_scratch() ? scratch_size : std::min(scratch_size, kSlotSize);
  const uint32_t longest = random() % 8 == 0 ? room : kLongest[random() % kLongest.size()];
  operation.length = operation.is_atomic() ? 8 : random() % (std::min(longest, room) + 1);
  operation.value = random();

  // Order shows only where requests meet.
  const uint32_t last_place = room - operation.length;
  operation.offset =
      random() % 2 == 0 ? std::min(last_offset, last_place) : random() % (last_place + 1);
  if (operation.is_atomic()) operation.offset &= ~7U;
  if (operation.uses_scratch()) last_offset = operation.offset;
  return operation;
}

bool CheckedConnection::Operation::is_message() const {
  return opcode == IBV_WR_SEND || opcode == IBV_WR_SEND_WITH_IMM ||
         opcode == IBV_WR_RDMA_WRITE_WITH_IMM;
}

bool CheckedConnection::Operation::is_atomic() const {
  return opcode == IBV_WR_ATOMIC_CMP_AND_SWP || opcode == IBV_WR_ATOMIC_FETCH_AND_ADD;
}

CheckedConnection::CheckedConnection(std::shared_ptr<Context> context, Path path,
                                     uint32_t scratch_size, uint32_t thinning)
    : endpoint_(std::move(context),
                {.path = path, .buffer_size = kScratch + size_t{1 + kWindow} * scratch_size}),
      own_script_{scratch_size, thinning},
      peer_script_{scratch_size, thinning},
      peer_scratch_(scratch_size) {}

void CheckedConnection::connect(const Address& peer, uint32_t own_seed, uint32_t peer_seed,
                                ConnectOptions options) {
  peer_ = peer.buffer;
  own_script_.random.seed(own_seed);
  peer_script_.random.seed(peer_seed);
  options.mtu = static_cast<ibv_mtu>(IBV_MTU_256 + (own_seed ^ peer_seed) % 5);
  // Close to the wrap.
  options.send_psn = kLastPsn - own_seed % 1000;
  options.receive_psn = kLastPsn - peer_seed % 1000;
  options.min_rnr_timer = 12;
  endpoint_.connect(peer, options);
  while (receives_posted_ < kWindow) post_receive();
}

void CheckedConnection::borrow(Remote scratch) { borrowed_ = scratch; }

void CheckedConnection::post_random_requests() {
  while (!failed_ && in_flight_.size() < kWindow) post(own_script_.next());
}

void CheckedConnection::read_back() { post({IBV_WR_RDMA_READ, 0, own_script_.scratch_size}); }

void CheckedConnection::note_that_peer_was_killed() {
  // It takes no slot, and no answer that was already on its way can be for it.
  in_flight_.push_back({.must_fail = true});
  endpoint_.post(Request::write({}, peer_).with_id(requests_posted_++));
}

size_t CheckedConnection::local_slot(uint32_t id) const {
  return kScratch + (1 + id % kWindow) * peer_scratch_.size();
}

/// A READ or an atomic may see the changes of later requests. All else must keep its order unasked.
bool CheckedConnection::needs_fence(const Operation& operation) const {
  if (!operation.uses_scratch() || operation.opcode == IBV_WR_RDMA_READ) return false;
  return std::ranges::any_of(in_flight_, [&](const InFlight& request) {
    const Operation& earlier = request.operation;
    return !request.result.empty() && !(earlier.is_atomic() && operation.is_atomic()) &&
           earlier.offset < operation.offset + operation.length &&
           operation.offset < earlier.offset + earlier.length;
  });
}

void CheckedConnection::post(const Operation& operation) {
  const bool is_fenced = needs_fence(operation);
  // The key of an empty request is not looked at.
  const bool must_fail = is_revoked_ && operation.uses_scratch() && operation.length != 0;
  in_flight_.push_back({.operation = operation, .must_fail = must_fail});
  const Request request = request_for(operation, in_flight_.back().result);
  endpoint_.post((is_fenced ? request.fenced() : request).with_id(requests_posted_++));
}

Request CheckedConnection::request_for(const Operation& operation, Bytes& result) {
  const auto [opcode, offset, length, value, is_enclosure] = operation;
  Buffer& buffer = endpoint_.buffer;
  const size_t local = local_slot(requests_posted_);
  const Remote scratch = borrowed_.value_or(peer_ + kScratch) + offset;
  uint8_t* const model = peer_scratch_.data() + offset;

  buffer.fill(value, local, length);
  if (operation.is_atomic()) {
    result.assign(model, model + length);
    uint64_t word = 0;
    std::memcpy(&word, model, sizeof word);
    const bool adds = opcode == IBV_WR_ATOMIC_FETCH_AND_ADD;
    const uint64_t guess = word + value % 2;
    word = adds ? word + value : guess == word ? value : word;
    std::memcpy(model, &word, sizeof word);
    return adds ? Request::fetch_add(buffer.sge(local, length), scratch, value)
                : Request::compare_swap(buffer.sge(local, length), scratch, guess, value);
  }

  SgeList list;
  const uint32_t cut = length != 0 && value % 3 == 0 ? value % length : 0;
  if (cut != 0) list.push_back(buffer.sge(local, cut));
  if (length != 0) list.push_back(buffer.sge(local + cut, length - cut));
  Request request;
  switch (opcode) {
    case IBV_WR_RDMA_READ:
      result.assign(model, model + length);
      return Request::read(list, scratch);
    case IBV_WR_RDMA_WRITE:
      if (!is_enclosure) std::memcpy(model, buffer.data() + local, length);
      request = Request::write(
          list, is_enclosure ? peer_ + kEnclosures.slot(messages_sent_) + offset : scratch);
      break;
    case IBV_WR_RDMA_WRITE_WITH_IMM:
      request = Request::write(list, peer_ + kMessages.slot(messages_sent_)).with_immediate(value);
      break;
    case IBV_WR_SEND_WITH_IMM: request = Request::send(list).with_immediate(value); break;
    default: request = Request::send(list); break;
  }
  if (operation.is_message()) ++messages_sent_;
  return length != 0 && length <= 64 && value % 2 == 0 ? request.inlined() : request;
}

void CheckedConnection::post_receive() {
  const ibv_sge slot = endpoint_.buffer.sge(kMessages.slot(receives_posted_), kSlotSize);
  endpoint_.post_receive(slot, receives_posted_++);
}

void CheckedConnection::trade_at_least(uint32_t messages, Channel& peer) {
  const auto poll_until = [&](const std::function<bool()>& condition) {
    ASSERT_TRUE(eventually([&] {
      poll();
      return condition() || has_failed();
    }));
  };
  poll_until([&] {
    post_random_requests();
    return messages_sent() >= messages;
  });
  poll_until([&] { return !has_requests_in_flight(); });
  read_back();
  poll_until([&] { return !has_requests_in_flight(); });

  peer.tell(messages_sent());
  poll_until([&] { return peer.has_message(); });
  const auto sent_by_peer = peer.hear<uint32_t>();
  poll_until([&] { return messages_received() >= sent_by_peer; });
  EXPECT_EQ(messages_received(), sent_by_peer);
  EXPECT_FALSE(has_failed());
}

uint32_t CheckedConnection::poll() {
  uint32_t count = 0;
  for (; const auto completion = endpoint_.poll_send(); ++count) check_send(*completion);
  for (; const auto completion = endpoint_.poll_receive(); ++count) check_receive(*completion);
  return count;
}

void CheckedConnection::check_send(const Completion& completion) {
  require(!in_flight_.empty(), "a completion came for no request");
  const uint32_t id = requests_posted_ - in_flight_.size();
  require(completion.wr_id == id, "a request completed out of order");
  const auto& [operation, result, must_fail] = in_flight_.front();
  if (failed_) {
    require_status(completion, IBV_WC_WR_FLUSH_ERR);
  } else if (completion.status != IBV_WC_SUCCESS) {
    const bool is_refusal = borrowed_ && completion.status == IBV_WC_REM_ACCESS_ERR;
    if (!is_refusal) require_status(completion, IBV_WC_RETRY_EXC_ERR);
    failed_ = true;
  } else {
    require(!must_fail, "a request succeeded, though its key or its peer had gone before");
    require(endpoint_.buffer.bytes(local_slot(id), result.size()) == result,
            "a READ or an atomic brought other bytes");
    if (operation.is_message()) ++messages_delivered_;
    if (on_success) on_success(operation.opcode, operation.length);
  }
  in_flight_.pop_front();
}

void CheckedConnection::check_receive(const Completion& completion) {
  require(receives_done_ < receives_posted_, "a completion came for no receive");
  const uint32_t id = receives_done_++;
  require(completion.wr_id == id, "a receive completed out of order");
  if (receives_flushing_ || completion.status != IBV_WC_SUCCESS) {
    require_status(completion, IBV_WC_WR_FLUSH_ERR);
    receives_flushing_ = true;
    return;
  }

  Operation enclosure;
  Operation sent = peer_script_.next();
  for (; !sent.is_message(); sent = peer_script_.next()) {
    if (sent.is_enclosure) enclosure = sent;
  }
  const bool is_write = sent.opcode == IBV_WR_RDMA_WRITE_WITH_IMM;
  require(completion.opcode == (is_write ? IBV_WC_RECV_RDMA_WITH_IMM : IBV_WC_RECV) &&
              completion.byte_len == sent.length &&
              (sent.opcode == IBV_WR_SEND || completion.immediate() == sent.value),
          "another message came than the next one");
  require(endpoint_.buffer.holds(sent.value, kMessages.slot(id), sent.length),
          "a message has other bytes");
  require(endpoint_.buffer.holds(enclosure.value, kEnclosures.slot(id) + enclosure.offset,
                                 enclosure.length),
          "a message came, and the WRITE before it is not in place");
  ++messages_received_;
  post_receive();
}

}  // namespace hcasim::test
