#include "abi/sysfs/tree.hpp"

#include <sys/stat.h>
#include <unistd.h>

#include <climits>
#include <cstring>
#include <filesystem>
#include <memory>

#include "abi/process/process.hpp"
#include "abi/runtime/machine.hpp"
#include "abi/runtime/thread_sanitizer.hpp"
#include "abi/sysfs/port_record.hpp"
#include "abi/sysfs/tree_writer.hpp"
#include "sim/base/text.hpp"

namespace hcasim::abi {
namespace {

namespace fs = std::filesystem;

/// Is written after all else.
constexpr const char* kWholeMark = "/whole";

constinit std::atomic<Tree*> current{nullptr};
constinit std::atomic<bool> failure_printed{false};

/// Canonical, so that it can be compared with what the kernel says of a descriptor.
std::string root_for(Machine& machine) {
  std::string adapters;
  for (const sim::AdapterIdentity& adapter : machine.adapters()) {
    adapters += text("{} {} {} ", adapter.profile->name, adapter.lid, adapter.net_device);
    for (const sim::Gid& address : adapter.addresses) adapters += sim::ip_text(address) + ' ';
  }
  std::error_code failure;
  const fs::path canonical = fs::canonical(machine.fabric().directory(), failure);
  const fs::path& directory = failure ? machine.fabric().directory() : canonical;
  return text("{}{}{}.{:x}", directory.string(), kTreeMarker, machine.config().host,
              stable_hash(adapters));
}

bool is_written(const std::string& real_path) {
  struct stat status {};
  return lstat(real_path.c_str(), &status) == 0;
}

Status told_once(Status written, std::string_view root) {
  if (!written && !failure_printed.exchange(true)) {
    print_error(text("cannot write the adapters' sysfs files in {}: {}",
                     root.substr(0, root.rfind('/')), std::strerror(written.error().code)));
  }
  return written;
}

/// The ports' records come first, so that whoever finds the root can count on them.
Status make_root(Machine& machine, const std::string& root) {
  if (access(root.c_str(), F_OK) == 0) return {};
  for (const sim::AdapterIdentity& adapter : machine.adapters()) {
    if (adapter.is_ethernet()) continue;
    HCASIM_CHECK(PortRecord::publish(machine.fabric(), machine.config().host, adapter));
  }
  return TreeWriter(root).write("", {TreeEntry::Kind::Directory});
}

std::optional<Tree::Found> find_entry(const TreeLayout& layout, std::string_view path) {
  if (const auto found = layout.find(path); found != layout.end()) {
    return Tree::Found{found->second.kind, found->second.content};
  }
  const std::string prefix = std::string(path) + '/';
  const auto below = layout.lower_bound(prefix);
  if (below == layout.end() || !below->first.starts_with(prefix)) return std::nullopt;
  return Tree::Found{TreeEntry::Kind::Directory};
}

}  // namespace

Tree::Tree(Machine& machine, std::string root)
    : root_(std::move(root)),
      machine_(machine),
      host_(describe_host(machine.config().host, machine.interfaces())) {}

Result<Tree*> Tree::get() {
  // A child of vfork lives only until it runs a program, so it can do with its parent's.
  if (Tree* const tree = current.load(); tree != nullptr && in_borrowed_memory()) return tree;
  HCASIM_TRY(machine, Machine::get());
  if (Tree* const tree = current.load(); tree != nullptr && &tree->machine_ == machine) {
    note_acquire(&current);
    return tree;
  }

  const ReentrancyGuard reentrancy_guard;
  std::string root = root_for(*machine);
  HCASIM_CHECK(told_once(make_root(*machine, root), root));
  auto* const tree = new Tree(*machine, std::move(root));
  note_release(&current);
  while (!current.compare_exchange_weak(tree->replaced_, tree)) {
  }
  return tree;
}

const TreeLayout& Tree::ports() {
  const TreeLayout* known = ports_.load();
  if (known == nullptr) {
    auto made = std::make_unique<const TreeLayout>(describe_ports(machine_.adapters()));
    note_release(&ports_);
    if (ports_.compare_exchange_strong(known, made.get())) return *made.release();
  }
  note_acquire(&ports_);
  return *known;
}

std::optional<Tree::Found> Tree::find(std::string_view path) {
  std::optional<Found> found = find_entry(host_, path);
  if (found || path.find(kPortsFolder) == std::string_view::npos) return found;
  return find_entry(ports(), path);
}

Status Tree::write(std::string_view path) {
  if (is_whole_.load()) return {};
  const std::optional<Found> entry = find(path);
  // The kernel calls a name too long only in a directory that exists.
  if (!entry) return path.size() > NAME_MAX ? write_all() : Status{};
  if (entry->kind == TreeEntry::Kind::Directory) return write_all();
  if (is_written(text("{}{}", root_, path))) return {};
  return told_once(
      TreeWriter(root_).write(std::string(path), {entry->kind, std::string(entry->content)}),
      root_);
}

Status Tree::write_all() {
  if (!is_whole_.load() && !is_written(root_ + kWholeMark)) {
    TreeWriter writer(root_);
    for (const TreeLayout* layout : {&host_, &ports()}) {
      for (const auto& [path, entry] : *layout) {
        HCASIM_CHECK(told_once(writer.write(path, entry), root_));
      }
    }
    HCASIM_CHECK(told_once(writer.write(kWholeMark, {TreeEntry::Kind::Directory}), root_));
  }
  is_whole_ = true;
  return {};
}

std::string_view known_tree_root() noexcept {
  const Tree* tree = current.load();
  return tree != nullptr ? tree->root() : std::string_view();
}

}  // namespace hcasim::abi
