#include "sim/fabric/link_files.hpp"

#include <sys/stat.h>
#include <sys/statvfs.h>
#include <unistd.h>

#include <algorithm>
#include <charconv>
#include <cstdio>

#include "sim/base/text.hpp"

namespace hcasim::sim::fabric {
namespace {

constexpr size_t kKiB = 1024;
constexpr size_t kSmallestLink = 8 * kKiB;
constexpr size_t kLargestLink = 512 * kKiB;
constexpr std::string_view kUnfinished = ".new";

/// A link keeps the size that it was made with. Even if each of 64 members links to all the others
/// as soon as it joins, these sizes add up to less than 50 MiB.
size_t thrifty_link_size(size_t members) {
  if (members <= 4) return kLargestLink;
  if (members <= 8) return 128 * kKiB;
  if (members <= 16) return 32 * kKiB;
  if (members <= 32) return 12 * kKiB;
  return kSmallestLink;
}

size_t link_size(size_t members, const std::string& path) {
  constexpr uint64_t kPlenty = uint64_t{1} << 30;
  struct statvfs space {};
  const bool plenty =
      statvfs(path.c_str(), &space) == 0 && space.f_bavail * space.f_frsize >= kPlenty;
  return std::min(thrifty_link_size(members) * (plenty ? 4 : 1), kLargestLink);
}

std::string name_of(MemberId member) { return text("{:08x}", static_cast<uint32_t>(member)); }

MemberId member_named(std::string_view name) {
  uint32_t id = 0;
  std::from_chars(name.data(), name.data() + name.size(), id, 16);
  return static_cast<MemberId>(id);
}

}  // namespace

std::string LinkFiles::inbox_of(MemberId member) const {
  return text("{}/{}", inboxes_, name_of(member));
}

Status LinkFiles::create_inbox() {
  for (const std::string& path : {inboxes_, inbox_of(self_)}) {
    if (mkdir(path.c_str(), S_IRWXU) != 0 && errno != EEXIST) return file_error("create", path);
  }
  return {};
}

void LinkFiles::remove_inboxes_of_the_departed() {
  const auto names = list_directory(inboxes_);
  if (!names) return;
  for (const std::string& name : *names) {
    if (!directory_.is_seated(member_named(name))) remove_tree(text("{}/{}", inboxes_, name));
  }
}

Result<Mapping> LinkFiles::offer_to(MemberId member) {
  const std::string path = text("{}/{}", inbox_of(member), name_of(self_));
  const std::string draft = text("{}{}", path, kUnfinished);
  auto memory = Mapping::create(draft, link_size(directory_.member_count(), inboxes_));
  if (!memory) memory = Mapping::create(draft, kSmallestLink);
  if (!memory) return memory;
  if (rename(draft.c_str(), path.c_str()) != 0) return file_error("create", path);
  directory_.door_of(member).links_offered.fetch_add(1);
  return memory;
}

Status LinkFiles::collect(std::vector<Offer>& offers) {
  const std::string inbox = inbox_of(self_);
  HCASIM_TRY(names, list_directory(inbox));
  for (const std::string& name : names) {
    const std::string path = text("{}/{}", inbox, name);
    const MemberId from = member_named(name);
    if (name.ends_with(kUnfinished)) {
      if (!directory_.is_seated(from)) unlink(path.c_str());
      continue;
    }
    HCASIM_TRY(file, open_file(path, O_RDWR));
    auto memory = Mapping::of(file.get(), path, kSmallestLink, kLargestLink);
    if (memory || memory.error().code == EBADMSG) unlink(path.c_str());
    if (!memory) return memory.error();
    offers.push_back({from, std::move(*memory)});
  }
  return {};
}

}  // namespace hcasim::sim::fabric
