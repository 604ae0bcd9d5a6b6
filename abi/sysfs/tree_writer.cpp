#include "abi/sysfs/tree_writer.hpp"

#include <fcntl.h>
#include <sys/stat.h>
#include <unistd.h>

#include <cstdio>
#include <filesystem>

#include "sim/base/descriptor.hpp"
#include "sim/base/text.hpp"

namespace hcasim::abi {
namespace {

Status made_or_found(int result) {
  return result == 0 || errno == EEXIST ? Status{} : Error{errno};
}

std::string parent_of(const std::string& path) { return path.substr(0, path.rfind('/')); }

/// Relative, and like Linux's always ending in the target's name, which programs read off it.
std::string link_text(const std::string& link, const std::filesystem::path& target) {
  return target.parent_path().lexically_relative(parent_of(link)) / target.filename();
}

}  // namespace

Status TreeWriter::write(const std::string& path, const TreeEntry& entry) {
  HCASIM_CHECK(make_directory(parent_of(path)));
  const std::string real = root_ + path;
  switch (entry.kind) {
    case TreeEntry::Kind::Attribute: return make_attribute(real, entry.content);
    case TreeEntry::Kind::Link:
      return made_or_found(symlink(link_text(path, entry.content).c_str(), real.c_str()));
    case TreeEntry::Kind::Directory: return make_directory(path);
    case TreeEntry::Kind::DeviceNode: return make_file(real, {}, 0666, {});
  }
  return Error{EINVAL};
}

Status TreeWriter::make_directory(const std::string& path) {
  if (!directories_.insert(path).second) return {};
  if (!path.empty()) HCASIM_CHECK(make_directory(parent_of(path)));
  const std::string real = root_ + path;
  const mode_t mode = path.empty() ? 0700 : 0755;
  HCASIM_CHECK(made_or_found(mkdir(real.c_str(), mode)));
  // Undoes the umask, also that of another process which has not come this far.
  return chmod(real.c_str(), mode) == 0 ? Status{} : Error{errno};
}

// Each file with content costs a page, and most of ours are alike.
Status TreeWriter::make_attribute(const std::string& path, const std::string& content) {
  const std::string alike = text("{}/value-{:x}", root_, stable_hash(content));
  if (made_or_found(link(alike.c_str(), path.c_str()))) return {};
  return make_file(path, content, 0444, alike);
}

Status TreeWriter::make_file(const std::string& path, std::string_view content, mode_t mode,
                             const std::string& spare) {
  std::string draft = root_ + "/draft-XXXXXX";
  const Descriptor file(mkostemp(draft.data(), O_CLOEXEC));
  if (!file) return Error{errno};
  const bool is_ready =
      write_calmly(file.get(), content) == content.size() && fchmod(file.get(), mode) == 0;
  Status status = is_ready ? made_or_found(link(draft.c_str(), path.c_str())) : Error{errno};
  if (!status || spare.empty() || std::rename(draft.c_str(), spare.c_str()) != 0) {
    unlink(draft.c_str());
  }
  return status;
}

}  // namespace hcasim::abi
