// The WQEs that put nothing on the wire.

#include "sim/engine.hpp"
#include "sim/mlx5/umr.hpp"
#include "sim/queue/qp.hpp"
#include "sim/transport/requester.hpp"

namespace hcasim::sim {

namespace {

/// In parts, since a key of tiny pieces makes a long payload.
Verdict read_and_discard(const BufferList& buffers, uint64_t length) {
  constexpr uint64_t kPart = 1 << 16;
  for (uint64_t done = 0; done < length; done += kPart) {
    Payload unused;
    if (auto verdict = buffers.map(done, std::min(kPart, length - done), unused)) return verdict;
  }
  return {};
}

}  // namespace

void Requester::execute_locally(Task& task) {
  task.started = true;
  const WorkRequest& request = task.request;
  KeyTable& keys = qp_.engine().keys;
  const KeyUser user = qp_.key_user();

  Verdict verdict;
  switch (request.operation) {
    case Operation::BindWindow: verdict = keys.bind(user, request.binding); break;
    case Operation::Invalidate:
      verdict = keys.invalidate(user, request.extra_word, KeyTable::Origin::Local);
      break;
    case Operation::ConfigureKey: verdict = configure_key(task); break;
    case Operation::Copy: verdict = copy_memory(task); break;
    case Operation::Dump: verdict = read_and_discard(buffers_of(task, 0), request.length); break;
    default: break;
  }
  if (verdict) fail(task, std::move(*verdict));
}

Verdict Requester::copy_memory(const Task& task) {
  if (!qp_.attributes().copies_memory) {
    return broke(Rule::WqeOpcode, "the QP was not created with MLX5DV_QP_EX_WITH_MEMCPY");
  }
  const uint32_t size = task.request.length;
  Payload source;
  Payload destination;
  if (auto verdict = buffers_of(task, 0).map(0, size, source)) return verdict;
  if (auto verdict = buffers_of(task, IBV_ACCESS_LOCAL_WRITE).map(size, size, destination)) {
    return verdict;
  }
  qp_.check_intact(destination.copy_from(source));
  return {};
}

Verdict Requester::configure_key(const Task& task) {
  const WorkRequest& request = task.request;
  KeyTable& keys = qp_.engine().keys;
  std::optional<KeyLayout> layout;
  if (!request.segments.empty()) {
    std::vector<std::byte> list(request.segments.front().length);
    Payload source;
    if (auto verdict = buffers_of(task, 0).map(0, list.size(), source)) return verdict;
    qp_.check_intact(Payload(list).copy_from(source));
    const MemoryKey* const key = keys.find_by_index(request.binding.window);
    const uint64_t piece_length = key != nullptr && key->context ? key->context->piece_length : 0;
    if (auto verdict = mlx5::parse_key_list(list, piece_length, layout.emplace())) return verdict;
  }
  return keys.configure(qp_.key_user(), request.binding, std::move(layout));
}

}  // namespace hcasim::sim
