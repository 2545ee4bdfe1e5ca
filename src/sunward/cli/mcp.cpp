// The Model Context Protocol, over standard input and output: one JSON-RPC message on each line.

#include <iostream>

#include "sunward/base/error.h"
#include "sunward/cli/commands.h"
#include "sunward/cli/console.h"
#include "sunward/cli/mcp_tools.h"
#include "sunward/optimize/references.h"

namespace sunward::cli {
namespace {

using nlohmann::json;

constexpr int kParseError = -32700;
constexpr int kInvalidRequest = -32600;
constexpr int kUnknownMethod = -32601;
constexpr int kInvalidParameters = -32602;
constexpr int kUnknownResource = -32002;

json rpc_result(const json& result) { return {{"result", result}}; }
json rpc_error(int code, const std::string& message) {
  return {{"error", {{"code", code}, {"message", message}}}};
}

std::string uri_of(const LanguageReference& reference) {
  return fmt::format("sunward://reference/{}", reference.name);
}

json greeting(const std::string& wanted_version) {
  constexpr std::array kVersions = {"2024-11-05", "2025-06-18", "2025-11-25"};
  return {{"protocolVersion",
           std::ranges::count(kVersions, wanted_version) > 0 ? wanted_version : kVersions.back()},
          {"capabilities", {{"tools", json::object()}, {"resources", json::object()}}},
          {"serverInfo", {{"name", "sunward"}, {"version", SUNWARD_VERSION}}},
          {"instructions",
           "Run optimize with budget 0, edit a .tile file from the artifact's kernels/, check it, "
           "then try_kernel."}};
}

json resource_list() {
  json all;
  for (const LanguageReference& reference : language_references())
    all.push_back({{"uri", uri_of(reference)},
                   {"name", reference.name},
                   {"description", reference.summary},
                   {"mimeType", "text/markdown"}});
  return {{"resources", all}};
}

json read_resource(const std::string& uri) {
  for (const LanguageReference& reference : language_references()) {
    if (uri_of(reference) == uri)
      return rpc_result({{"contents", json::array({{{"uri", uri},
                                                    {"mimeType", "text/markdown"},
                                                    {"text", reference.markdown}}})}});
  }
  return rpc_error(kUnknownResource, "there is no resource " + quote(uri));
}

json serve_method(const std::string& method, const json& parameters) {
  if (method == "initialize") return rpc_result(greeting(parameters.at("protocolVersion")));
  if (method == "ping") return rpc_result(json::object());
  if (method == "tools/list") return rpc_result({{"tools", tool_descriptions()}});
  if (method == "resources/list") return rpc_result(resource_list());
  if (method == "resources/templates/list")
    return rpc_result({{"resourceTemplates", json::array()}});
  if (method == "resources/read") return read_resource(parameters.at("uri"));
  if (method != "tools/call")
    return rpc_error(kUnknownMethod, "there is no method " + quote(method));
  const std::string name = parameters.at("name");
  const json arguments = parameters.value("arguments", json());
  const std::optional<json> result =
      call_tool(name, arguments.is_null() ? json::object() : arguments);
  return result ? rpc_result(*result)
                : rpc_error(kInvalidParameters, "there is no tool " + quote(name));
}

json response_to(const json& message) {
  if (message.is_discarded()) return rpc_error(kParseError, "the line is not JSON");
  if (!message.contains("method") || !message["method"].is_string())
    return rpc_error(kInvalidRequest, "a request needs a method");
  try {
    return serve_method(message["method"], message.value("params", json::object()));
  } catch (const json::exception& error) {
    return rpc_error(kInvalidParameters, error.what());
  }
}

}  // namespace

std::string execute(const McpCommand& /*command*/) {
  for (std::string line; std::getline(std::cin, line);) {
    if (line.find_first_not_of(" \r") == std::string::npos) continue;
    const json message = json::parse(line, nullptr, false);
    if (message.contains("method") && !message.contains("id")) continue;  // A notification.
    json response = response_to(message);
    response["jsonrpc"] = "2.0";
    response["id"] = message.contains("id") ? message["id"] : json();
    print_result(response.dump(-1, ' ', false, json::error_handler_t::replace) + "\n");
  }
  return "";
}

}  // namespace sunward::cli
