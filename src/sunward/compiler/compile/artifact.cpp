#include "sunward/compiler/compile/artifact.h"

#include <fcntl.h>
#include <fmt/core.h>
#include <unistd.h>

#include <algorithm>
#include <cerrno>
#include <cstdio>
#include <cstring>
#include <map>

#include "sunward/compiler/compile/driver_source.h"
#include "sunward/compiler/compile/users_files.h"
#include "sunward/compiler/target/cpu/toolchain.h"
#include "sunward/core/base/temporary_folders.h"
#include "sunward/error.h"

namespace sunward {
namespace {

namespace fs = std::filesystem;

/// Writes each distinct kernel once, named after the first step that runs it.
std::vector<Manifest::Launch> write_kernels(const Path& folder, const Program& program) {
  fs::create_directories(folder);
  for (const auto& [name, text] : program.backend->headers()) write_file(folder / name, text);
  std::map<std::string, std::string> files;
  std::vector<Manifest::Launch> launches;
  const auto file_of = [&](const CompiledKernel& kernel, const std::string& own_name) {
    const auto [entry, is_new] = files.try_emplace(kernel.source.symbol, own_name);
    if (!is_new) return entry->second;
    write_file(folder / (own_name + ".tile"), kernel.tile_text);
    write_file((folder / own_name).concat(program.backend->source_ending()), kernel.source.text);
    for (const auto& [name, text] : kernel.headers) write_file(folder / name, text);
    return own_name;
  };
  for (const Step& step : program.steps) {
    const std::string name = kernel_file_name(launches.size(), step.name);
    launches.push_back({step.name, file_of(*step.kernel, name)});
    for (const auto& [when, kernel] : step.variants) file_of(*kernel, name + variant_suffix(when));
  }
  return launches;
}

void link_library(const Path& library, const std::vector<const Program*>& entries,
                  const WeightsFile& weights, const std::string& prefix, const Path& build) {
  const Backend& backend = *entries.at(0)->backend;
  const cpu::Toolchain& toolchain = backend.toolchain();
  std::vector<Path> objects = objects_of(distinct_kernels(entries), backend.target());
  objects.push_back(build / "driver.o");
  const Path driver = write_driver_source(build, entries, weights, prefix);
  if (is_device(backend.target())) {
    toolchain.compile_portable(driver, objects.back());  // It holds all the kernels' code.
  } else {
    toolchain.compile_portable_once(driver, objects.back());
  }
  // Only the interface is exported, so that models in one program cannot reach each other's code.
  const Path exports = build / "exports";
  write_file(exports, fmt::format("{{ global: {}_*; local: *; }};\n", prefix));
  toolchain.link(objects, library, {"-shared", "-Xlinker", "--version-script=" + exports.string()});
}

std::vector<Port> outline(const std::vector<Tensor>& tensors) {
  std::vector<Port> ports;
  for (const Tensor& tensor : tensors) {
    Dims& dims = ports.emplace_back(Port{tensor.name, tensor.type, {}, tensor.values}).dims;
    for (const Size& size : tensor.shape)
      dims.push_back(size.is_constant() ? size.value() : Manifest::kVaries);
  }
  return ports;
}

std::vector<Manifest::Count> counts_for_manifest(const Program& program) {
  std::vector<Manifest::Count> counts;
  for (const SizeSymbol& symbol : program.symbols) {
    const auto has_it = [&](const Tensor& output) {
      return std::ranges::any_of(output.shape,
                                 [&](const Size& size) { return size.uses(symbol.variable); });
    };
    if (symbol.is_count && std::ranges::any_of(program.outputs, has_it))
      counts.push_back({symbol.name, symbol.range});
  }
  return counts;
}

Path checked_destination(const Path& given) {
  std::error_code failure;
  Path destination = fs::weakly_canonical(fs::absolute(given, failure), failure);
  if (!destination.has_filename()) destination = destination.parent_path();
  const auto refusal = [&](const std::string& cause) {
    return InputError("cannot write an artifact to {}: {}; choose another folder",
                      quote(given.string()), cause);
  };
  if (failure) throw refusal(failure.message());
  if (destination == fs::current_path(failure)) throw refusal("it is the current folder");
  if (fs::exists(destination, failure)) {
    if (!fs::is_directory(destination)) throw refusal("it is a file");
    remove_abandoned_folders(destination);
    if (!fs::is_empty(destination, failure) && !is_artifact(destination)) {
      throw refusal("it is neither empty nor an artifact, and Sunward replaces nothing else");
    }
  }
  fs::create_directories(destination.parent_path(), failure);
  if (failure) throw refusal(failure.message());
  if (access(destination.parent_path().c_str(), W_OK) != 0) throw refusal(std::strerror(errno));
  return destination;
}

void exchange_folders(const Path& staged, const Path& destination) {
  if (renameat2(AT_FDCWD, staged.c_str(), AT_FDCWD, destination.c_str(), RENAME_EXCHANGE) == 0)
    return;
  // Network file systems cannot exchange, and leave a moment with no artifact. If we are killed in
  // it, the old one must not lie in a hidden folder, which the next run would remove.
  std::string aside = destination.string() + ".old-XXXXXX";
  if (mkdtemp(aside.data()) == nullptr)
    throw Error("cannot write {}: {}", quote(aside), std::strerror(errno));
  fs::rename(destination, aside);
  fs::rename(staged, destination);
  fs::rename(aside, staged);
}

}  // namespace

std::string kernel_file_name(size_t step, const std::string& layer) {
  const size_t start = std::min(layer.find_first_not_of("/._ "), layer.size());
  return fmt::format("{:03}_{}", step, prefix_from(layer.substr(start)));
}

std::string variant_suffix(const FewRows& when) { return fmt::format("_to_{}_rows", when.most); }

std::vector<Manifest> write_entries(const Path& folder, const std::vector<const Program*>& entries,
                                    const WeightsFile& weights, const std::string& prefix,
                                    const Path& build) {
  check_prefix(prefix);
  link_library(folder / "model.so", entries, weights, prefix, build);
  write_file(folder / "model.h", header_text(prefix, entries));
  std::vector<Manifest> manifests;
  for (const Program* program : entries) {
    std::map<size_t, size_t> updates;
    for (const StatePorts& state : program->states) updates[state.output] = state.input;
    manifests.push_back({.prefix = prefix,
                         .isa = program->backend->instruction_set(),
                         .target = program->backend->target(),
                         .threads = program->threads,
                         .inputs = outline(program->inputs),
                         .outputs = outline(program->outputs),
                         .updates = updates,
                         .counts = counts_for_manifest(*program),
                         .steps = write_kernels(folder / "kernels" / program->entry, *program),
                         .entry = program->entry});
  }
  return manifests;
}

Manifest write_artifact(const Path& folder, const Program& program, const std::string& prefix,
                        const Path& build) {
  const WeightsFile weights = write_weights(folder / "weights.safetensors", program.weights);
  return write_entries(folder, {&program}, weights, prefix, build)[0];
}

StagedArtifact::StagedArtifact(const Path& destination)
    : destination_(checked_destination(destination)),
      staging_(destination_.parent_path()),
      staged_(staging_.path() / "artifact") {
  fs::create_directory(staged_);
}

std::optional<Path> StagedArtifact::publish() {
  checked_destination(destination_);  // Much may have happened there meanwhile.
  // A folder that its owner made private stays so.
  if (fs::exists(destination_))
    fs::permissions(staged_, fs::status(destination_).permissions() | fs::perms::owner_all);
  if (!is_artifact(destination_)) {
    fs::rename(staged_, destination_);
    return std::nullopt;
  }
  UsersFiles files;
  files.carry(destination_, staged_);
  exchange_folders(staged_, destination_);
  files.carry(staged_, destination_);  // What was saved in the old folder in the meantime.
  return files.kept_folder();
}

}  // namespace sunward
