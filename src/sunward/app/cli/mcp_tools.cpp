#include "sunward/app/cli/mcp_tools.h"

#include <algorithm>

#include "sunward/core/base/process.h"
#include "sunward/error.h"

namespace sunward::cli {
namespace {

using nlohmann::json;

struct ToolParameter {
  std::string name;
  std::string flag;  ///< Empty for the positional argument.
  std::string type;  ///< JSON's. An object is a NAME=VALUE flag for each member.
  std::string description;
  bool is_required = false;
};

struct McpTool {
  std::string name;
  std::string description;
  std::vector<std::string> command;
  std::vector<ToolParameter> parameters;
};

std::vector<McpTool> mcp_tools() {
  const ToolParameter model{"model", "", "string", "An .onnx, .pt2, .py or .graph file", true};
  const ToolParameter dims{"dims", "--dim", "object", "Sizes of named dimensions"};
  const ToolParameter threads{"threads", "--threads", "integer", "Default: one for each core"};
  const ToolParameter target{"target", "--target", "string",
                             "cpu (the default), cuda, opencl or rvv"};
  const ToolParameter output{"output", "--output", "string",
                             "The artifact's folder; its kernels/ has the .tile files", true};
  const ToolParameter site{"site", "--site", "string", "A site's folder, or a tools file", true};
  const ToolParameter plan{"plan", "--plan-text", "string",
                           "The plan's source; agent_tools gives its language", true};
  return {
      {"bound",
       "How fast a model could run, and what limits each layer.",
       {"bound"},
       {model,
        dims,
        {"machine", "--machine", "string", "Such as h100-sxm or 8xh100. Default: this one"}}},
      {"profile",
       "Where a model's or an artifact's time goes, and the cause for each kernel.",
       {"profile"},
       {model, dims, threads}},
      {"check",
       "Proves a kernel's data flow, or gives a counterexample.",
       {"check"},
       {{"kernel", "", "string", "A .tile or .gemm file, or an artifact", true}}},
      {"bench",
       "Judges and times a solution to a problem, in a sandbox.",
       {"bench"},
       {{"problem", "", "string", "A model, a KernelBench file or a SOL-ExecBench folder", true},
        {"solution", "--solution", "string", "A .py, .cpp, .cu, .cl or .tile file, or an artifact",
         true},
        dims,
        threads,
        {"seconds", "--seconds", "number", "The longest to sample"}}},
      {"knowledge", "What earlier tuning has learned, with the evidence.", {"knowledge"}, {}},
      {"techniques",
       "Known techniques, with their preconditions and invariants.",
       {"knowledge", "techniques"},
       {}},
      {"optimize",
       "Compiles, verifies and tunes a model. Start here to get kernels to edit.",
       {"optimize"},
       {model,
        output,
        {"budget", "--budget", "number", "Seconds of tuning; 0 for none", true},
        dims,
        threads,
        target}},
      {"try_kernel",
       "Puts edited kernels into a model, checks and judges them, and races them against the "
       "generated ones.",
       {"optimize", "--budget=0"},
       {model,
        output,
        {"kernels", "--kernel", "object", "The path of a .tile file for each kernel's name", true},
        dims,
        threads,
        target}},
      {"agent_tools",
       "A web site's tools, and how to write a plan over them.",
       {"agent", "tools"},
       {site}},
      {"agent_check",
       "Checks a plan's types, and its tools' conditions along every path.",
       {"agent", "check"},
       {site, plan}},
      {"agent_estimate",
       "Checks a plan, and models its time under each schedule.",
       {"agent", "estimate"},
       {site, plan}},
      {"agent_run",
       "Checks a plan, and runs it on the site in a browser. It may change things there.",
       {"agent", "run"},
       {site,
        plan,
        {"url", "--url", "string", "The site's first page, if not the declared one"},
        {"allow_destructive", "--yes", "boolean",
         "Only if the user has agreed to the plan's destructive tools"}}},
  };
}

bool has_type(const json& value, const std::string& type) {
  return type == "integer" ? value.is_number_integer() : value.type_name() == type;
}

std::string word_of(const json& value) {
  return value.is_string() ? value.get<std::string>() : value.dump();
}

std::vector<std::string> command_for(const McpTool& tool, const json& arguments) {
  if (!arguments.is_object()) throw InputError("the arguments must be an object");
  for (const auto& [name, value] : arguments.items()) {
    if (std::ranges::count(tool.parameters, name, &ToolParameter::name) == 0)
      throw InputError("{} takes no {}", tool.name, quote(name));
  }
  std::vector<std::string> words = {own_program()};
  words.insert(words.end(), tool.command.begin(), tool.command.end());
  words.emplace_back("--json");
  for (const ToolParameter& parameter : tool.parameters) {
    const json value = arguments.value(parameter.name, json());
    if (value.is_null() && !parameter.is_required) continue;
    if (!has_type(value, parameter.type))
      throw InputError("{} needs {}, of type {}", tool.name, parameter.name, parameter.type);
    if (parameter.flag.empty()) {
      words.push_back((word_of(value).starts_with('-') ? "./" : "") +
                      word_of(value));  // A file, never a flag.
    } else if (value.is_boolean()) {
      if (value) words.push_back(parameter.flag);
    } else if (value.is_object()) {
      for (const auto& [name, member] : value.items())
        words.push_back(fmt::format("{}={}={}", parameter.flag, name, word_of(member)));
    } else {
      words.push_back(fmt::format("{}={}", parameter.flag, word_of(value)));
    }
  }
  return words;
}

json text_result(const std::string& text, bool is_error) {
  return {{"content", json::array({{{"type", "text"}, {"text", text}}})}, {"isError", is_error}};
}

}  // namespace

json tool_descriptions() {
  json all;
  for (const McpTool& tool : mcp_tools()) {
    json schema = {
        {"type", "object"}, {"properties", json::object()}, {"additionalProperties", false}};
    for (const ToolParameter& parameter : tool.parameters) {
      schema["properties"][parameter.name] = {{"type", parameter.type},
                                              {"description", parameter.description}};
      if (parameter.is_required) schema["required"].push_back(parameter.name);
    }
    all.push_back(
        {{"name", tool.name}, {"description", tool.description}, {"inputSchema", schema}});
  }
  return all;
}

std::optional<ToolCommand> tool_command(const std::string& name, const json& arguments) {
  const std::vector<McpTool> tools = mcp_tools();
  const auto tool = std::ranges::find(tools, name, &McpTool::name);
  if (tool == tools.end()) return std::nullopt;
  ToolCommand command{command_for(*tool, arguments)};
  if (arguments.contains("output")) command.output = arguments["output"].get<std::string>();
  return command;
}

json tool_result(const std::string& printed, const std::string& messages) {
  const json document = json::parse(printed, nullptr, false);
  if (!document.is_object()) return tool_failure(messages);
  json result = text_result(document.dump(), false);
  result["structuredContent"] = document;
  return result;
}

json tool_failure(const std::string& message) { return text_result(message, true); }

}  // namespace sunward::cli
