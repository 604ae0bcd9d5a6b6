#pragma once

#include <map>
#include <vector>

#include "sim/base/hook.hpp"
#include "sim/ib/responder_view.hpp"

namespace hcasim::sim {

class Qp;

/// Shows a QP's responder to visitors, and tells it what they have done.
class ShownResponder : public ListHook<ShownResponder> {
 public:
  /// Whether another process could visit it, as it is now.
  static bool is_wanted_for(Qp& qp);

  explicit ShownResponder(Qp& qp);

  Qp& qp() const { return qp_; }
  /// After every transition.
  void publish();
  /// While visitors are kept from it.
  void follow_visits();

  /// Returns what `work` does with the request, or false if that is from before a visit.
  template <class Work>
  bool serve(const Packet& request, Work work) {
    const VisitorsKeptFrom kept_from(exhibit_.name());
    if (Exposure::has_unnoticed_visit()) follow_visits();
    ConnectionView* const connection = connection_of(request);
    if (connection == nullptr) return work();
    if (connection->awaits_epoch && !admits(*connection, request)) return false;
    const bool result = work();
    show(*connection, request);
    return result;
  }

 private:
  bool is_dc() const;
  /// Null if its requester cannot visit.
  ConnectionView* connection_of(const Packet& request);
  void keep_spares();
  bool admits(ConnectionView& connection, const Packet& request);
  void show(ConnectionView& connection, const Packet& request);
  void count(const ConnectionView::Tally& tally) const;

  Qp& qp_;
  /// A DC target's spare ones come last.
  std::vector<ConnectionView> connections_;
  std::map<std::pair<uint16_t, uint32_t>, size_t> by_initiator_;
  Exhibit<ResponderView> exhibit_;
};

}  // namespace hcasim::sim
