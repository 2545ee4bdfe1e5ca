#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <variant>
#include <vector>

#include "sunward/cli/flags.h"
#include "sunward/cli/requests.h"

namespace sunward::cli {

struct OptimizeCommand {
  ModelFlags model;
  std::string output;
  OptimizeSettings settings;
  bool json = false;
};

struct RunCommand {
  std::string artifact;
  std::vector<std::string> dims;
  std::vector<std::string> inputs;
  std::optional<std::string> output;
  std::optional<int> threads;
  bool json = false;
};

struct BoundCommand {
  ModelFlags model;
  BoundSettings settings;
  bool all_layers = false;
  bool json = false;
};

struct MachineCommand {
  std::string action = "show";
  std::string name = "host";
  std::optional<int> threads;
  bool toml = false;
  bool json = false;
};

/// --help and --version.
struct PrintCommand {
  std::string text;
};

using Command =
    std::variant<PrintCommand, OptimizeCommand, RunCommand, BoundCommand, MachineCommand>;

/// Throws InputError.
Command parse_command_line(int argc, const char* const* argv);

// Each gives its result, for standard output.
std::string execute(const OptimizeCommand& command);
std::string execute(const RunCommand& command);
std::string execute(const BoundCommand& command);
std::string execute(const MachineCommand& command);
inline std::string execute(const PrintCommand& command) { return command.text; }

enum ExitStatus : uint8_t {
  kDone = 0,
  kWrongResult = 1,
  kUnusableInput = 2,
  kFault = 3,
  kInterrupted = 130,
};

}  // namespace sunward::cli
