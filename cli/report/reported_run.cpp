#include "cli/report/reported_run.hpp"

#include <fcntl.h>

#include <cstdlib>
#include <cstring>
#include <fstream>
#include <map>

#include <nlohmann/json.hpp>

#include "abi/config/user_text.hpp"
#include "abi/logs/report_log.hpp"
#include "cli/report/finding.hpp"
#include "cli/report/source_tree.hpp"
#include "sim/base/descriptor.hpp"

namespace hcasim::cli {
namespace {

using nlohmann::ordered_json;

constexpr int kReportVersion = 1;

/// The first of the repository's own lines, or else the first that is not a library's.
std::optional<Site> site_in(const ordered_json& stack, const SourceTree& tree) {
  std::optional<Site> outside;
  for (const ordered_json& frame : stack.at("frames")) {
    if (frame.at("file").is_null()) continue;
    Site site{stack.at("label"), frame.at("file"), frame.at("line")};
    if (const std::optional<std::string> own = tree.own_path(site.file)) {
      site.file = *own;
      return site;
    }
    if (!outside && !is_library_source(site.file)) outside = site;
  }
  return outside;
}

Finding finding_of(const ordered_json& report, const SourceTree& tree) {
  Finding finding{report.at("rule"),    report.at("severity"), report.at("program"),
                  report.at("message"), report.at("fix"),      report.at("text")};
  for (const ordered_json& stack : report.at("stacks")) {
    if (std::optional<Site> site = site_in(stack, tree)) finding.sites.push_back(std::move(*site));
  }
  return finding;
}

struct Gathered {
  ordered_json reports = ordered_json::array();
  std::vector<Finding> findings;
};

Gathered gather(const std::string& log, const std::string& outer_log) {
  const SourceTree tree;
  Gathered gathered;
  std::map<std::string, size_t> places;
  std::ifstream lines(log);
  for (std::string line; std::getline(lines, line);) {
    // A process that was killed may have left half a line.
    ordered_json report = ordered_json::parse(line, nullptr, /*allow_exceptions=*/false);
    if (report.is_discarded()) continue;
    if (!outer_log.empty()) {
      const Status passed = abi::append_to_report_log(outer_log, line);
      if (!passed) print_error(passed.error().why);
    }

    Finding finding = finding_of(report, tree);
    std::string place = text("{} {}", finding.program, finding.message);
    report["location"] = nullptr;
    if (!finding.sites.empty()) {
      const Site& site = finding.sites.front();
      place = text("{}:{}", site.file, site.line);
      report["location"] = {{"file", site.file}, {"line", site.line}};
    }
    gathered.reports.push_back(std::move(report));
    const auto [known, is_new] =
        places.try_emplace(text("{} {}", finding.rule, place), places.size());
    if (is_new) {
      gathered.findings.push_back(std::move(finding));
    } else {
      ++gathered.findings[known->second].count;
    }
  }
  return gathered;
}

std::string in_format(abi::ReportFile::Format format, const Gathered& gathered) {
  if (format == abi::ReportFile::Format::JUnit) return as_junit(gathered.findings);
  if (format == abi::ReportFile::Format::Sarif) return as_sarif(gathered.findings);
  const ordered_json document{{"version", kReportVersion}, {"reports", gathered.reports}};
  return document.dump(2, ' ', false, ordered_json::error_handler_t::replace) + '\n';
}

/// A pipe that nobody reads is an error, not a wait.
Status write_report(const std::string& path, std::string_view content) {
  const Descriptor file(
      open(path.c_str(), O_WRONLY | O_CREAT | O_TRUNC | O_NONBLOCK | O_CLOEXEC | O_NOCTTY, 0666));
  if (file && fcntl(file.get(), F_SETFL, 0) == 0 &&
      write_calmly(file.get(), content) == content.size()) {
    return {};
  }
  const int code = errno;
  return Error{code, text("cannot write the report {}: {}", abi::in_quotes(path), strerror(code))};
}

}  // namespace

Result<ReportedRun> ReportedRun::begin(const std::string& prefix) {
  HCASIM_TRY(config, abi::Config::from_environment());
  ReportedRun run;
  if (!config.report) return run;
  // What an earlier run left must not pass for this one's.
  HCASIM_CHECK(write_report(config.report->path, ""));

  run.file_ = config.report;
  run.outer_log_ = abi::report_log_path();
  run.log_ = prefix + "reports-XXXXXX";
  if (!Descriptor(mkostemp(run.log_.data(), O_CLOEXEC))) {
    return Error{errno, text("cannot create {}: {}", run.log_, strerror(errno))};
  }
  setenv(abi::kReportLogVariable, run.log_.c_str(), 1);
  // A launcher within the command would overwrite the file.
  unsetenv(abi::kReportVariable);
  return run;
}

Status ReportedRun::finish() const {
  if (!file_) return {};
  const Gathered gathered = gather(log_, outer_log_);
  unlink(log_.c_str());
  return write_report(file_->path, in_format(file_->format, gathered));
}

}  // namespace hcasim::cli
