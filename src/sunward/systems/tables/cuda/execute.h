// Runs a plan on an NVIDIA GPU, an operator at a time. Kernels are compiled when first needed.
#pragma once

#include <map>

#include "sunward/systems/tables/cuda/context.h"
#include "sunward/systems/tables/cuda/term.h"

namespace sunward::tables::gpu {

/// From the host's tables to the host. An operator that has no CUDA form runs on the CPU and is
/// named in `Result::on_cpu`, or throws Lack unless it `may_use_cpu`. `memory_limit` also holds for
/// the GPU's memory, with the input's copy there.
Result execute(const Plan& plan, Device& device, Pool& pool, const Options& options = {},
               bool may_use_cpu = true);

/// A table that is on the GPU, with no strings.
struct Frame {
  int64_t rows = 0;
  std::vector<Stored> columns;
};

struct Computed {
  Frame frame;
  std::vector<OperatorReport> operators;
};

/// Leaves the result on the GPU, where it may share memory with the inputs. Each of `inputs` is
/// read in the place of that scan's table. Throws Lack for what has no CUDA form.
Computed compute(const Plan& plan, const std::map<Plan, Frame>& inputs, Device& device,
                 const Options& options = {});

}  // namespace sunward::tables::gpu
