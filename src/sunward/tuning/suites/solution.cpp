#include "sunward/tuning/suites/solution.h"

#include <nlohmann/json.hpp>

#include "sunward/compiler/target/cpu/toolchain.h"
#include "sunward/core/base/file_ending.h"
#include "sunward/core/base/isa.h"
#include "sunward/core/base/process.h"
#include "sunward/manifest.h"
#include "sunward/tuning/judge/native_solution.h"
#include "sunward/tuning/suites/c_interface.h"
#include "sunward/tuning/suites/python_worker.h"
#include "sunward/tuning/suites/source_checks.h"

namespace sunward::suites {
namespace {

namespace fs = std::filesystem;

/// A compiler needs the folders beside its `bin`, but a home folder is never shown.
void show_installation(Solution& solution, const Path& program) {
  const Path root = fs::canonical(program).parent_path().parent_path();
  const char* home = std::getenv("HOME");
  if (root != "/" && (home == nullptr || root != home))
    solution.entry.invocation.sandbox->readable.push_back(root);
}

std::vector<std::string> compiler_for(Target language) {
  if (language == Target::cpu) {
    return {cpu::Toolchain(host_isa()).recipe().compiler,
            "-std=c++20",
            "-O3",
            host_isa().architecture == Architecture::aarch64 ? "-mcpu=native" : "-march=native",
            "-ffp-contract=fast",
            "-fopenmp",
            "-fPIC",
            "-Drestrict=__restrict"};
  }
  const std::optional<Path> nvcc = find_program("nvcc");
  if (!nvcc)
    throw Error(
        "a .cu solution is built with nvcc, which is not on PATH; install the CUDA toolkit");
  return {*nvcc, "-std=c++20", "-O3", "-arch=native", "-Xcompiler=-fPIC"};
}

Solution with_sandbox(Entry entry, const Path& folder) {
  entry.invocation.sandbox = {.readable = {folder, entry.invocation.command[0]}};
  return {.entry = std::move(entry)};
}

Solution library_solution(const std::string& source, const Path& folder, const Options& options) {
  const Target language = options.target;
  const std::string file = language == Target::cuda ? "solution.cu" : "solution.cpp";
  const Path shim = folder / ("call_" + file);
  write_file(folder / file, source);
  std::vector<std::string> command = compiler_for(language);
  command.insert(command.end(), {"-shared", shim});
  Solution solution = with_sandbox(native_entry(language, options.threads), folder);
  show_installation(solution, command[0]);
  solution.recipe = [=](Problem&, const Task& task) {
    write_file(folder / "problem.h", problem_header(task, language));
    write_file(shim, library_shim(task, language, file));
    return library_recipe(command);
  };
  return solution;
}

Solution opencl_solution(const std::string& source, const Path& folder, const Options& options) {
  Solution solution = with_sandbox(native_entry(Target::opencl, options.threads), folder);
  solution.recipe = [=](Problem&, const Task& task) {
    return opencl_recipe(opencl_program(task, source));
  };
  return solution;
}

Solution python_solution(const std::string& source, const Path& folder, const Options& options) {
  write_file(folder / "solution.py", source);
  Solution solution{.entry = python_entry(options, false)};
  solution.recipe = [&options, folder](Problem&, const Task& task) {
    return python_recipe(task, options,
                         {{"role", "solution"},
                          {"in_place", false},
                          {"folder", folder},
                          {"file", folder / "solution.py"},
                          {"function", "run"}});
  };
  return solution;
}

/// `build` fills a new folder for each task.
Solution built_solution(const Path& folder, const Options& options,
                        const std::function<void(Problem&, const Task&, const Path&)>& build) {
  Solution solution =
      with_sandbox(native_entry(host_for_artifact(options.target), options.threads), folder);
  solution.recipe = [&options, folder, build](Problem& problem, const Task& task) {
    Path artifact;
    for (int i = 0; !fs::create_directory(artifact = folder / fmt::format("artifact{}", i));) ++i;
    try {
      build(problem, task, artifact);
    } catch (const InputError& error) {
      throw Fault(Status::compile_error, "compiler", error.what());
    } catch (const VerificationError& error) {
      throw Fault(Status::compile_error, "compiler", error.what());
    }
    return artifact_recipe(artifact, task.reference->signature(), options.threads);
  };
  if (options.target == Target::opencl)
    solution.warnings.emplace_back(
        "an OpenCL artifact's time includes its copies to and from the device");
  return solution;
}

Solution artifact_solution(const Path& path, const Path& folder, const Options& options) {
  read_manifest(path);
  Solution solution =
      built_solution(folder, options, [path](Problem&, const Task&, const Path& copy) {
        for (const char* name : {"manifest.json", "model.so", "weights.safetensors"})
          write_file(copy / name, map_file(path / name).text());
      });
  solution.has_own_weights = true;
  return solution;
}

Solution read_by_kind(const Path& path, const Path& folder, const Options& options) {
  const std::string ending = ending_of(path);
  if (fs::is_directory(path)) return artifact_solution(path, folder, options);
  if (ending == ".json") return read_sol_solution(path, folder, options);
  const std::string source = read_source(path);
  Solution solution;
  if (ending == ".py") {
    solution = python_solution(source, folder, options);
  } else if (ending == ".tile") {
    solution = built_solution(
        folder, options, [&options, path](Problem&, const Task& task, const Path& into) {
          build_tile_artifact(path, task.reference->signature(), options, into);
        });
  } else if (target_of_solution(path)) {
    solution = (ending == ".cl" ? opencl_solution : library_solution)(source, folder, options);
  } else {
    throw InputError("{} is not a .py, .json, .cpp, .cu, .cl or .tile file, nor an artifact",
                     quote(path.string()));
  }
  std::ranges::copy(source_warnings(source), std::back_inserter(solution.warnings));
  return solution;
}

/// Those without a sandbox yet are Python's.
Solution confined(Solution solution, const Path& folder, const Options& options) {
  std::optional<Confinement>& sandbox = solution.entry.invocation.sandbox;
  if (!sandbox) {
    sandbox = {.readable = python_folders()};
    sandbox->readable.push_back(folder);
  }
  sandbox->sees_devices = is_device(options.target);
  solution.entry.invocation.variables["TMPDIR"] = options.sandbox ? Path("/tmp") : options.scratch;
  if (!options.sandbox) sandbox.reset();
  return solution;
}

}  // namespace

std::string read_source(const Path& path) {
  constexpr int64_t kLargestSource = 64 << 20;
  const MappedFile file = map_file(path);
  if (file.size > kLargestSource)
    throw InputError("{} is over 64 MiB, which is the limit for a solution", quote(path.string()));
  return std::string(file.text());
}

std::optional<Target> target_of_solution(const Path& path) {
  static const std::map<std::string, Target> by_ending{
      {".c", Target::cpu},   {".cc", Target::cpu},  {".cpp", Target::cpu},
      {".cxx", Target::cpu}, {".cu", Target::cuda}, {".cl", Target::opencl}};
  if (is_artifact(path)) return read_manifest(path).target;
  const auto found = by_ending.find(ending_of(path));
  return found == by_ending.end() ? std::nullopt : std::optional(found->second);
}

Solution read_solution(const Path& path, const Path& folder, const Options& options) {
  if (const auto target = target_of_solution(path); target && target != options.target) {
    throw InputError("{} is for the target {}, and not {}; say so with --target",
                     quote(path.string()), name_of(*target), name_of(options.target));
  }
  Solution solution = confined(read_by_kind(path, folder, options), folder, options);
  if (solution.name.empty()) solution.name = path;
  return solution;
}

Solution own_solution(const Path& folder, const Options& options) {
  Solution solution =
      built_solution(folder, options, [&options](Problem& problem, const Task&, const Path& into) {
        options.progress("optimizing");
        build_artifact(problem.graph(true), options, options.optimize.value(), into);
      });
  solution.name = fmt::format("sunward optimize --budget {:g}", options.optimize.value());
  return confined(std::move(solution), folder, options);
}

}  // namespace sunward::suites
