#pragma once

#include <string>
#include <vector>

#include "sim/fabric/directory.hpp"
#include "sim/fabric/files.hpp"

namespace hcasim::sim::fabric {

/// Hands the memory of a link from its sender to its receiver. The sender puts a file into the
/// receiver's inbox, a directory; the receiver maps it and removes the name. From then on the
/// kernel frees the memory when both have let go of it, however they end.
class LinkFiles {
 public:
  struct Offer {
    MemberId from;
    Mapping memory;
  };

  LinkFiles(const std::string& fabric_path, Directory& directory, MemberId self)
      : inboxes_(fabric_path + "/inboxes"), directory_(directory), self_(self) {}

  Status create_inbox();
  void remove_inboxes_of_the_departed();

  Result<Mapping> offer_to(MemberId member);
  /// Adds what is in our inbox to `offers`. After an error some remain there.
  Status collect(std::vector<Offer>& offers);

 private:
  std::string inbox_of(MemberId member) const;

  std::string inboxes_;
  Directory& directory_;
  MemberId self_;
};

}  // namespace hcasim::sim::fabric
