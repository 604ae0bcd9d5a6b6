#include "abi/runtime/symbolizer.hpp"

#include <link.h>
#include <unistd.h>
#include <unwind.h>

#include <algorithm>
#include <charconv>
#include <cstdlib>
#include <filesystem>
#include <system_error>

#include "abi/config/user_text.hpp"
#include "abi/process/tool.hpp"

namespace hcasim::abi {

struct Symbolizer::Place {
  uintptr_t address;
  /// Empty if no loaded file has the address.
  std::string module;
  uint64_t offset;

  bool is_in(std::string_view library) const {
    return std::string_view(module).substr(module.rfind('/') + 1).starts_with(library);
  }
  bool is_in_libc() const { return is_in("libc.so"); }
  bool is_in_rdma_core() const {
    return is_in("libibverbs.so") || is_in("librdmacm.so") || is_in("libmlx4") || is_in("libmlx5");
  }

  static std::string program_path() {
    std::error_code failure;
    // valgrind pretends only for the first, which is gone once the main thread has ended.
    const std::filesystem::path path = std::filesystem::read_symlink("/proc/self/exe", failure);
    return failure ? std::filesystem::read_symlink("/proc/thread-self/exe", failure) : path;
  }

  /// dladdr would wait for a thread in dlopen, which may be waiting for the engine.
  static Place of(uintptr_t address) {
    struct Search {
      uintptr_t address;
      const char* name;
      uintptr_t base;
    } search{address, nullptr, 0};
    dl_iterate_phdr(
        [](dl_phdr_info* loaded, size_t /*size*/, void* data) {
          auto& wanted = *static_cast<Search*>(data);
          for (const ElfW(Phdr) & segment : std::span(loaded->dlpi_phdr, loaded->dlpi_phnum)) {
            if (segment.p_type != PT_LOAD) continue;
            if (wanted.address - loaded->dlpi_addr - segment.p_vaddr >= segment.p_memsz) continue;
            wanted = {wanted.address, loaded->dlpi_name, loaded->dlpi_addr};
            return 1;
          }
          return 0;
        },
        &search);
    if (search.name == nullptr) return {address, "", address};
    return {address, *search.name != '\0' ? search.name : program_path(), address - search.base};
  }
};

namespace {

using SourceFrames = std::vector<sim::SourceFrame>;

constexpr std::chrono::seconds kPatienceWithAddr2line{20};

std::string find_addr2line() {
  const char* const path = secure_getenv("PATH");
  const std::string folders = text("{}:/usr/bin", path != nullptr ? path : "");
  for (const std::string_view folder : split(folders, ":")) {
    std::string tool = text("{}/addr2line", folder);
    if (folder.starts_with('/') && access(tool.c_str(), X_OK) == 0) return tool;
  }
  return "";
}

/// From "name" and "file:line (discriminator 1)", where what is unknown is "??", "?" or 0.
sim::SourceFrame parse_frame(std::string_view function, std::string_view location) {
  sim::SourceFrame frame;
  if (function != "??") frame.function = on_one_line(function);
  const size_t colon = location.rfind(':');
  if (colon == std::string_view::npos || location.starts_with("??")) return frame;
  std::from_chars(location.begin() + colon + 1, location.end(), frame.line);
  if (frame.line != 0) frame.file = on_one_line(location.substr(0, colon));
  return frame;
}

/// Each address that was asked for is repeated on a line, and followed by two for each frame.
std::map<uint64_t, SourceFrames> parse_answers(std::string_view output) {
  std::map<uint64_t, SourceFrames> answers;
  const std::vector<std::string_view> lines = split(output, "\n");
  SourceFrames* frames = nullptr;
  for (size_t i = 0; i + 1 < lines.size(); ++i) {
    if (const Result<uint64_t> offset = parse_number(lines[i])) {
      frames = &answers[*offset];
      frames->clear();
    } else if (frames != nullptr) {
      frames->push_back(parse_frame(lines[i], lines[i + 1]));
      ++i;
    }
  }
  return answers;
}

/// How far `address` is from the last byte before its function, by the unwind tables.
uint64_t distance_from_previous_function(uintptr_t address) {
  // It takes a return address.
  void* const start = _Unwind_FindEnclosingFunction(reinterpret_cast<void*>(address + 1));
  return start != nullptr ? address - reinterpret_cast<uintptr_t>(start) + 1 : 0;
}

/// In GCC's unoptimised DWARF 5, binutils 2.40 gives the header's line with the source file's name.
void mistrust_file_of_inline_verb(sim::SourceFrame& frame) {
  if (!frame.function.starts_with("ibv_") || frame.file.ends_with(".h")) return;
  frame.file.clear();
  frame.line = 0;
}

bool runs_tests(const sim::SourceFrame& frame) {
  return frame.function.starts_with("testing::Test::Run(") ||
         frame.function.find("testing::internal::Handle") != std::string::npos;
}

}  // namespace

Symbolizer::Symbolizer() : tool_(find_addr2line()) {}

const SourceFrames& Symbolizer::read(sim::StackId stack) {
  if (const auto known = stacks_.find(stack); known != stacks_.end()) return known->second;

  std::vector<Place> places;
  for (const uintptr_t address : sim::frames_of(stack)) {
    Place place = Place::of(address);
    if (place.is_in_rdma_core()) places.clear();
    places.push_back(std::move(place));
  }
  // The program's entry point calls libc, which calls main.
  if (places.size() > 2 && places[places.size() - 2].is_in_libc()) places.pop_back();
  while (places.size() > 1 && places.back().is_in_libc()) places.pop_back();

  std::map<std::string, std::vector<Place>> unknown;
  for (const Place& place : places) {
    if (!places_.contains(place.address)) unknown[place.module].push_back(place);
  }
  for (const auto& [module, its_places] : unknown) look_up(its_places);

  SourceFrames frames;
  for (const Place& place : places) {
    std::ranges::copy(places_[place.address], std::back_inserter(frames));
  }
  if (frames.size() > 1 && places.front().is_in_rdma_core())
    mistrust_file_of_inline_verb(frames[1]);
  frames.erase(std::ranges::find_if(frames, runs_tests), frames.end());
  return stacks_[stack] = std::move(frames);
}

void Symbolizer::look_up(const std::vector<Place>& places) {
  std::vector<uint64_t> offsets;
  for (const Place& place : places) {
    offsets.push_back(place.offset);
    offsets.push_back(place.offset - distance_from_previous_function(place.address));
  }
  std::map<uint64_t, SourceFrames> answers = parse_answers(ask(places.front().module, offsets));

  for (size_t i = 0; i < places.size(); ++i) {
    SourceFrames frames = answers[offsets[2 * i]];
    const SourceFrames& before = answers[offsets[2 * i + 1]];
    // In a stripped file, addr2line names the last exported function, however far back that ends.
    const bool is_guess = frames.size() == 1 && frames[0].file.empty() && !before.empty() &&
                          before.back().function == frames[0].function;
    if (frames.empty() || is_guess) frames = {{}};
    for (sim::SourceFrame& frame : frames) {
      frame.module = on_one_line(places[i].module);
      frame.offset = places[i].offset;
    }
    places_[places[i].address] = std::move(frames);
  }
}

std::string Symbolizer::ask(const std::string& module, const std::vector<uint64_t>& offsets) {
  if (module.empty() || hopeless_modules_.contains(module)) return "";
  std::vector<std::string> arguments{tool_, "-aCfi", "-e", module};
  for (const uint64_t offset : offsets) arguments.push_back(text("{:#x}", offset));

  is_busy_ = true;
  Result<std::string> output =
      tool_.empty() ? Error{ENOENT} : run_tool(arguments, kPatienceWithAddr2line);
  was_busy_ = true;
  is_busy_ = false;
  if (output) return std::move(*output);

  hopeless_modules_.insert(module);
  if (!std::exchange(has_complained_, true)) {
    const int code = output.error().code;
    const std::string why =
        code == ETIMEDOUT ? "it takes too long" : std::generic_category().message(code);
    print_error(text(
        "stacks lack functions and lines, since binutils' addr2line {}",
        tool_.empty() ? "is not installed" : text("failed on {}: {}", in_quotes(module), why)));
  }
  return "";
}

}  // namespace hcasim::abi
