#include "sunward/app/api/bound_request.h"

#include <algorithm>
#include <sstream>

#include "sunward/analysis/bound/problem.h"
#include "sunward/analysis/bound/resources.h"
#include "sunward/analysis/bound/sharding/decoder.h"
#include "sunward/app/api/decoder_file.h"
#include "sunward/app/api/parse_dims.h"
#include "sunward/app/api/trace_file.h"
#include "sunward/compiler/import/decoder.h"
#include "sunward/core/base/file_ending.h"
#include "sunward/core/base/quantity.h"
#include "sunward/core/base/units.h"
#include "sunward/core/graph/tables.h"
#include "sunward/core/machine/catalogue.h"
#include "sunward/core/machine/devices.h"

namespace sunward {
namespace {

using Settings = std::vector<std::pair<std::string, std::string>>;
using Machines = std::vector<std::pair<std::string, Machine>>;

constexpr size_t kMostVariants = 256;
constexpr int64_t kUsualTokens = 1024;

std::vector<std::string> split_at_commas(const std::string& list) {
  std::vector<std::string> parts;
  std::istringstream stream(list);
  for (std::string part; std::getline(stream, part, ',');) parts.emplace_back(trimmed(part));
  return parts;
}

std::string without_count(const std::string& name) {
  const std::optional<CountedName> counted = counted_name(name);
  return counted ? counted->name : name;
}

Machines named_machines(const std::vector<std::string>& flags, std::optional<int> threads) {
  std::vector<std::string> names;
  for (const std::string& flag : flags) {
    std::error_code missing;
    const bool is_one =
        flag.empty() || std::filesystem::is_regular_file(without_count(flag), missing);
    std::ranges::copy(flag == "all" ? catalogue_names()
                      : is_one      ? std::vector{flag}
                                    : split_at_commas(flag),
                      std::back_inserter(names));
  }
  if (names.empty()) names.emplace_back("host");
  const bool has_host = std::ranges::count(names, "host", without_count) > 0;
  Machines machines;
  for (const std::string& name : names) {
    const bool has_own_threads = has_host && without_count(name) != "host";
    machines.emplace_back(name,
                          find_devices(name, has_own_threads ? std::nullopt : threads).machine);
  }
  return machines;
}

/// Nothing for the model's own types, which tf32 keeps too.
std::optional<DType> precision_type(const std::string& given) {
  static const std::map<std::string, DType> aliases{{"fp64", DType::f64},
                                                    {"fp32", DType::f32},
                                                    {"fp16", DType::f16},
                                                    {"fp8", DType::f8e4m3},
                                                    {"fp4", DType::f4e2m1}};
  const std::string name = lower_case(given);
  if (name.empty() || name == "tf32") return std::nullopt;
  const std::optional<DType> type = aliases.contains(name) ? aliases.at(name) : parse_dtype(name);
  if (type && type != DType::boolean) return type;
  throw InputError(
      "{} is not a precision; give one such as fp32, tf32, bf16, fp16, fp8, fp4, int8 or int4",
      quote(given));
}

double deadline_seconds(const std::string& text) {
  const std::optional<double> seconds = parse_quantity(text, "s");
  if (seconds >= 1e-12) return seconds.value();
  throw InputError("the deadline must be a time with its unit, such as 10ms, 250us or 2s, not {}",
                   quote(text));
}

/// Every combination of the swept values.
std::vector<Settings> variants_of(const std::vector<std::string>& sweeps) {
  std::vector<Settings> variants(1);
  for (const std::string& sweep : sweeps) {
    const size_t equals = sweep.rfind('=');
    const std::string name = sweep.substr(0, equals);
    const std::vector<std::string> values = split_at_commas(sweep.substr(equals + 1));
    if (equals == std::string::npos || values.empty() || std::ranges::count(values, "") > 0)
      throw InputError(
          "--sweep takes NAME=A,B,C, such as batch=1,8,64 or precision=bf16,fp8, not {}",
          quote(sweep));
    if (std::ranges::count(variants[0], name, &Settings::value_type::first) > 0)
      throw InputError("{} is swept twice; give it once", quote(name));
    if (variants.size() * values.size() > kMostVariants)
      throw InputError("the sweeps are past the limit of {} cases", kMostVariants);
    std::vector<Settings> longer;
    for (const Settings& variant : variants) {
      for (const std::string& value : values)
        longer.emplace_back(variant).emplace_back(name, value);
    }
    variants = std::move(longer);
  }
  return variants;
}

/// A model, and what is asked of it, at one value of each setting.
struct Variant {
  ModelRequest request;
  std::string precision;
  std::string phase;

  void set(const std::string& name, const std::string& value) {
    const bool is_dimension = !is_for_python(request.file) || name == "batch" || name == "seq" ||
                              name.find('.') != std::string::npos;
    if (name == "precision" || name == "phase") {
      (name == "phase" ? phase : precision) = value;
    } else if (is_dimension) {
      request.dims[name] = parse_dims({name + "=" + value}).at(name);
    } else {
      request.settings.push_back(name + "=" + value);
    }
  }
};

class Bounder {
 public:
  Bounder(const ModelRequest& request, const BoundSettings& settings)
      : request_(request),
        settings_(settings),
        report_{request.file, cache_state(settings.cache), settings.backward},
        machines_(named_machines(settings.machines, settings.threads)) {
    if (!settings.deadline.empty()) deadline_ = deadline_seconds(settings.deadline);
  }

  BoundReport run() && {
    const bool is_language_model = !request_.traced && is_decoder(request_.file);
    std::vector<std::string> sweeps = settings_.sweeps;
    const bool sweeps_phase =
        std::ranges::any_of(sweeps, [](auto& sweep) { return sweep.starts_with("phase="); });
    if ((sweeps_phase || !settings_.phase.empty()) && (!is_language_model || settings_.backward))
      throw InputError("a phase is for a config.json or a Hugging Face name, without --backward");
    if (is_language_model && !settings_.backward && !sweeps_phase)
      sweeps.insert(sweeps.begin(),
                    "phase=" + (settings_.phase.empty() ? "prefill,decode" : settings_.phase));
    const std::vector<Settings> variants = variants_of(sweeps);
    for (const Settings& settings : variants) precision_type(variant_at(settings).precision);
    if (is_language_model) decoder_ = load_decoder_config(request_.file);
    for (const Settings& settings : variants) add_cases(settings);
    return std::move(report_);
  }

 private:
  Variant variant_at(const Settings& settings) const {
    Variant variant{request_, settings_.precision};
    for (const auto& [name, value] : settings) variant.set(name, value);
    return variant;
  }

  void note(const std::string& text) {
    if (std::ranges::count(report_.notes, text) == 0) report_.notes.push_back(text);
  }

  int64_t decoder_size(const Variant& variant, const std::string& name, int64_t usual) {
    if (variant.request.dims.contains(name)) return variant.request.dims.at(name).max;
    note(fmt::format("{} is {}; --dim {}=N changes it", name, usual, name));
    return usual;
  }

  void note_types(const DecoderConfig& config) {
    note(fmt::format("its floats are {}{}{}; --precision changes that", name_of(config.type),
                     config.type_origin.empty() ? "" : ": ", config.type_origin));
    if (config.expert_type == config.type) return;
    note(fmt::format("by its quantization_config, the weights of its {} are stored as {}",
                     config.matrix_type == config.type ? "experts" : "blocks",
                     name_of(config.expert_type)));
  }

  LoadedModel load_decoder(const Variant& variant, BoundCase& common) {
    const DecoderConfig& config = decoder_.value();
    for (const auto& [name, range] : variant.request.dims) {
      if (name != "batch" && name != "seq")
        throw InputError("a decoder has the dimensions batch and seq, not {}", quote(name));
    }
    if (!request_.settings.empty() || !request_.named_inputs.empty() ||
        !request_.positional_inputs.empty())
      throw InputError(
          "a decoder's configuration takes no constants or inputs; give --dim batch=N and --dim "
          "seq=N");
    if (!settings_.backward && variant.phase != "prefill" && variant.phase != "decode")
      throw InputError("the phase must be prefill or decode, not {}", quote(variant.phase));
    const Phase phase = settings_.backward          ? Phase::training
                        : variant.phase == "decode" ? Phase::decode
                                                    : Phase::prefill;
    const int64_t batch = decoder_size(variant, "batch", 1);
    const int64_t tokens = decoder_size(variant, "seq", std::min(kUsualTokens, config.positions));
    if (variant.precision.empty()) note_types(config);
    LoadedModel model{decoder_graph(config, phase, batch, tokens)};
    common.batch = batch;
    common.tokens = batch * (phase == Phase::decode ? 1 : tokens);
    if (config.experts.count > 0 && common.tokens > 1)
      note("bounds take all tokens to go to the same experts, which reads the fewest weights");
    return model;
  }

  /// Sweeping a precision traces the model only once.
  const LoadedModel& model_for(const Variant& variant, Settings settings, BoundCase& common) {
    std::erase_if(settings, [](const auto& setting) { return setting.first == "precision"; });
    if (decoder_) {
      loaded_ = {settings, load_decoder(variant, common)};
    } else if (!loaded_ || loaded_->first != settings) {
      loaded_ = {settings, load_model(variant.request, Purpose::bound)};
    }
    return loaded_->second;
  }

  Machines allowing(Machines machines, const Variant& variant) const {
    for (auto& [name, machine] : machines) {
      if (lower_case(variant.precision) == "tf32") machine = allowing_tf32(std::move(machine));
      if (halves_) machine = halves_->allowed_on(std::move(machine));
    }
    return machines;
  }

  /// Those that were named, or else the host and the whole catalogue.
  Machines deadline_machines() const {
    return settings_.machines.empty() ? named_machines({"host", "all"}, settings_.threads)
                                      : machines_;
  }

  /// A precision that is asked for takes the place of the arithmetic that a problem allows.
  void take_terms(const std::optional<ProblemTerms>& problem, const Variant& variant) {
    halves_.reset();
    if (!problem) return;
    for (const std::string& text : problem->notes) note(printable(text));
    if (variant.precision.empty())
      halves_.emplace(problem->absolute_tolerance, problem->relative_tolerance);
  }

  void add_cases(const Settings& settings) {
    const Variant variant = variant_at(settings);
    BoundCase common{.settings = settings};
    const LoadedModel& loaded = model_for(variant, settings, common);
    common.dims_at_maximum = loaded.dims_at_maximum;
    report_.mode = loaded.mode;
    if (report_.cases.empty()) report_.left_out = loaded.left_out;
    for (const std::string& assumption : loaded.assumptions) note(assumption);
    take_terms(loaded.problem, variant);
    const BoundModel counted(with_known_tables(loaded.graph, loaded.inputs), machines_[0].second,
                             report_.cache,
                             {settings_.backward, loaded.frozen, precision_type(variant.precision),
                              loaded.problem.has_value()});
    const std::optional<sharding::Model> sharded = sharded_model(counted, variant, common);
    const size_t first = report_.cases.size();
    for (const auto& [name, machine] : allowing(machines_, variant)) {
      common.machine_name = name;
      add_case(common, machine, counted, sharded);
    }
    if (deadline_) {
      report_.cases[first].deadline =
          plan_for_deadline(*deadline_, counted, sharded ? &*sharded : nullptr,
                            allowing(deadline_machines(), variant));
    }
  }

  /// Nothing where no question needs it, or for training.
  std::optional<sharding::Model> sharded_model(const BoundModel& counted, const Variant& variant,
                                               const BoundCase& common) {
    const bool has_several =
        std::ranges::any_of(machines_, [](auto& named) { return named.second.devices > 1; });
    const bool has_experts = decoder_ && decoder_->experts.count > 0;
    if (settings_.backward && has_several)
      note("training has a bound, but its split is not modelled");
    if (settings_.backward || !(has_several || has_experts || deadline_)) return std::nullopt;
    if (!decoder_) return sharding::model_of_layers(counted);
    const DecoderConfig& config = *decoder_;
    const bool is_routed = std::ranges::any_of(config.blocks, &DecoderConfig::Block::has_experts);
    return sharding::model_of_decoder(
        counted, {.blocks = static_cast<int>(config.blocks.size()),
                  .heads = config.heads,
                  .key_heads = config.latent ? 1 : config.key_heads,
                  .routing = {is_routed ? config.experts.count : 0, config.experts.chosen},
                  .batch = common.batch,
                  .tokens = common.tokens / common.batch,
                  .is_decode = variant.phase == "decode"});
  }

  void add_case(const BoundCase& common, const Machine& machine, const BoundModel& counted,
                const std::optional<sharding::Model>& sharded) {
    BoundCase& own = report_.cases.emplace_back(common);
    own.machine = pooled(machine);
    own.devices = machine.devices;
    const BoundModel model = counted.on(own.machine, report_.cache);
    own.bound = model.whole();
    if (halves_) own.arithmetic = halves_->describe(own.bound.least);
    own.placement = placement_bounds(model, report_.cache);
    if (sharded) own.experts = sharding::expert_traffic(*sharded, model, own.bound);
    if (sharded && machine.devices > 1 && !machine.links.empty())
      own.plan = sharding::Planner(*sharded, machine).best(machine.devices, sharded->batch);
    if (report_.cases.size() == 1) report_.fusions = best_fusions(model, own.bound);
    if (report_.cases.size() > 1) own.bound.layers = {};
    note_limits(own);
    note_links(printable(own.machine_name), machine);
  }

  void note_links(const std::string& name, const Machine& machine) {
    const int linked = linked_devices(machine);
    if (machine.devices <= linked) return;
    note(linked == 1
             ? fmt::format("{} has no links, so it has a bound but no split; add a [[link]] "
                           "to its machine file",
                           name)
             : fmt::format("the links of {} join only {} devices, so a split uses no more; "
                           "add a [[link]] to its machine file",
                           name, linked));
  }

  void note_limits(const BoundCase& own) {
    const std::string name = printable(own.machine_name);
    for (const DType type : bound::unlisted_types(own.machine, own.bound.least))
      note(fmt::format("{} lists no rate for {}, and is granted its best for that width", name,
                       name_of(type)));
    if (report_.cases.size() > 1) return;
    if (!fits_in_memory(own.bound, own.machine))
      note(fmt::format("its {} do not fit in the memory of {}",
                       bytes_text(own.bound.resident_bytes), name));
    const std::vector<Memory>& levels = own.machine.memories;
    if (report_.cache == CacheState::warm && levels.size() > 1 &&
        levels.end()[-2].bytes_per_second == 0 &&
        own.bound.traffic.back().fused_bytes < own.bound.work.bytes() / 2) {
      note(
          fmt::format("most of it can stay in {}, whose bandwidth is not published; --cache cold "
                      "starts from {}",
                      printable(levels.end()[-2].name), printable(levels.back().name)));
    }
  }

  const ModelRequest& request_;
  const BoundSettings& settings_;
  BoundReport report_;
  Machines machines_;
  std::optional<double> deadline_;
  std::optional<DecoderConfig> decoder_;
  std::optional<bound::HalfProducts> halves_;
  std::optional<std::pair<Settings, LoadedModel>> loaded_;
};

}  // namespace

BoundReport bound_model(const ModelRequest& request, const BoundSettings& settings) {
  return Bounder(request, settings).run();
}

}  // namespace sunward
