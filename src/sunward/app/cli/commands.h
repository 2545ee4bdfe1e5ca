#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <variant>
#include <vector>

#include "sunward/app/api/bound_request.h"
#include "sunward/app/api/experts_request.h"
#include "sunward/app/api/profile_request.h"
#include "sunward/app/cli/exports.h"
#include "sunward/app/cli/flags.h"
#include "sunward/tuning/exam/exam.h"

namespace sunward::cli {

struct OptimizeCommand {
  ModelFlags model;
  std::string output;
  OptimizeSettings settings;
  bool json = false;
  std::vector<std::string> kernels;
};

struct CheckCommand {
  std::string path;
  std::string cpu = "native";
  double timeout = prove::kDefaultSeconds;
  bool strict = false;
  bool json = false;
};

struct RunCommand {
  std::string artifact;
  std::vector<std::string> dims;
  std::vector<std::string> inputs;
  std::optional<std::string> output;
  std::optional<int64_t> seed;
  std::optional<int> threads;
  bool json = false;
};

struct BoundCommand {
  ModelFlags model;
  BoundSettings settings;
  bool all_layers = false;
  Exports exports;
  bool json = false;
};

struct ProfileCommand {
  ModelFlags model;
  ProfileSettings settings;
  bool all_layers = false;
  Exports exports;
  bool json = false;
};

struct BenchCommand {
  ModelFlags model;
  std::string solution;
  std::optional<double> optimize;
  bool init = false;
  std::string target;
  std::optional<int> threads;
  std::string cache = "cold";
  std::string precision;
  std::string workload;
  std::optional<double> seconds;
  double timeout = 300;
  double memory = 0;
  bool no_sandbox = false;
  std::string baseline;
  std::string baselines;
  bool no_compile = false;
  std::string machine = "host";
  std::optional<int> lock_clocks;
  std::string ray;
  std::string trace;
  Exports exports;
  bool json = false;
};

struct MachineCommand {
  std::string action = "show";
  std::string name = "host";
  std::optional<int> threads;
  bool toml = false;
  bool json = false;
};

struct MappingCommand {
  enum class Action : uint8_t { cost, compare, search };
  Action action = Action::cost;
  std::vector<std::string> files;
  bool json = false;
};

struct ExamCommand {
  exam::Settings exam;
  chat::Settings llm;
  std::string export_folder;
  bool json = false;
};

struct KnowledgeCommand {
  enum class Action : uint8_t { show, techniques, export_to, import_from, retract, restore };
  Action action = Action::show;
  std::string store;     ///< Empty for the user's own.
  std::string argument;  ///< The other store, or a note's id.
  bool json = false;
};

struct TranslateCommand {
  std::string source;
  std::string output;
  std::vector<std::string> inputs;  ///< Each is NAME=FILE.npy.
  chat::Settings llm;
  bool json = false;
};

struct ExpertsCommand {
  ExpertsRequest request;
  Exports exports;
  bool json = false;
};

struct McpCommand {};

/// A system's front end, which reads its own arguments.
struct PythonCommand {
  std::string module;
  std::vector<std::string> arguments;
};

/// --help and --version.
struct PrintCommand {
  std::string text;
};

using Command =
    std::variant<PrintCommand, OptimizeCommand, RunCommand, BoundCommand, ProfileCommand,
                 BenchCommand, MachineCommand, CheckCommand, MappingCommand, ExamCommand,
                 KnowledgeCommand, TranslateCommand, ExpertsCommand, McpCommand, PythonCommand>;

/// Throws InputError.
Command parse_command_line(int argc, const char* const* argv);

// Each gives its result, for standard output.
std::string execute(const OptimizeCommand& command);
std::string execute(const RunCommand& command);
std::string execute(const BoundCommand& command);
std::string execute(const MachineCommand& command);
std::string execute(const ExamCommand& command);
std::string execute(const KnowledgeCommand& command);
std::string execute(const TranslateCommand& command);
std::string execute(const ExpertsCommand& command);
/// Serves until standard input ends.
std::string execute(const McpCommand& command);
/// That program takes the place of this one.
std::string execute(const PythonCommand& command);
std::string execute(const MappingCommand& command);
inline std::string execute(const PrintCommand& command) { return command.text; }

enum ExitStatus : uint8_t {
  kDone = 0,
  kWrongResult = 1,
  kUnusableInput = 2,
  kFault = 3,
  kInterrupted = 130,
};

/// A result that is printed even if it is a failure.
struct Answer {
  std::string text;
  ExitStatus status = kDone;
};
Answer execute(const ProfileCommand& command);
Answer execute(const BenchCommand& command);
Answer execute(const CheckCommand& command);

}  // namespace sunward::cli
