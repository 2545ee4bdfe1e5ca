#include "sunward/systems/agent/planning/plan_cache.h"

#include <algorithm>

#include "sunward/core/base/cache.h"
#include "sunward/core/base/hash.h"
#include "sunward/systems/agent/planning/plan_template.h"

namespace sunward::agent {
namespace {

constexpr int kPlanCacheVersion = 1;

}  // namespace

struct PlanCache::Entry {
  Path file;
  size_t holes;
  std::string plan;
};

std::vector<PlanCache::Entry> PlanCache::matching(const std::string& task) const {
  std::vector<Entry> all;
  for (const Path& file : std::filesystem::directory_iterator(folder_)) {
    if (file.extension() != ".plan" || !is_intact(file)) continue;
    const Value stored = parse_json(read_file(file));
    if (stored["version"] != kPlanCacheVersion) continue;
    const PlanTemplate form = PlanTemplate::from_json(stored);
    if (const auto plan = form.plan_for(task)) all.push_back({file, form.holes.size(), *plan});
  }
  std::ranges::sort(all, {}, [](const Entry& entry) { return std::tie(entry.holes, entry.file); });
  return all;
}

std::vector<std::string> PlanCache::plans_for(const std::string& task) const {
  std::vector<std::string> plans;
  for (Entry& entry : matching(task)) plans.push_back(std::move(entry.plan));
  return plans;
}

void PlanCache::keep(const std::string& task, const std::string& plan, const Toolset& tools) const {
  for (const Entry& entry : matching(task)) std::filesystem::remove(entry.file);
  const PlanTemplate form = PlanTemplate::of(task, plan, tools);
  Value stored = form.json();
  stored.set("version", kPlanCacheVersion);
  store_in_cache(folder_ / (fingerprint(form.pattern()) + ".plan"), json_of(stored));
}

}  // namespace sunward::agent
