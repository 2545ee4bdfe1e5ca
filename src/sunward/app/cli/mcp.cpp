// The Model Context Protocol, over standard input and output: one JSON-RPC message on each line.

#include <poll.h>

#include <deque>

#include "sunward/analysis/measure/timing.h"
#include "sunward/app/cli/commands.h"
#include "sunward/app/cli/console.h"
#include "sunward/app/cli/mcp_tools.h"
#include "sunward/error.h"
#include "sunward/tuning/optimize/references.h"

namespace sunward::cli {
namespace {

using nlohmann::json;

constexpr int kParseError = -32700;
constexpr int kInvalidRequest = -32600;
constexpr int kUnknownMethod = -32601;
constexpr int kInvalidParameters = -32602;
constexpr int kUnknownResource = -32002;  ///< Only in the revisions with a handshake.
constexpr int kUnsupportedVersion = -32022;

// From 2026-07-28 on there is no handshake, and each request names its revision.
constexpr std::array kHandshakeVersions = {"2024-11-05", "2025-06-18", "2025-11-25"};
constexpr const char* kStatelessVersion = "2026-07-28";
constexpr const char* kVersionKey = "io.modelcontextprotocol/protocolVersion";
constexpr const char* kCapabilitiesKey = "io.modelcontextprotocol/clientCapabilities";

constexpr size_t kLongestLine = size_t{1} << 20;
constexpr int kDeepestMessage = 64;
constexpr size_t kMostWaitingCalls = 64;
/// For the calls in hand when the input ends. Clients wait about two seconds for a server to leave.
constexpr double kLastCallSeconds = 1.5;
/// How long a client may keep a list or a manual, none of which changes while we run.
constexpr int kFreshMilliseconds = 3'600'000;

struct Request {
  json id;
  bool is_stateless = false;
};

json rpc_result(const json& result) { return {{"result", result}}; }
json rpc_error(int code, const std::string& message) {
  return {{"error", {{"code", code}, {"message", message}}}};
}

std::string uri_of(const LanguageReference& reference) {
  return fmt::format("sunward://reference/{}", reference.name);
}

json server_info() { return {{"name", "sunward"}, {"version", SUNWARD_VERSION}}; }

json supported_versions() {
  json all = json::array({kStatelessVersion});
  std::reverse_copy(kHandshakeVersions.begin(), kHandshakeVersions.end(), std::back_inserter(all));
  return all;
}

json introduction(const json& more) {
  json all = {{"capabilities", {{"tools", json::object()}, {"resources", json::object()}}},
              {"instructions",
               "Run optimize with budget 0, edit a .tile file from the artifact's kernels/, check "
               "it, then try_kernel."}};
  all.update(more);
  return all;
}

json greeting(const std::string& wanted) {
  const bool is_known = std::ranges::count(kHandshakeVersions, wanted) > 0;
  return introduction({{"protocolVersion", is_known ? wanted : kHandshakeVersions.back()},
                       {"serverInfo", server_info()}});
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

json read_resource(const Request& request, const std::string& uri) {
  for (const LanguageReference& reference : language_references()) {
    if (uri_of(reference) == uri)
      return rpc_result({{"contents", json::array({{{"uri", uri},
                                                    {"mimeType", "text/markdown"},
                                                    {"text", reference.markdown}}})}});
  }
  return rpc_error(request.is_stateless ? kInvalidParameters : kUnknownResource,
                   "there is no resource " + quote(uri));
}

/// The methods whose results never change.
json look_up(const Request& request, const std::string& method, const json& parameters) {
  if (method == "server/discover")
    return rpc_result(introduction({{"supportedVersions", supported_versions()}}));
  if (method == "tools/list") return rpc_result({{"tools", tool_descriptions()}});
  if (method == "resources/list") return rpc_result(resource_list());
  if (method == "resources/templates/list")
    return rpc_result({{"resourceTemplates", json::array()}});
  if (method == "resources/read") return read_resource(request, parameters.at("uri"));
  return rpc_error(kUnknownMethod, "there is no method " + quote(method));
}

/// The error for a request whose `_meta` names a revision that it cannot be served in.
std::optional<json> revision_error(const json& meta) {
  if (!meta.contains(kVersionKey)) return std::nullopt;
  const std::string version = meta[kVersionKey];
  if (std::ranges::count(kHandshakeVersions, version) > 0) return std::nullopt;
  if (version != kStatelessVersion) {
    json error = rpc_error(kUnsupportedVersion, "there is no revision " + quote(version) + " here");
    error["error"]["data"] = {{"supported", supported_versions()}, {"requested", version}};
    return error;
  }
  if (meta.contains(kCapabilitiesKey)) return std::nullopt;
  return rpc_error(kInvalidParameters, fmt::format("_meta needs {}", kCapabilitiesKey));
}

void respond(const Request& request, json response) {
  if (request.is_stateless && response.contains("result")) {
    response["result"]["resultType"] = "complete";
    response["result"]["_meta"] = {{"io.modelcontextprotocol/serverInfo", server_info()}};
  }
  response["jsonrpc"] = "2.0";
  response["id"] = request.id;
  print_result(response.dump(-1, ' ', false, json::error_handler_t::replace) + "\n");
}

/// Tools run one at a time, since they time things. Everything else is answered at once.
class McpServer {
 public:
  void run() {
    while (!input_end_ || (running_ && now() < *input_end_ + kLastCallSeconds)) {
      constexpr int kPollMilliseconds = 50;
      std::array<pollfd, 2> events{{{input_end_ ? -1 : STDIN_FILENO, POLLIN},
                                    {running_ ? running_->end_descriptor() : -1, POLLIN}}};
      poll(events.data(), events.size(), input_end_ ? kPollMilliseconds : -1);
      if (events[1].revents != 0) finish_call();
      if (events[0].revents != 0) read_input();
      start_call();
    }
  }

 private:
  struct Call {
    Request request;
    ToolCommand command;
  };

  void read_input() {
    std::array<char, 65536> chunk{};
    const ssize_t count = read(STDIN_FILENO, chunk.data(), chunk.size());
    if (count < 0 && (errno == EINTR || errno == EAGAIN)) return;
    if (count <= 0) input_end_ = now();
    for (const char c : count > 0 ? std::string_view(chunk.data(), count) : "\n") {
      if (c == '\n') {
        take_line(std::exchange(line_, ""));
      } else if (line_.size() <= kLongestLine) {
        line_ += c;
      }
    }
  }

  void take_line(const std::string& line) {
    if (line.find_first_not_of(" \r") == std::string::npos) return;
    if (line.size() > kLongestLine)
      return respond({}, rpc_error(kInvalidRequest, "the line is longer than 1 MiB"));
    const auto is_shallow = [](int depth, auto, auto&) { return depth < kDeepestMessage; };
    const json message = json::parse(line, is_shallow, /*allow_exceptions=*/false);
    if (message.is_discarded()) return respond({}, rpc_error(kParseError, "the line is not JSON"));
    if (message.contains("method") && !message.contains("id")) return take_notification(message);
    Request request{message.contains("id") ? message["id"] : json()};
    if (!message.contains("method") || !message["method"].is_string())
      return respond(request, rpc_error(kInvalidRequest, "a request needs a method"));
    try {
      const json parameters = message.value("params", json::object());
      const json meta = parameters.contains("_meta") ? parameters["_meta"] : json();
      const std::string method = message["method"];
      if (method == "initialize")
        return respond(request, rpc_result(greeting(parameters.at("protocolVersion"))));
      if (const std::optional<json> error = revision_error(meta)) return respond(request, *error);
      request.is_stateless = method == "server/discover" ||
                             (meta.contains(kVersionKey) && meta[kVersionKey] == kStatelessVersion);
      take_request(request, method, parameters);
    } catch (const json::exception& error) {
      respond(request, rpc_error(kInvalidParameters, error.what()));
    }
  }

  /// A call that is cancelled gets no response.
  void take_notification(const json& message) {
    const json::json_pointer id("/params/requestId");
    if (message["method"] != "notifications/cancelled" || !message.contains(id)) return;
    if (running_ && calls_.front().request.id == message[id]) running_.reset();
    std::erase_if(calls_, [&](const Call& call) { return call.request.id == message[id]; });
  }

  void take_request(const Request& request, const std::string& method, const json& parameters) {
    if (method == "ping") return respond(request, rpc_result(json::object()));
    if (method == "tools/call") return add_call(request, parameters);
    json response = look_up(request, method, parameters);
    if (request.is_stateless && response.contains("result"))
      response["result"].update({{"ttlMs", kFreshMilliseconds}, {"cacheScope", "public"}});
    respond(request, std::move(response));
  }

  void add_call(const Request& request, const json& parameters) {
    const std::string name = parameters.at("name");
    const json arguments = parameters.value("arguments", json());
    try {
      if (calls_.size() > kMostWaitingCalls)
        throw Error("{} calls are waiting already; try again later", kMostWaitingCalls);
      const auto command = tool_command(name, arguments.is_null() ? json::object() : arguments);
      if (!command)
        return respond(request, rpc_error(kInvalidParameters, "there is no tool " + quote(name)));
      calls_.push_back({request, *command});
    } catch (const Error& error) {
      respond(request, rpc_result(tool_failure(error.what())));
    }
  }

  void start_call() {
    while (!running_ && !calls_.empty()) {
      try {
        running_.emplace(calls_.front().command);
      } catch (const Error& error) {
        respond(calls_.front().request, rpc_result(tool_failure(error.what())));
        calls_.pop_front();
      }
    }
  }

  void finish_call() {
    const json result = tool_result(running_->printed(), running_->messages());
    running_.reset();
    respond(calls_.front().request, rpc_result(result));
    calls_.pop_front();
  }

  std::string line_;
  std::optional<double> input_end_;  ///< When it came.
  std::deque<Call> calls_;
  std::optional<ToolProcess> running_;  ///< For the first of the calls.
};

}  // namespace

std::string execute(const McpCommand& /*command*/) {
  end_tools_on_signals();
  McpServer().run();
  return "";
}

}  // namespace sunward::cli
