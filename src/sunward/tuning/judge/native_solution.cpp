#include "sunward/tuning/judge/native_solution.h"

#include <fmt/format.h>

#include <algorithm>

#include "sunward/compiler/compile/driver_source.h"
#include "sunward/compiler/target/cpu/toolchain.h"
#include "sunward/core/base/isa.h"
#include "sunward/manifest.h"
#include "sunward/tuning/verify/remote.h"

namespace sunward {
namespace {

/// Each ends in a zero.
std::string recipe_of(const std::vector<std::string>& words) {
  std::string recipe;
  for (const std::string& word : words) recipe.append(word).push_back('\0');
  return recipe;
}

void require_fit(const Port& own, const Port& wanted) {
  const auto fits = [](int64_t a, int64_t b) { return a == b || a == Manifest::kVaries; };
  const bool same_shape = std::ranges::equal(own.dims, wanted.dims, fits);
  if (own.type == wanted.type && same_shape) return;
  throw Fault(same_shape ? Status::incorrect_dtype : Status::incorrect_shape, "signature",
              fmt::format("its {} is {}, and the problem's {} is {}", quote(own.name),
                          describe(own.type, own.dims), quote(wanted.name),
                          describe(wanted.type, wanted.dims)));
}

[[noreturn]] void refuse_count(std::string_view kind, size_t own, size_t wanted) {
  throw Fault(Status::incorrect_shape, "signature",
              fmt::format("it has {} {}, and the problem has {}", own, kind, wanted));
}

/// Places among the inputs, parameters and outputs of a call: for the artifact's inputs, and then
/// for its outputs. A state that the problem does not give out is updated in place.
Dims places_of(const Manifest& manifest, const Signature& signature) {
  const auto& [inputs, parameters, outputs] = signature;
  if (manifest.inputs.size() < inputs.size())
    refuse_count("inputs", manifest.inputs.size(), inputs.size());
  Dims places;
  for (const Port& own : manifest.inputs) {
    const auto named = std::ranges::find(parameters, own.name, &Port::name);
    const bool is_input = places.size() < inputs.size();
    if (!is_input && named == parameters.end())
      refuse_count("inputs", manifest.inputs.size(), inputs.size());
    require_fit(own, is_input ? inputs[places.size()] : *named);
    places.push_back(is_input ? std::ssize(places)
                              : std::ssize(inputs) + (named - parameters.begin()));
  }
  const size_t count = manifest.outputs.size();
  if (count < outputs.size()) refuse_count("outputs", count, outputs.size());
  for (size_t i = 0; i < count; ++i) {
    if (i >= outputs.size() && !manifest.updates.contains(i))
      refuse_count("outputs", count, outputs.size());
    if (i < outputs.size()) require_fit(manifest.outputs[i], outputs[i]);
    places.push_back(i < outputs.size()
                         ? static_cast<int64_t>(inputs.size() + parameters.size() + i)
                         : places.at(manifest.updates.at(i)));
  }
  return places;
}

}  // namespace

Entry native_entry(Target target, int threads) {
  const std::string device =
      is_device(target)
          ? fmt::format("#include \"{}\"\n#define SUNWARD_ON_{}\n", device_header(target),
                        target == Target::cuda ? "CUDA" : "OPENCL")
          : "";
  // Built as for a device, it is not static, and so can load a library.
  const Path host = cached_program(device + "#include \"solution_host.h\"\n",
                                   cpu::Toolchain(host_isa()), Target::cuda);
  return {.invocation = {{host}, {{"OMP_NUM_THREADS", std::to_string(threads)}}},
          .on_device = is_device(target)};
}

std::string library_recipe(const std::vector<std::string>& command) {
  return recipe_of({"library"}) + recipe_of(command);
}

std::string opencl_recipe(const std::string& source) { return recipe_of({"opencl", source}); }

std::string artifact_recipe(const Path& artifact, const Signature& signature, int threads) {
  const Manifest manifest = read_manifest(artifact);
  const Dims places = places_of(manifest, signature);
  std::map<size_t, Dims> shapes;
  for (const Port& port : signature.inputs) shapes.emplace(shapes.size(), port.dims);
  const Dims sizes = sizes_for(manifest.ranges, shapes);
  return recipe_of({"artifact", std::filesystem::absolute(artifact), manifest.prefix,
                    fmt::format("{} {}", threads, manifest.inputs.size()),
                    fmt::format("{}", fmt::join(places, " ")),
                    fmt::format("{}", fmt::join(sizes, " "))});
}

Target host_for_artifact(Target built_for) {
  return built_for == Target::cuda ? Target::cuda : Target::cpu;
}

}  // namespace sunward
