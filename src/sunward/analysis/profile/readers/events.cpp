#include "sunward/analysis/profile/readers/events.h"

#include <algorithm>
#include <nlohmann/json.hpp>
#include <ranges>
#include <sstream>

#include "sunward/analysis/measure/timing.h"
#include "sunward/analysis/profile/readers/readers.h"
#include "sunward/core/base/file_ending.h"
#include "sunward/core/base/quantity.h"
#include "sunward/error.h"

namespace sunward::profile {
namespace {

using nlohmann::json;

std::optional<TensorForm> form_of(const std::string& type, const json& dims) {
  static const std::map<std::string, DType> spellings{
      {"float", DType::f32},    {"double", DType::f64}, {"c10::Half", DType::f16},
      {"long int", DType::i64}, {"int", DType::i32},    {"c10::BFloat16", DType::bf16}};
  const std::optional<DType> known =
      spellings.contains(type) ? spellings.at(type) : parse_dtype(type);
  const auto is_size = [](const json& size) { return size.is_number_unsigned(); };
  if (!known || !dims.is_array() || !std::all_of(dims.begin(), dims.end(), is_size))
    return std::nullopt;
  return TensorForm{*known, dims.get<Dims>()};
}

/// ONNX Runtime's are like [{"float": [8, 47]}].
std::vector<TensorForm> forms_of(const json& tensors) {
  std::vector<TensorForm> forms;
  for (const json& tensor : tensors) {
    if (!tensor.is_object() || tensor.empty()) continue;
    if (auto form = form_of(tensor.begin().key(), tensor.front())) forms.push_back(*form);
  }
  return forms;
}

void read_arguments(const json& args, Event& event) {
  event.operation = args.value("op_name", "");
  event.on_gpu = !args.value("provider", "CPU").starts_with("CPU");
  event.inputs = forms_of(args.value("input_type_shape", json::array()));
  event.outputs = forms_of(args.value("output_type_shape", json::array()));
  const json types = args.value("Input type", json::array());
  const json dims = args.value("Input Dims", json::array());
  for (size_t i = 0; i < std::min(types.size(), dims.size()); ++i) {
    if (auto form = form_of(types.at(i), dims.at(i))) event.inputs.push_back(*form);
  }
  event.correlation = args.value("correlation", int64_t{-1});
  if (const json grid = args.value("grid", json()); grid.is_array()) {
    event.tasks = 1;
    for (const json& extent : grid) event.tasks *= extent.get<double>();
  }
}

double microseconds(const json& span, const char* key) {
  if (!span.contains(key)) throw InputError("the event has no {}", quote(key));
  if (span[key].is_number() && span[key] >= 0) return span[key];
  throw InputError("{} must be a number of microseconds, not {}", quote(key),
                   quote(span[key].dump()));
}

void add_event(const json& span, Timeline& timeline) {
  if (span.contains("numSms") && timeline.device.empty()) {
    timeline.device = span.value("name", "");
    timeline.units = span["numSms"];
  }
  if (span.value("ph", "") != "X") return;
  if (!span.contains("name")) throw InputError("the event has no 'name'");
  Event event{lower_case(span.value("cat", "")), span["name"],
              span.value("pid", json()).dump() + " " + span.value("tid", json()).dump()};
  if (event.category == "python_function" || event.category == "trace") return;
  event.start = microseconds(span, "ts");
  event.length = microseconds(span, "dur");
  if (span.contains("args") && span["args"].is_object()) read_arguments(span["args"], event);
  timeline.events.push_back(std::move(event));
}

/// Takes each event as it ends, so that the whole document is never in memory.
Timeline timeline_of(const std::string& text, int event_depth) {
  constexpr int kDeepest = 64;
  Timeline timeline;
  std::istringstream stream(text);
  const auto take = [&](int depth, json::parse_event_t step, const json& value) {
    if (depth > kDeepest) throw InputError("it is nested too deeply");
    if (step != json::parse_event_t::object_end || depth != event_depth) return true;
    add_event(value, timeline);
    return false;
  };
  const auto refuse = [&](std::string_view cause) {
    const std::streamoff place = stream.rdbuf()->pubseekoff(0, std::ios::cur, std::ios::in);
    return InputError("line {}: {}", 1 + std::count(text.begin(), text.begin() + place, '\n'),
                      cause);
  };
  try {
    std::ignore = json::parse(stream, take);
  } catch (const json::exception& error) {
    const std::string_view message = error.what();
    throw refuse(printable(message.substr(message.find(' ') + 1, 200)));
  } catch (const InputError& error) {
    throw refuse(error.what());
  }
  std::ranges::stable_sort(timeline.events, {}, [](const Event& event) {
    return std::pair(event.start, -event.length);
  });
  return timeline;
}

}  // namespace

std::optional<Recording> parse_timeline(const std::string& text, std::string_view marker) {
  const std::string_view start = trimmed(text);
  const bool is_list = start.starts_with('[') && trimmed(start.substr(1)).starts_with('{');
  if (!is_list && !(start.starts_with('{') && text.find("\"traceEvents\"") != std::string::npos))
    return std::nullopt;
  const Timeline timeline = timeline_of(text, is_list ? 1 : 2);
  return std::ranges::count(timeline.events, "node", &Event::category) > 0
             ? onnx_runtime_recording(timeline)
             : pytorch_recording(timeline, marker);
}

void take_median_run(const std::vector<std::pair<double, Observation>>& kernels,
                     std::vector<const Event*> runs, Recording& recording) {
  if (runs.size() > 1) runs.erase(runs.begin());
  std::vector<std::vector<Observation>> by_run(runs.size());
  for (const auto& [start, kernel] : kernels) {
    const auto after = std::ranges::upper_bound(runs, start, {}, &Event::start);
    if (after != runs.begin() && start <= after[-1]->end())
      by_run[after - 1 - runs.begin()].push_back(kernel);
  }
  std::vector<double> seconds;
  for (size_t run = 0; run < runs.size(); ++run) {
    if (!by_run[run].empty()) seconds.push_back(runs[run]->seconds());
  }
  std::erase_if(by_run, [](const std::vector<Observation>& run) { return run.empty(); });
  if (by_run.empty()) {
    for (const auto& [start, kernel] : kernels) recording.kernels.push_back(kernel);
    return;
  }
  // The last is likeliest to be as the runs go on.
  std::ranges::reverse(by_run);
  recording.kernels = median_run(by_run);
  recording.seconds = median(seconds);
  recording.runs = std::ssize(seconds);
}

}  // namespace sunward::profile
