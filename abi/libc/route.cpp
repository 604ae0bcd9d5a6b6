#include "abi/libc/route.hpp"

#include "abi/process/ample_stack.hpp"
#include "abi/process/process.hpp"
#include "abi/sysfs/counters.hpp"
#include "abi/sysfs/live_attributes.hpp"
#include "abi/sysfs/mounts.hpp"
#include "abi/sysfs/tree.hpp"

namespace hcasim::abi {
namespace {

constexpr const char* kNowhere = "/proc/self/no simulated devices";

std::optional<Node> node_at(std::string_view path) {
  if (!path.starts_with(kNodeDirectory)) return std::nullopt;
  return Node::named(path.substr(path.rfind('/') + 1));
}

}  // namespace

void Route::resolve(int directory, Follow follow) noexcept {
  const ReentrancyGuard reentrancy_guard;
  const char* const given = std::exchange(path_, kNowhere);
  try {
    on_ample_stack([&] {
      const Result<Tree*> tree = Tree::get();
      if (!tree) return;
      note_entering_tree();
      std::string start(given[0] == '/' ? "" : StartingPoint(directory).path());
      if (walk(**tree, std::move(start), std::string("/") + given, follow)) path_ = real_.c_str();
    });
  } catch (const std::exception&) {
    // Out of memory: the path leads nowhere.
    simulated_ = false;
  }
}

// The kernel cannot do this for us, since links and ".." lead out of the tree and into it again.
// No link of ours leads through another, so the walk ends.
bool Route::walk(Tree& tree, std::string position, std::string way, Follow follow) {
  using enum TreeEntry::Kind;
  TreeEntry::Kind last = Directory;
  exists_ = true;
  std::string_view rest = way;

  while (is_simulated(position) || reaches_simulated(position, rest)) {
    const std::string_view name = take_name(rest);
    if (name.empty()) break;
    if (name == ".") continue;
    if (name == "..") {
      position.erase(std::min(position.rfind('/'), position.size()));
      continue;
    }
    position.append("/").append(name);
    if (!is_simulated(position)) continue;

    const std::optional<Tree::Found> entry = tree.find(position);
    if (entry && entry->kind == Directory) continue;
    if (!entry || entry->kind != Link || (rest.empty() && follow == Follow::No)) {
      exists_ = entry.has_value();
      if (entry) last = entry->kind;
      break;
    }
    way = std::string(entry->content).append(rest);
    rest = way;
    position.clear();
  }

  if (is_simulated(position)) {
    if (!tree.write(position)) return false;
    simulated_ = true;
    real_ = tree.root();
  }
  if (last == Attribute) {
    refresh_attribute(tree.root(), position);
    real_ = root_of_current_value(tree.root(), position).value_or(real_);
  }
  if (last == DeviceNode && rest.empty()) node_ = node_at(position);
  real_.append(position).append(rest);
  if (real_.empty()) real_.push_back('/');
  return true;
}

int Route::refuse_change(int code, bool would_create) const noexcept {
  errno = exists_ || would_create ? code : ENOENT;
  return -1;
}

}  // namespace hcasim::abi
