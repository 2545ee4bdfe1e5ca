#include "sunward/app/cli/exports.h"

#include <unistd.h>

#include <cerrno>
#include <cstring>

#include "sunward/core/base/file_ending.h"
#include "sunward/error.h"

namespace sunward::cli {
namespace {

void check_export(const Path& file, std::string_view ending,
                  const std::vector<std::string>& inputs) {
  const auto refusal = [&](std::string_view cause) {
    return InputError("cannot write {}: {}", quote(file.string()), cause);
  };
  std::error_code missing;
  if (std::filesystem::is_directory(file, missing))
    throw refusal("it is a folder; give a file's name");
  // A flag that takes MODEL for its value by mistake must not cost the model.
  if (std::filesystem::exists(file, missing) && !ending_of(file).starts_with(ending))
    throw refusal(fmt::format("it exists, and is not a {} file", ending));
  if (access((file.parent_path() / ".").c_str(), W_OK) != 0) throw refusal(std::strerror(errno));
  for (const std::string& input : inputs) {
    if (std::filesystem::equivalent(file, input, missing))
      throw refusal("it is an input; choose another name");
  }
}

}  // namespace

void Exports::check(const std::vector<std::string>& inputs) const {
  if (!html.empty() && html == csv) throw InputError("--html and --csv need two files");
  if (!html.empty()) check_export(html, ".htm", inputs);
  if (!csv.empty()) check_export(csv, ".csv", inputs);
}

void Exports::write(const Page& page) const {
  if (!html.empty()) write_file(html, html_text(page));
  if (!csv.empty()) write_file(csv, csv_text(page.sheets.at(0)));
}

}  // namespace sunward::cli
