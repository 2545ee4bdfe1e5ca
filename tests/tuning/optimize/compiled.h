#pragma once

#include <gtest/gtest.h>

#include "sunward/model.h"
#include "sunward/tuning/optimize/optimize.h"
#include "support/expect_close.h"

namespace sunward {

/// Keeps compiled kernels and the machine's probe out of the user's home folder.
inline void use_temporary_home() {
  static const TemporaryFolder home;
  setenv("SUNWARD_HOME", home.path().c_str(), /*overwrite=*/0);
}

/// The checker has tests of its own, so only whole sweeps wait for it here.
inline OptimizeOptions options_for(const Graph& graph, const std::vector<Array>& inputs,
                                   std::string_view cpu) {
  use_temporary_home();
  OptimizeOptions options{.budget = 0, .cpu = std::string(cpu), .is_proved = whole_sweeps()};
  for (size_t i = 0; i < inputs.size(); ++i)
    options.inputs[graph.tensor(graph.inputs[i]).name] = inputs[i];
  return options;
}

inline std::vector<Array> compile_and_run(const Graph& graph, const std::vector<Array>& inputs,
                                          std::string_view cpu = "native") {
  const TemporaryFolder folder;
  EXPECT_TRUE(optimize(graph, options_for(graph, inputs, cpu), folder.path()).verified);
  return Model(folder.path()).run(inputs);
}

}  // namespace sunward
