#include "sunward/analysis/bound/mapping/study_file.h"
#include "sunward/app/cli/commands.h"
#include "sunward/app/report/mapping_report.h"
#include "sunward/core/base/file_ending.h"

namespace sunward::cli {
namespace {

/// A machine file is looked for beside the file that names it. Mappings without names get them.
mapping::Study study_in(const Path& file) {
  mapping::Study study = mapping::read_study(file, [&](const std::string& name) {
    return find_machine(ending_of(name) == ".toml" ? (file.parent_path() / name).string() : name,
                        {})
        .machine;
  });
  for (size_t i = 0; i < study.mappings.size(); ++i) {
    std::string& name = study.mappings[i].name;
    if (name.empty())
      name =
          study.mappings.size() == 1 ? file.string() : fmt::format("{} #{}", file.string(), i + 1);
  }
  return study;
}

mapping::Study joined_studies(const std::vector<std::string>& files) {
  std::optional<mapping::Study> all;
  for (const std::string& file : files) {
    const mapping::Study own = study_in(file);
    if (own.mappings.empty())
      throw InputError("{} has no [mapping]; add one, or use `sunward mapping search`",
                       quote(file));
    if (!all) {
      all = own;
    } else if (own.workload == all->workload && own.architecture == all->architecture) {
      all->mappings.insert(all->mappings.end(), own.mappings.begin(), own.mappings.end());
    } else {
      throw InputError(
          "{} and {} differ in their workload or architecture; only mappings may differ",
          quote(files[0]), quote(file));
    }
  }
  return all.value_or(mapping::Study());
}

}  // namespace

std::string execute(const MappingCommand& command) {
  const auto text_of = [&](const auto& report) {
    return command.json ? json_text(report) : terminal_text(report);
  };
  if (command.action == MappingCommand::Action::search) {
    MappingSearchReport report{study_in(command.files.at(0))};
    report.search = mapping::search(report.study.workload, report.study.architecture);
    return text_of(report);
  }
  MappingReport report{joined_studies(command.files)};
  const size_t count = report.study.mappings.size();
  if (command.action == MappingCommand::Action::cost && count > 1)
    throw InputError("{} has {} mappings; use `sunward mapping compare`", quote(command.files[0]),
                     count);
  if (command.action == MappingCommand::Action::compare && count < 2)
    throw InputError(
        "there is only one mapping to compare; give another file, or several [[mapping]] sections");
  report.ranked = mapping::rank(report.study);
  return text_of(report);
}

}  // namespace sunward::cli
