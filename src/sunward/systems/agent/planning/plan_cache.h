#pragma once

#include <string>
#include <vector>

#include "sunward/core/base/files.h"
#include "sunward/systems/agent/tools.h"

namespace sunward::agent {

/// The plans that have done their tasks on one site, in a file each.
class PlanCache {
 public:
  explicit PlanCache(Path folder) : folder_(std::move(folder)) {}

  /// For this task, from each stored one of its form. The closest form comes first.
  std::vector<std::string> plans_for(const std::string& task) const;
  /// It takes the place of every plan that this task would have got.
  void keep(const std::string& task, const std::string& plan, const Toolset& tools) const;

 private:
  struct Entry;
  std::vector<Entry> matching(const std::string& task) const;

  Path folder_;
};

}  // namespace sunward::agent
