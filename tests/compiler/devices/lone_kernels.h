// Runs one tile kernel on seeded arguments.
#pragma once

#include "compiler/devices/devices.h"
#include "sunward/tuning/optimize/lone_kernel.h"
#include "support/kernels.h"

namespace sunward {

using Values = std::vector<double>;

inline std::vector<Array> random_arguments(const tile::Kernel& kernel) {
  cases::Maker maker;
  std::vector<Array> arguments;
  for (const tile::Buffer& buffer : std::span(kernel.buffers).first(kernel.parameter_count())) {
    const auto [low, high] = is_float(buffer.type) ? std::pair(-0.5, 0.5) : std::pair(0.0, 2.0);
    arguments.push_back(maker.random(buffer.type, to_dims(buffer.shape), low, high));
  }
  return arguments;
}

inline void append_values(Values& values, const Array& array) {
  for (int64_t i = 0; i < array.size(); ++i) values.push_back(array.real_at(i));
}

inline bool differ(const Values& found, const Values& wanted) {
  const double largest =
      std::abs(std::ranges::max(wanted, {}, [](double x) { return std::abs(x); }));
  return !std::ranges::equal(found, wanted,
                             [&](double a, double b) { return std::abs(a - b) <= 0.01 * largest; });
}

inline void write_cuda_artifact(const Path& folder, const tile::Kernel& kernel) {
  const Setup setup = cuda_setup({.target = Target::cuda});
  Manifest manifest = write_artifact(folder, program_of(kernel, *setup.backend), "kernel",
                                     TemporaryFolder().path());
  manifest.example_limits.resize(manifest.inputs.size());
  write_manifest(folder, manifest);
}

inline Values outputs_of(const Path& artifact, const tile::Kernel& kernel) {
  std::vector<Array> inputs = random_arguments(kernel);
  inputs.resize(std::ranges::count(kernel.buffers, tile::Scope::input, &tile::Buffer::scope));
  Values values;
  for (const Array& output : Model(artifact).run(inputs)) append_values(values, output);
  return values;
}

}  // namespace sunward
