#include "sunward/tuning/verify/remote.h"

#include <algorithm>
#include <array>
#include <sstream>

#include "sunward/compiler/compile/driver_source.h"
#include "sunward/compiler/target/cpu/toolchain.h"
#include "sunward/core/base/cache.h"
#include "sunward/core/base/hash.h"
#include "sunward/error.h"

namespace sunward {
namespace {

constexpr size_t kLongestComplaint = 2000;

// No request is sent before the program's greeting, so `head` cannot swallow one. Android has no
// /tmp.
constexpr std::string_view kFarScript =
    "f=$(mktemp || mktemp -p /data/local/tmp) && head -c {} >\"$f\" && chmod +x \"$f\" && \"$f\"; "
    "s=$?; rm -f \"$f\"; exit $s";

// clang-format off
constexpr std::array<std::pair<std::string_view, std::string_view>, 7> kHeaders{{
    {"channel.h",
#include "channel.h.text"
    },
    {"cpu_device.h",
#include "cpu_device.h.text"
    },
    {"server.h",
#include "server.h.text"
    },
    {"artifact_caller.h",
#include "artifact_caller.h.text"
    },
    {"solution_arrays.h",
#include "solution_arrays.h.text"
    },
    {"solution_kinds.h",
#include "solution_kinds.h.text"
    },
    {"solution_host.h",
#include "solution_host.h.text"
    },
}};
// clang-format on

std::vector<std::string> command_line(const Site& site, const Path& program) {
  std::vector<std::string> words = site.command;
  words.push_back(site.is_far ? fmt::format(kFarScript, std::filesystem::file_size(program))
                              : program.string());
  return words;
}

std::map<std::string_view, std::string_view> all_headers() {
  std::map<std::string_view, std::string_view> headers = embedded_headers();
  headers.insert(kHeaders.begin(), kHeaders.end());
  return headers;
}

std::string complaint(const CommandResult& result) {
  return fmt::format("status {}: {}", result.status,
                     printable(result.output.substr(0, kLongestComplaint)));
}

}  // namespace

Site site_of_runner(const std::string& runner) {
  Site site{{"/bin/sh", "-c", runner + " \"$1\"", "sh"}};
  std::istringstream words(runner);
  for (std::string word; words >> word;)
    site.is_far |= Path(word).filename() == "ssh" || Path(word).filename() == "adb";
  return site;
}

Remote::Remote(const Site& site, const Path& program) : dialogue_(command_line(site, program)) {
  constexpr std::string_view kGreeting = "sunward\n";
  if (site.is_far) dialogue_.send(map_file(program).text());
  // A login script may print something first.
  for (std::string heard; !heard.ends_with(kGreeting);) {
    heard.push_back('\0');
    if (dialogue_.receive({&heard.back(), 1})) continue;
    throw Error("the runner did not start the program, and ended with {}",
                complaint(dialogue_.finish()));
  }
}

/// It ends with its input, and a far one then removes itself.
Remote::~Remote() { dialogue_.finish(); }

void Remote::throw_ended() {
  throw VerificationError("the kernels crashed, with {}", complaint(dialogue_.finish()));
}

void Remote::finish() {
  const CommandResult result = dialogue_.finish();
  if (result.status != 0)
    throw VerificationError("the kernels' program ended with {}", complaint(result));
}

void Remote::send(const Dims& words) {
  if (!dialogue_.send(
          {reinterpret_cast<const char*>(words.data()), words.size() * sizeof(int64_t)}))
    throw_ended();
}

void Remote::send_list(const Dims& words) {
  send({std::ssize(words) * int64_t{sizeof(int64_t)}});
  send(words);
}

void Remote::send_bytes(std::string_view bytes) {
  send({std::ssize(bytes)});
  if (!dialogue_.send(bytes)) throw_ended();
}

std::string Remote::reply() {
  std::array<int64_t, 2> head{};
  if (!dialogue_.receive({reinterpret_cast<char*>(head.data()), sizeof head})) throw_ended();
  std::string bytes(head[1], '\0');
  if (!dialogue_.receive(bytes)) throw_ended();
  if (head[0] == 0) throw Error("{}", printable(bytes));
  return bytes;
}

Array Remote::reply_of(DType type, const Dims& dims) {
  const auto bytes = std::make_shared<std::string>(reply());
  if (std::ssize(*bytes) != element_count(dims) * size_of(type))
    throw Error("the kernels' program sent {} bytes for {}", bytes->size(), describe(type, dims));
  return {type, dims, {bytes, reinterpret_cast<std::byte*>(bytes->data())}};
}

std::vector<double> Remote::reply_of_reals() {
  const std::string bytes = reply();
  std::vector<double> values(bytes.size() / sizeof(double));
  std::ranges::copy(bytes, reinterpret_cast<char*>(values.data()));
  return values;
}

Path build_program(const Path& folder, const std::string& source, std::vector<Path> objects,
                   const cpu::Toolchain& toolchain, Target target) {
  for (const auto& [name, text] : all_headers()) write_file(folder / name, text);
  write_file(folder / "main.cpp", source);
  toolchain.compile_portable(folder / "main.cpp", objects.emplace_back(folder / "main.o"));
  toolchain.link(objects, folder / "program", {is_device(target) ? "-ldl" : "-static"});
  return folder / "program";
}

Path cached_program(const std::string& source, const cpu::Toolchain& toolchain, Target target) {
  std::string recipe = source + std::string(toolchain.isa().name);
  for (const auto& [name, text] : all_headers()) recipe += text;
  Path program = cache_folder() / ("program-" + fingerprint(recipe));
  if (!is_intact(program) || !find_program(program)) {
    const TemporaryFolder folder;
    const Path built = build_program(folder.path(), source, {}, toolchain, target);
    store_in_cache(program, read_file(built), /*is_program=*/true);
  }
  return program;
}

}  // namespace sunward
