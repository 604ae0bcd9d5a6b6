#pragma once

#include <boost/intrusive/list.hpp>

namespace hcasim {

/// Lets an object stand in one List, which it leaves when it is destroyed. `Tag` tells the hooks
/// of one class apart.
template <class Tag>
using ListHook =
    boost::intrusive::list_base_hook<boost::intrusive::tag<Tag>,
                                     boost::intrusive::link_mode<boost::intrusive::auto_unlink>>;

template <class T, class Tag = T>
using List = boost::intrusive::list<T, boost::intrusive::base_hook<ListHook<Tag>>,
                                    boost::intrusive::constant_time_size<false>>;

/// Moves the first element to the end, and returns it.
template <class AnyList>
auto& rotate(AnyList& list) {
  auto& first = list.front();
  list.pop_front();
  list.push_back(first);
  return first;
}

}  // namespace hcasim
