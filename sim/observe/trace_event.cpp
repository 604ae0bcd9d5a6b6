#include "sim/observe/trace_event.hpp"

#include "sim/base/text.hpp"

namespace hcasim::sim {
namespace {

using Role = TraceEvent::Role;

std::string subject_of(const TraceEvent& event) {
  std::string subject(event.adapter);
  if (event.qp != 0) subject += text("{}QP {:#x}", subject.empty() ? "" : " ", event.qp);
  return subject;
}

std::string as_text(const TraceEvent& event) {
  const int64_t nanos = event.time.count();
  const std::string subject = subject_of(event);
  return text("{}.{:09} [{}] {}{}{}: {}\n", nanos / std::nano::den, nanos % std::nano::den,
              event.pid, subject, subject.empty() ? "" : " ", event.name, event.summary);
}

std::string as_json(const TraceEvent& event) {
  Json line;
  line.add("version", kTraceVersion).add("event", event.name);
  line.add("time_ns", event.time.count()).add("pid", event.pid);
  if (!event.adapter.empty()) line.add("device", event.adapter);
  if (event.qp != 0) line.add("qp", event.qp);
  return line.add_members_of(event.fields).str() + '\n';
}

/// In Chrome's trace-event format. Each QP is a thread of its process.
std::string timeline_entry(const TraceEvent& event, const char* phase, std::string_view name,
                           const Json& rest) {
  const int64_t nanos = event.time.count();
  Json entry;
  entry.add("ph", phase).add("name", name).add("pid", event.pid).add("tid", event.qp);
  entry.add_raw("ts", text("{}.{:03}", nanos / 1000, nanos % 1000));
  return ',' + entry.add_members_of(rest).str() + '\n';
}

std::string as_timeline(const TraceEvent& event) {
  const auto naming = [&](const char* what, const std::string& name) {
    return timeline_entry(event, "M", what, Json().add("args", Json().add("name", name)));
  };
  if (event.role == Role::NamesProcess) return naming("process_name", event.label);

  Json rest;
  rest.add("cat", "hcasim").add("args", event.fields);
  if (event.role == Role::BeginsSpan || event.role == Role::EndsSpan) {
    // A QP's WQEs overlap, which only asynchronous spans may.
    rest.add("id2", Json().add_hex("local", uint64_t{event.qp} << 32 | event.wqe_index));
    return timeline_entry(event, event.role == Role::BeginsSpan ? "b" : "e",
                          text("QP {:#x} {}", event.qp, event.label), rest);
  }
  const std::string name = event.label.empty() ? std::string(event.name) : event.label;
  return (event.role == Role::NamesQp ? naming("thread_name", subject_of(event)) : "") +
         timeline_entry(event, "i", name, rest.add("s", "t"));
}

}  // namespace

std::string format_event(const TraceEvent& event, TraceFormat format) {
  if (format == TraceFormat::Text) return as_text(event);
  return format == TraceFormat::Json ? as_json(event) : as_timeline(event);
}

}  // namespace hcasim::sim
