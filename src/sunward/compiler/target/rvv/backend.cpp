#include "sunward/compiler/target/rvv/backend.h"

#include <mutex>

#include "sunward/compiler/lower/strip_mine.h"
#include "sunward/compiler/target/rvv/emit.h"
#include "sunward/compiler/target/rvv/tools.h"

namespace sunward::rvv {
namespace {

/// One kernel's modelled seconds, worked out once for each set of sizes.
class KernelTimes {
 public:
  KernelTimes(std::shared_ptr<const TimeModel> model, int threads, const tile::Kernel& kernel,
              const CompiledKernel& compiled)
      : model_(std::move(model)),
        threads_(threads),
        sizes_(kernel.sizes),
        tasks_(compiled.source.tasks),
        launch_{.symbol = compiled.source.symbol,
                .buffers = static_cast<int64_t>(kernel.parameter_count())},
        assembly_(Path(compiled.object).replace_extension(".s")) {}

  double seconds_at(const Substitution& sizes) {
    Launch launch = launch_;
    launch.tasks = tasks_.substitute(sizes).value();
    for (const tile::SizeParameter& size : sizes_)
      launch.sizes.push_back(sizes.at(size.name).value());
    const std::scoped_lock lock(mutex_);
    if (const auto found = known_.find(launch.sizes); found != known_.end()) return found->second;
    const Estimate estimate = model_->estimate(read_file(assembly_), launch);
    return known_[launch.sizes] = model_->seconds(estimate, launch.tasks, threads_);
  }

 private:
  std::shared_ptr<const TimeModel> model_;
  int threads_;
  std::vector<tile::SizeParameter> sizes_;
  Size tasks_;
  Launch launch_;
  Path assembly_;
  std::mutex mutex_;
  std::map<std::vector<int64_t>, double> known_;
};

}  // namespace

Backend::Backend(const Core& core, int threads)
    : core_(core),
      threads_(threads),
      toolchain_(find_isa("rv64gcv"), find_recipe(core)),
      model_(core.has_model() ? std::make_shared<TimeModel>(core) : nullptr) {}

CompiledKernel Backend::compile(const tile::Kernel& scheduled) const {
  CompiledKernel compiled{.source = emit(tile::strip_mine(scheduled, core_.lanes())),
                          .is_partly_scalar = !tile::all_runs_on_lanes(scheduled)};
  compiled.object = toolchain_.compile_keeping_assembly(compiled.source);
  // The model follows the code without its data, and so could not count such loops.
  if (model_ && tile::tables_in(scheduled.body).empty()) {
    compiled.model = [times = std::make_shared<KernelTimes>(model_, threads_, scheduled, compiled)](
                         const Substitution& sizes) { return times->seconds_at(sizes); };
  }
  return compiled;
}

}  // namespace sunward::rvv
