#include "sunward/tuning/judge/artifact_process.h"

#include "sunward/manifest.h"
#include "sunward/tuning/judge/native_solution.h"

namespace sunward {

ArtifactProcess::ArtifactProcess(const Path& artifact, const Signature& signature, int threads)
    : signature_{signature.inputs, {}, signature.outputs},
      arena_(file_, signature_, 1),
      process_(native_entry(host_for_artifact(read_manifest(artifact).target), threads),
               kTrustedLimits, file_) {
  for_baseline([&] {
    process_.prepare(arena_, signature_, artifact_recipe(artifact, signature_, threads));
  });
}

ForeignArrays ArtifactProcess::run(const ForeignArrays& inputs) {
  arena_.write_inputs(0, inputs);
  for_baseline([&] { process_.run(1); });
  return process_.outputs(0);
}

}  // namespace sunward
