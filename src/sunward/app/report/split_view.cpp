#include "sunward/app/report/split_view.h"

#include <fmt/format.h>

#include "sunward/core/base/units.h"
#include "sunward/error.h"

namespace sunward {
namespace {

using enum Table::Kind;
using sharding::Sizing;
using Cells = std::vector<Sheet::Cell>;

/// More answers than this are left to the tables.
constexpr size_t kMostSentences = 4;

Sheet::Cell whole_cell(int64_t number) { return cell::count(static_cast<double>(number)); }

std::string case_text(const BoundCase& own) {
  return printable(own.machine_name) + (own.settings.empty() ? "" : ", ") + settings_text(own);
}

std::string split_text(const sharding::Split& split) {
  if (split.devices() == 1) return "1 device";
  return fmt::format("{} devices (tensor {}, expert {}, pipeline {})", split.devices(),
                     split.tensor, split.expert, split.pipeline);
}

std::string fullest_text(const sharding::Plan& plan) {
  return cell::bytes(plan.fullest().bytes()).text;
}

std::string plan_text(const sharding::Plan& plan) {
  if (!plan.fits)
    return fmt::format("no split fits in memory; the nearest, on {}, needs {} on a device",
                       split_text(plan.split), fullest_text(plan));
  return fmt::format("{} on {}, with {} on the fullest", seconds_text(plan.seconds),
                     split_text(plan.split), fullest_text(plan));
}

std::string option_text(const BoundCase& own, const Sizing::Option& option) {
  const std::string split = split_text(option.plan.split);
  if (own.batch == 0) return fmt::format("{}, in {}", split, seconds_text(option.plan.seconds));
  return fmt::format("{}, up to batch {}", split, option.plan.batch);
}

std::string shortfall_text(const sharding::Plan& nearest) {
  if (!nearest.fits) return plan_text(nearest);
  const std::string text = fmt::format("the fastest split takes {} on {}",
                                       seconds_text(nearest.seconds), split_text(nearest.split));
  if (nearest.link_seconds() == 0) return text;
  return fmt::format("{}, {} of it on links", text, seconds_text(nearest.link_seconds()));
}

std::string remedy_text(const Deadline::Candidate& machine, const Sizing& sizing) {
  if (sizing.enough) return fmt::format("{} devices would do", *sizing.enough);
  if (!machine.least_devices)
    return fmt::format("the bound rules out any number up to {}", kMostDevices);
  if (*machine.least_devices <= sizing.devices) return "the bound does not rule it out";
  return fmt::format("the bound needs {} devices or more", *machine.least_devices);
}

Cells split_cells(const sharding::Split& split) {
  return {whole_cell(split.tensor), whole_cell(split.expert), whole_cell(split.pipeline)};
}

void add_row(Sheet& sheet, std::initializer_list<Cells> parts) {
  Cells& row = sheet.rows.emplace_back();
  for (const Cells& part : parts) row.insert(row.end(), part.begin(), part.end());
}

Sheet plan_sheet(const std::vector<BoundCase>& cases) {
  Sheet sheet{"The best split, modelled at peak rates",
              {{"Case", name},
               {"Tensor", figure},
               {"Expert", figure},
               {"Pipeline", figure},
               {"Time", figure},
               {"Work", figure},
               {"On links", figure},
               {"Sent", figure},
               {"Fits", word}}};
  for (const BoundCase& own : cases) {
    if (!own.plan) continue;
    const sharding::Plan& plan = *own.plan;
    add_row(sheet, {{{case_text(own)}},
                    split_cells(plan.split),
                    {cell::seconds(plan.seconds), cell::seconds(plan.work_seconds),
                     cell::seconds(plan.link_seconds()),
                     cell::bytes(plan.tensor.bytes + plan.expert.bytes + plan.pipeline.bytes),
                     cell::text(plan.fits ? "yes" : "no")}});
  }
  return sheet;
}

Sheet stage_sheet(const std::vector<BoundCase>& cases) {
  Sheet sheet{"The memory of each device in that split, modelled",
              {{"Case", name},
               {"Devices", figure},
               {"Blocks", figure},
               {"Weights", figure},
               {cases[0].batch > 0 ? "Cache, logits" : "Inputs, outputs", figure},
               {"Activations", figure},
               {"In all", figure}}};
  for (const BoundCase& own : cases) {
    if (!own.plan) continue;
    const int each = own.plan->split.tensor * own.plan->split.expert;
    int first = 0;
    for (const sharding::Stage& stage : own.plan->stages) {
      const std::string devices =
          each == 1 ? std::to_string(first) : fmt::format("{}-{}", first, first + each - 1);
      sheet.rows.push_back({{case_text(own)},
                            {devices, first},
                            whole_cell(stage.blocks),
                            cell::bytes(stage.weight_bytes),
                            cell::bytes(stage.state_bytes),
                            cell::bytes(stage.activation_bytes),
                            cell::bytes(stage.bytes())});
      first += each;
    }
  }
  return sheet;
}

Sheet expert_sheet(const std::vector<BoundCase>& cases) {
  Sheet sheet{
      "The experts' weights that a call reads: the least, and expected under uniform routing",
      {{"Case", name},
       {"Experts a layer", figure},
       {"Least", figure},
       {"Expected", figure},
       {"Ratio", figure},
       {"Bound", figure},
       {"Expected time", figure}}};
  for (const BoundCase& own : cases) {
    if (!own.experts) continue;
    const sharding::ExpertTraffic& experts = *own.experts;
    sheet.rows.push_back(
        {{case_text(own)},
         {fmt::format("{:.1f} of {}", experts.expected_experts, experts.routing.experts),
          experts.expected_experts},
         cell::bytes(experts.least_bytes),
         cell::bytes(experts.expected_bytes),
         cell::ratio(experts.expected_bytes / experts.least_bytes),
         cell::seconds(own.bound.cache_aware_seconds),
         cell::seconds(experts.expected_seconds)});
  }
  return sheet;
}

void add_sizing_rows(const BoundCase& own, const Deadline::Candidate& machine, const Sizing& sizing,
                     size_t most_rows, Sheet& sheet) {
  const auto add = [&](const sharding::Plan& plan, const std::string& limit) {
    add_row(sheet, {{cell::text(machine.name), whole_cell(plan.split.devices())},
                    split_cells(plan.split),
                    {own.batch > 0 ? whole_cell(plan.batch) : cell::count({}),
                     cell::seconds(plan.seconds), cell::count(tokens_per_second(own, plan)),
                     cell::bytes(plan.fullest().bytes()), cell::text(limit)}});
  };
  if (sizing.nearest) add(*sizing.nearest, sizing.nearest->fits ? "too slow" : "does not fit");
  for (size_t i = 0; i < std::min(sizing.options.size(), most_rows); ++i)
    add(sizing.options[i].plan, sizing.options[i].limit);
}

Sheet sizing_sheet(const BoundCase& own, const Deadline& deadline) {
  Sheet sheet{
      fmt::format("The fewest devices{} for {}, modelled at peak rates{}{}",
                  own.batch > 0 ? " and the largest batch" : "", seconds_text(deadline.seconds),
                  own.settings.empty() ? "" : ": ", settings_text(own)),
      {{"Machine", name},
       {"Devices", figure},
       {"Tensor", figure},
       {"Expert", figure},
       {"Pipeline", figure},
       {"Batch", figure},
       {"Time", figure},
       {"Tokens/s", figure},
       {"Memory", figure},
       {"Limit", word}}};
  const size_t most_rows = deadline.machines.size() > kMostSentences ? 1 : SIZE_MAX;
  for (const Deadline::Candidate& machine : deadline.machines) {
    if (machine.sizing) add_sizing_rows(own, machine, *machine.sizing, most_rows, sheet);
  }
  return sheet;
}

std::vector<Fact> deadline_facts(const std::vector<BoundCase>& cases) {
  std::vector<Fact> facts;
  for (const BoundCase& own : cases) {
    if (!own.deadline) continue;
    for (const Deadline::Candidate& machine : own.deadline->machines) {
      if (!machine.sizing) continue;
      facts.push_back({"Deadline", fmt::format("{}{}{}, modelled: {}", printable(machine.name),
                                               own.settings.empty() ? "" : ", ", settings_text(own),
                                               sizing_text(own, machine))});
    }
  }
  if (facts.size() > kMostSentences) facts.clear();
  return facts;
}

}  // namespace

std::string settings_text(const BoundCase& own) {
  std::vector<std::string> parts;
  for (const auto& [key, value] : own.settings)
    parts.push_back(key == "phase" ? value : key + "=" + value);
  return printable(fmt::format("{}", fmt::join(parts, ", ")));
}

std::optional<double> tokens_per_second(const BoundCase& own, const sharding::Plan& plan) {
  if (own.batch == 0 || !plan.fits) return std::nullopt;
  const int64_t each = own.tokens / own.batch;
  return static_cast<double>(each * plan.batch) / plan.seconds;
}

std::string sizing_text(const BoundCase& own, const Deadline::Candidate& machine) {
  const Sizing& sizing = machine.sizing.value();
  const std::string asked = seconds_text(own.deadline.value().seconds) +
                            (own.batch > 1 ? fmt::format(" at batch {}", own.batch) : "");
  if (sizing.nearest) {
    return fmt::format("nothing meets {} on {}: {}; {}", asked,
                       sizing.devices == 1 ? "one device, and there are no links to others"
                                           : fmt::format("up to {} devices", sizing.devices),
                       shortfall_text(*sizing.nearest), remedy_text(machine, sizing));
  }
  const std::string text = fmt::format("{} takes {}", asked, option_text(own, sizing.options[0]));
  if (sizing.options.size() == 1) return text;
  return fmt::format("{}; or {}", text, option_text(own, sizing.options.back()));
}

std::vector<Fact> split_facts(const BoundReport& report) {
  std::vector<Fact> facts = deadline_facts(report.cases);
  if (const std::optional<sharding::Plan>& plan = report.cases.at(0).plan)
    facts.insert(facts.begin(), {"Split", "modelled: " + plan_text(*plan)});
  return facts;
}

std::vector<Sheet> split_sheets(const BoundReport& report) {
  std::vector<Sheet> sheets{expert_sheet(report.cases), plan_sheet(report.cases),
                            stage_sheet(report.cases)};
  for (const BoundCase& own : report.cases) {
    if (own.deadline) sheets.push_back(sizing_sheet(own, *own.deadline));
  }
  std::erase_if(sheets, [](const Sheet& sheet) { return sheet.rows.empty(); });
  return sheets;
}

}  // namespace sunward
