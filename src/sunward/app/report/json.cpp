#include "sunward/app/report/json.h"

#include "sunward/analysis/measure/timing.h"
#include "sunward/app/report/document.h"
#include "sunward/app/report/split_json.h"

namespace sunward {
namespace {

template <class Item>
Json list_of(const std::vector<Item>& items, Json (*convert)(const Item&)) {
  Json list = Json::array();
  for (const Item& item : items) list.push_back(convert(item));
  return list;
}

Json or_null(std::optional<double> value) { return value ? Json(*value) : Json(); }
Json or_null(const Path& path) { return path.empty() ? Json() : Json(path.string()); }

Json if_known(double rate) { return rate > 0 ? Json(rate) : Json(); }

Json kernel_json(const KernelReport& kernel) {
  const std::optional<Resources>& used = kernel.resources;
  return {{"name", kernel.name},
          {"layers", kernel.layers},
          {"operations", kernel.operations},
          {"family", kernel.family},
          {"schedule", kernel.schedule},
          {"file", kernel.file},
          {"seconds", or_null(kernel.seconds)},
          {"bound_seconds", or_null(kernel.bound_seconds)},
          {"limit", kernel.limit},
          {"contraction_flops", kernel.contraction_flops},
          {"threads", kernel.threads},
          {"shared_bytes", kernel.shared_bytes},
          {"registers", used ? Json(used->registers) : Json()},
          {"spill_bytes", used ? Json(used->spill_bytes) : Json()},
          {"occupancy", used ? Json(used->occupancy) : Json()},
          {"verdict", or_null(Path(kernel.verdict))},
          {"check_seconds", or_null(kernel.check_seconds)},
          {"edited", kernel.is_edited},
          {"edit_speedup", or_null(kernel.edit_speedup)}};
}

Json counterexample_json(const std::optional<prove::Counterexample>& found) {
  if (!found) return {};
  Json iteration = Json::object();
  for (const auto& [name, value] : found->iteration) iteration[name] = value;
  return {{"property", name_of(found->property)},
          {"line", found->line > 0 ? Json(found->line) : Json()},
          {"message", found->message},
          {"thread", found->thread ? Json(*found->thread) : Json()},
          {"iteration", iteration},
          {"sizes", found->sizes},
          {"expected", or_null(Path(found->expected))},
          {"found", or_null(Path(found->found))}};
}

Json warning_json(const prove::Warning& warning) {
  return {{"line", warning.line}, {"kind", warning.kind}, {"message", warning.message}};
}

Json checked_json(const CheckedKernel& kernel) {
  const prove::CheckResult& result = kernel.result;
  return {{"file", kernel.file.string()},
          {"verdict", name_of(result.verdict)},
          {"counterexample", counterexample_json(result.counterexample)},
          {"reason", or_null(Path(result.reason))},
          {"assertions", result.assertions},
          {"warnings", list_of(result.warnings, warning_json)},
          {"seconds", result.seconds}};
}

Json product_json(const gemm::Call& call) {
  return {{"operation", name_of(call.product.operation)}, {"tiling", call.product.tiling.text()}};
}

Json work_json(const Work& work) {
  return {{"contraction_flops", work.contraction_flops},
          {"other_flops", work.other_flops},
          {"bytes_read", work.bytes_read},
          {"bytes_written", work.bytes_written}};
}

Json layer_json(const LayerBound& layer) {
  Json json{{"name", layer.name}, {"operation", layer.operation}};
  json.update(work_json(layer.work));
  json["seconds"] = layer.seconds;
  json["limit"] = layer.limit;
  json["alone"] = {{"seconds", layer.alone_seconds}, {"limit", layer.alone_limit}};
  return json;
}

Json port_json(const Port& port) {
  return {{"name", port.name}, {"type", numpy_name_of(port.type)}, {"shape", port.dims}};
}

Json level_json(const LevelTraffic& level) {
  return {
      {"name", level.name}, {"fused", level.fused_bytes}, {"cache_aware", level.cache_aware_bytes}};
}

Json fusion_json(const Fusion& fusion) {
  return {{"operations", fusion.operations},
          {"layers", fusion.layers},
          {"count", fusion.count},
          {"saved_seconds", fusion.saved_seconds},
          {"saved_bytes", fusion.saved_bytes}};
}

Json deadline_json(const BoundCase& asked, const Deadline& deadline) {
  Json machines = Json::array();
  for (const Deadline::Candidate& own : deadline.machines) {
    machines.push_back({{"name", own.name},
                        {"seconds", own.seconds},
                        {"limit", own.limit},
                        {"fits", own.fits},
                        {"possible", own.may_meet(deadline.seconds)},
                        {"least_devices", own.least_devices ? Json(*own.least_devices) : Json()},
                        {"sizing", own.sizing ? sizing_json(asked, own) : Json()}});
  }
  return {{"seconds", deadline.seconds},
          {"type", numpy_name_of(deadline.type)},
          {"flops_per_second", deadline.flops_per_second},
          {"other_flops_per_second", deadline.other_flops_per_second},
          {"bytes_per_second", deadline.bytes_per_second},
          {"memory_bytes", deadline.memory_bytes},
          {"machines", machines}};
}

Json placement_json(const PlacementBounds& placement) {
  return {{"slow_share", placement.slow_share},
          {"fast_only", or_null(placement.fast_only)},
          {"prefetching", placement.prefetching},
          {"concurrent", placement.concurrent}};
}

Json left_out_json(const LeftOut& own) {
  return {{"layer", own.layer}, {"operation", own.operation}, {"reason", own.reason}};
}

Json case_json(const BoundCase& own) {
  const Bound& bound = own.bound;
  Json json{{"machine", own.machine.name},
            {"threads", own.machine.threads},
            {"devices", own.devices},
            {"settings", Json::object()},
            {"dims_at_maximum", own.dims_at_maximum}};
  for (const auto& [name, value] : own.settings) json["settings"][name] = value;
  json.update(work_json(bound.work));
  json["seconds"] = {{"unfused", bound.unfused_seconds},
                     {"fused", bound.fused_seconds},
                     {"cache_aware", bound.cache_aware_seconds}};
  json["limit"] = bound.limit;
  json["arithmetic"] = or_null(Path(own.arithmetic));
  json["limits"] = {{"unfused", bound.unfused_limit},
                    {"fused", bound.limit},
                    {"cache_aware", bound.cache_aware_limit}};
  json["traffic"] = list_of(bound.traffic, level_json);
  json["memory_bytes"] = bound.resident_bytes;
  json["fits"] = fits_in_memory(bound, own.machine);
  json["tokens_per_second"] = or_null(own.tokens_per_second());
  json["deadline"] = own.deadline ? deadline_json(own, *own.deadline) : Json();
  json["placement"] = own.placement ? placement_json(*own.placement) : Json();
  json["plan"] = own.plan ? plan_json(own, *own.plan) : Json();
  json["experts"] = own.experts ? experts_json(*own.experts) : Json();
  return json;
}

Json row_json(const profile::Row& row) {
  return {{"name", row.name},
          {"operation", row.operation},
          {"layers", row.layers},
          {"calls", row.calls},
          {"seconds", row.seconds},
          {"bound_seconds", or_null(row.bound_seconds)},
          {"limit", or_null(Path(row.limit))},
          {"flops", row.work ? Json(row.work->flops()) : Json()},
          {"bytes", row.work ? Json(row.work->bytes()) : Json()},
          {"cause", name_of(row.finding.cause)},
          {"evidence", row.finding.evidence},
          {"advice", row.finding.advice}};
}

Json change_json(const profile::Change& change) {
  return {{"name", change.name},
          {"seconds_before", or_null(change.before)},
          {"seconds", or_null(change.after)},
          {"cause", name_of(change.cause)},
          {"explanation", change.explanation}};
}

Json comparison_json(const profile::Comparison& other) {
  return {{"model", other.subject},           {"machine", or_null(Path(other.machine_name))},
          {"seconds", other.seconds},         {"speedup", other.speedup},
          {"explanation", other.explanation}, {"layers", list_of(other.changes, change_json)}};
}

Json rate_json(const Engine::Rate& rate) {
  return {{"type", rate.is_tf32 ? "tf32" : numpy_name_of(rate.type)},
          {"flops_per_second", if_known(rate.flops_per_second)},
          {"operations_per_second", if_known(rate.operations_per_second)},
          {"transcendentals_per_second", if_known(rate.transcendentals_per_second)},
          {"source", or_null(Path(rate.source))}};
}

Json engine_json(const Engine& engine) {
  return {{"name", engine.name},
          {"count", engine.count},
          {"rates", list_of(engine.rates, rate_json)},
          {"instructions_per_second", if_known(engine.instructions_per_second)},
          {"source", or_null(Path(engine.source))}};
}

Json memory_json(const Memory& memory) {
  return {{"name", memory.name},
          {"count", memory.count},
          {"bytes", memory.bytes},
          {"size_assumed", memory.size_assumed},
          {"bytes_per_second", if_known(memory.bytes_per_second)},
          {"read_bytes_per_second", if_known(memory.read_bytes_per_second)},
          {"source", or_null(Path(memory.source))}};
}

Json link_json(const Link& link) {
  return {{"name", link.name},
          {"devices", link.devices < kMostDevices ? Json(link.devices) : Json()},
          {"bytes_per_second", link.bytes_per_second},
          {"pair_bytes_per_second", if_known(link.pair_bytes_per_second)},
          {"latency_seconds", if_known(link.latency_seconds)},
          {"startup_seconds", if_known(link.startup_seconds)},
          {"source", or_null(Path(link.source))}};
}

Json topology_json(const Topology& host) {
  return {{"logical_cpus", host.logical_cpus},
          {"physical_cores", host.physical_cores},
          {"cpu_quota", or_null(host.cpu_quota)}};
}

Json entry_json(const MachineEntry& entry) {
  return {{"name", entry.name}, {"description", entry.description}};
}

}  // namespace

std::string json_text(const OptimizeReport& report) {
  const OptimizeResult& result = report.result;
  return document(
      {{"model", report.model.string()},
       {"artifact", or_null(report.artifact)},
       {"prefix", report.prefix},
       {"target", name_of(result.target)},
       {"device", or_null(Path(result.device))},
       {"instruction_set", result.isa},
       {"threads", result.threads},
       {"verified", result.verified},
       {"not_run", or_null(Path(result.not_run))},
       {"verified_against", result.verified_against},
       {"framework_error", or_null(result.framework_error)},
       {"precision", result.precision ? Json(numpy_name_of(*result.precision)) : Json()},
       {"precision_error", or_null(result.precision_error)},
       {"mode", or_null(Path(report.mode))},
       {"sizes", result.sizes},
       {"timing", result.timing},
       {"seconds", or_null(result.seconds)},
       {"bound_seconds", or_null(result.bound_seconds)},
       {"direct_bound_seconds", or_null(result.direct_bound_seconds)},
       {"live_bound_seconds", or_null(result.live_bound_seconds)},
       {"limit", result.limit},
       {"trials", result.trials},
       {"kept", result.kept},
       {"recalled", result.recalled},
       {"llm", result.llm ? Json{{"model", result.llm->model},
                                 {"trials", result.llm->trials},
                                 {"valid", result.llm->valid},
                                 {"kept", result.llm->kept},
                                 {"notes", result.llm->notes},
                                 {"tokens", result.llm->tokens}}
                          : Json()},
       {"tuning_speedup", result.tuning_speedup},
       {"interrupted", result.interrupted},
       {"compile_seconds", result.compile_seconds},
       {"tuning_seconds", result.tuning_seconds},
       {"warnings", result.warnings},
       {"kernels", list_of(result.kernels, kernel_json)}});
}

std::string json_text(const BoundReport& report) {
  Json json{{"model", report.model.string()},
            {"cache", report.cache == CacheState::warm ? "warm" : "cold"},
            {"mode", or_null(Path(report.mode))},
            {"backward", report.backward}};
  json.update(case_json(report.cases.at(0)));
  json["notes"] = report.notes;
  json["left_out"] = list_of(report.left_out, left_out_json);
  json["fusions"] = list_of(report.fusions, fusion_json);
  json["cases"] = list_of(report.cases, case_json);
  json["layers"] = list_of(report.cases[0].bound.layers, layer_json);
  return document(json);
}

std::string json_text(const ProfileReport& report) {
  const profile::Profile& profile = report.profile;
  const auto& [bandwidth, flops, instructions] = profile.ceilings;
  return document({{"model", profile.subject},
                   {"runtime", profile.runtime},
                   {"machine", or_null(Path(profile.machine_name))},
                   {"ceilings",
                    {{"bytes_per_second", if_known(bandwidth)},
                     {"flops_per_second", if_known(flops)},
                     {"instructions_per_second", if_known(instructions)}}},
                   {"timing", profile.timing},
                   {"seconds", profile.seconds},
                   {"bound_seconds", or_null(profile.bound_seconds)},
                   {"limit", or_null(Path(profile.limit))},
                   {"cause", name_of(profile.main_cause().first)},
                   {"counters", profile.has_counters},
                   {"notes", profile.notes},
                   {"left_out", list_of(profile.left_out, left_out_json)},
                   {"passed", report.least_percent ? Json(report.passes()) : Json()},
                   {"comparison", report.comparison ? comparison_json(*report.comparison) : Json()},
                   {"layers", list_of(profile.rows, row_json)}});
}

std::string json_text(const CheckReport& report) {
  Json json = checked_json(report.worst());
  json["kernels"] = list_of(report.kernels, checked_json);
  return document(json);
}

std::string json_text(const GemmReport& report) {
  return document({{"file", report.file.string()},
                   {"arch", name_of(report.description.architecture)},
                   {"products", list_of(report.description.calls, product_json)}});
}

std::string json_text(const RunReport& report) {
  return document({{"artifact", report.artifact.string()},
                   {"threads", report.threads},
                   {"device", or_null(Path(report.device))},
                   {"timing", report.timing},
                   {"seconds", median(report.samples)},
                   {"fastest_seconds", quantile(report.samples, 0)},
                   {"slowest_seconds", quantile(report.samples, 1)},
                   {"samples", report.samples.size()},
                   {"inputs", list_of(report.inputs, port_json)},
                   {"made_up_inputs", report.made_up_inputs},
                   {"outputs", list_of(report.outputs, port_json)},
                   {"output_file", or_null(report.output_file.value_or(Path()))}});
}

std::string json_text(const suites::ProblemResult& result) {
  return document(Json::parse(to_json(result)));
}

std::string json_text(const std::vector<suites::ProblemResult>& suite) {
  return document(Json::parse(to_json(suite)));
}

std::string json_text_of_starter(const Path& file) {
  return document({{"solution", file.string()}});
}

std::string json_text(const MachineReport& report) {
  const Machine& machine = report.machine;
  return document(
      {{"name", machine.name},
       {"instruction_set", machine.isa},
       {"threads", machine.threads},
       {"topology", report.topology ? topology_json(*report.topology) : Json()},
       {"engines", list_of(machine.engines, engine_json)},
       {"memories", list_of(machine.memories, memory_json)},
       {"second_tier", machine.second_tier ? memory_json(*machine.second_tier) : Json()},
       {"devices", machine.devices},
       {"links", list_of(machine.links, link_json)},
       {"file", or_null(report.file)}});
}

std::string json_text(const std::vector<MachineEntry>& machines) {
  return document({{"machines", list_of(machines, entry_json)}});
}

}  // namespace sunward
