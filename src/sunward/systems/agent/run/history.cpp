#include "sunward/systems/agent/run/history.h"

#include <fmt/format.h>

#include <algorithm>

#include "sunward/core/base/cache.h"
#include "sunward/core/base/hash.h"

namespace sunward::agent {
namespace {

constexpr int kHistoryVersion = 1;
constexpr size_t kKeptLatencies = 128;
constexpr size_t kKeptFlows = 32;
constexpr size_t kMostFlowKeys = 4096;

template <class Item>
void add_latest(std::vector<Item>& all, Item item, size_t most) {
  if (all.size() >= most) all.erase(all.begin());
  all.push_back(item);
}

std::string flow_key(const std::string& shape, const Instruction& instruction) {
  return fmt::format("{}:{}", shape, instruction.id);
}

}  // namespace

History History::load(const Path& file) {
  History history;
  if (!is_intact(file)) return history;
  const Value stored = parse_json(read_file(file));
  if (stored["version"] != kHistoryVersion) return history;
  for (const auto& [name, samples] : stored["latencies"].entries())
    for (const Value& one : samples.items())
      history.add_latency(name.text(), one.items().at(0).real(), one.items().at(1).real());
  for (const auto& [key, samples] : stored["flows"].entries())
    for (const Value& one : samples.items()) history.flows_[key.text()].push_back(one.real());
  return history;
}

void History::save(const Path& file) const {
  Value latencies = Value::dict();
  for (const auto& [name, samples] : latencies_) {
    Value::List pairs;
    for (const Sample& one : samples) pairs.push_back(Value::list({one.seconds, one.others}));
    latencies.set(name, Value::list(pairs));
  }
  Value flows = Value::dict();
  for (const auto& [key, samples] : flows_)
    flows.set(key, Value::list({samples.begin(), samples.end()}));
  store_in_cache(file,
                 json_of(Value::dict(
                     {{"version", kHistoryVersion}, {"latencies", latencies}, {"flows", flows}})));
}

void History::add_latency(const std::string& name, double seconds, double others) {
  add_latest(latencies_[name], {seconds, others}, kKeptLatencies);
}

void History::add_flow(const std::string& shape, const Instruction& instruction, double value) {
  if (flows_.size() > kMostFlowKeys) flows_.clear();
  add_latest(flows_[flow_key(shape, instruction)], value, kKeptFlows);
}

// The median slope between neighbouring samples of one name whose crowds differ. A site's slow
// tail would swamp a least-squares fit.
double History::crowding() const {
  constexpr double kUsualCrowding = 0.01;
  constexpr size_t kFewestSlopes = 16;
  constexpr size_t kNeighbours = 32;
  std::vector<double> slopes;
  for (const auto& [name, samples] : latencies_) {
    if (name == kOpenFirst) continue;
    for (size_t i = 0; i < samples.size(); ++i)
      for (size_t j = i - std::min(i, kNeighbours); j < i; ++j)
        if (const double apart = samples[i].others - samples[j].others; std::abs(apart) >= 0.9)
          slopes.push_back((samples[i].seconds - samples[j].seconds) / apart);
  }
  if (slopes.size() < kFewestSlopes) return kUsualCrowding;
  const auto middle = slopes.begin() + std::ssize(slopes) / 2;
  std::ranges::nth_element(slopes, middle);
  return std::max(*middle, 0.0);
}

std::vector<double> History::latencies(const std::string& name, double crowding) const {
  std::vector<double> all;
  if (const auto found = latencies_.find(name); found != latencies_.end())
    for (const Sample& one : found->second)
      all.push_back(std::max(one.seconds - crowding * one.others, one.seconds / (1 + one.others)));
  std::ranges::sort(all);
  return all;
}

std::vector<double> History::flow(const std::string& shape, const Instruction& instruction) const {
  const auto found = flows_.find(flow_key(shape, instruction));
  return found == flows_.end() ? std::vector<double>() : found->second;
}

std::string shape_of(const Program& program) {
  std::string text;
  for_each_in(program.body, [&](const Instruction& one) {
    text += fmt::format("{}{}{} ", static_cast<int>(one.op), one.tool ? one.tool->name : "",
                        one.function ? one.function->name : "");
  });
  return fingerprint(text);
}

}  // namespace sunward::agent
