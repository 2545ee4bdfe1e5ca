#pragma once

#include <map>
#include <string>
#include <vector>

#include "sunward/app/api/load_model.h"

// The values of --dim and --input. All of these throw InputError.

namespace sunward::cli {

/// MODEL with its flags, as they were typed.
struct ModelFlags {
  std::string file;
  std::vector<std::string> dims;
  std::vector<std::string> inputs;
  std::vector<std::string> settings;
  bool eval = false;
};

ModelRequest request_from(const ModelFlags& flags);

/// From NAME=FILE.npy to the file of each name.
std::map<std::string, Path> input_files(const std::vector<std::string>& flags);
std::map<std::string, Array> read_inputs(const std::map<std::string, Path>& files);

/// From the values of an option that takes NAME=FILE.
std::map<std::string, Path> named_files(std::string_view option, std::string_view ending,
                                        const std::vector<std::string>& flags);

}  // namespace sunward::cli
