#include "sunward/tuning/verify/artifact_calls.h"

#include <algorithm>

#include "sunward/analysis/measure/timing.h"
#include "sunward/error.h"
#include "sunward/model.h"

namespace sunward {
namespace {

constexpr TimingLimits kBriefCalls{.min_rounds = 3, .max_rounds = 101, .seconds = 0.5};

class LocalCalls final : public ArtifactCalls {
 public:
  explicit LocalCalls(const Path& artifact) : model_(artifact, read_manifest(artifact).threads) {}

  std::vector<Array> run(const std::vector<Array>& inputs) override { return model_.run(inputs); }

  double time(const std::vector<Array>& inputs) override {
    const std::vector<Array> outputs = model_.new_outputs(inputs);
    const auto call = [&] { model_.run(inputs, outputs); };
    const double start = now();
    call();
    const double once = now() - start;
    return once < kBriefCalls.seconds / 2 ? median(time_interleaved({call}, kBriefCalls)[0]) : once;
  }

 private:
  Model model_;
};

class RemoteCalls final : public ArtifactCalls {
 public:
  RemoteCalls(const Path& artifact, const Program& program, const Site& site, const Path& caller)
      : program_(program), ranges_(read_manifest(artifact).ranges), remote_(site, caller) {
    remote_.send_bytes(map_file(artifact / "weights.safetensors").text());
    remote_.reply();
  }

  std::vector<Array> run(const std::vector<Array>& inputs) override {
    return call(inputs, 0).first;
  }

  double time(const std::vector<Array>& inputs) override {
    // A device's time leaves out the copies, which each repeat also waits for.
    const double start = now();
    const double first = call(inputs, 1).second.at(0);
    const double once = (now() - start) / 2;
    if (first > kBriefCalls.seconds / 2) return first;
    const double repeats = std::clamp<double>(kBriefCalls.seconds / once, kBriefCalls.min_rounds,
                                              kBriefCalls.max_rounds);
    return median(call(inputs, static_cast<int64_t>(repeats)).second);
  }

 private:
  std::pair<std::vector<Array>, std::vector<double>> call(const std::vector<Array>& inputs,
                                                          int64_t repeats) {
    std::map<size_t, Dims> shapes;
    for (const Array& input : inputs) shapes.emplace(shapes.size(), input.dims());
    const Dims sizes = sizes_for(ranges_, shapes);
    const Substitution values = values_of(program_.symbols, sizes);
    check_arrays(ports_at(program_.inputs, values), inputs);
    remote_.send({repeats});
    remote_.send_list(sizes);
    for (const Array& input : inputs) remote_.send_bytes(input.text());
    std::vector<Array> outputs;
    std::vector<double> seconds;
    std::string refusal;
    for (const Tensor& output : program_.outputs) {
      Dims dims(output.shape.size());
      unless_refused(refusal, [&] {
        const Array shape = remote_.reply_of(DType::i64, {std::ssize(dims)});
        for (int64_t i = 0; i < shape.size(); ++i) dims[i] = shape.at(i).integer;
      });
      unless_refused(refusal, [&] { outputs.push_back(remote_.reply_of(output.type, dims)); });
    }
    unless_refused(refusal, [&] { seconds = remote_.reply_of_reals(); });
    if (!refusal.empty()) throw InputError("{}", refusal);
    return {outputs, seconds};
  }

  /// A refused call still has all its replies, which must be read before the next call.
  static void unless_refused(std::string& refusal, const std::function<void()>& receive) {
    constexpr std::string_view kMark = "refused: ";  // As in embedded/artifact_caller.h.
    try {
      receive();
    } catch (const Error& error) {
      if (!std::string_view(error.what()).starts_with(kMark)) throw;
      refusal = error.what() + kMark.size();
    }
  }

  const Program& program_;
  std::vector<SizeRange> ranges_;
  Remote remote_;
};

}  // namespace

std::unique_ptr<ArtifactCalls> local_calls(const Path& artifact) {
  return std::make_unique<LocalCalls>(artifact);
}

Path build_caller(const Path& build, const Program& program, const std::string& prefix) {
  const Target target = program.backend->target();
  std::vector<Path> objects = objects_of(program.kernels(), target);
  objects.push_back(build / "driver.o");
  const std::string source = fmt::format(
      "#include \"model.h\"\n#define API(name) {}_##name\n{}#include \"artifact_caller.h\"\n",
      prefix, is_device(target) ? "#define SUNWARD_ON_DEVICE\n" : "");
  return build_program(build, source, objects, program.backend->toolchain(), target);
}

std::unique_ptr<ArtifactCalls> remote_calls(const Path& artifact, const Program& program,
                                            const Site& site, const Path& caller) {
  return std::make_unique<RemoteCalls>(artifact, program, site, caller);
}

}  // namespace sunward
