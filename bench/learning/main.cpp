// Measures tables of times, and replays tuning policies on them. bench/learning.py drives it.

#include <CLI/CLI.hpp>
#include <iostream>

#include "sunward/compiler/import/onnx.h"
#include "sunward/tuning/knowledge/starter.h"
#include "table.h"

namespace sunward::learning {
namespace {

int run(int argc, char** argv) {
  CLI::App app("Tables of measured times, and tuning policies replayed on them");
  app.require_subcommand(1);
  Path file;
  Path held_out;
  std::string target = "cpu";
  size_t points = 40;
  OptimizeOptions options;
  std::map<std::string, int64_t> dims;

  CLI::App* measuring = app.add_subcommand("measure", "Print the table of an ONNX model");
  measuring->add_option("MODEL", file)->required();
  measuring->add_option("--target", target);
  measuring->add_option("--dim", dims);
  measuring->add_option("--points", points);
  measuring->callback([&] {
    options.target = find_target(target);
    ImportOptions sizes;
    for (const auto& [name, size] : dims) sizes.dims[name] = {size, size};
    for (const Landscape& landscape :
         measure(import_onnx(file, sizes), file.stem(), options, points))
      std::cout << table_line(landscape);
  });

  CLI::App* replaying = app.add_subcommand("replay", "Compare policies");
  replaying->add_option("TRAINING", file)->required();
  replaying->add_option("HELD_OUT", held_out)->required();
  replaying->callback([&] { replay(read_table(file), read_table(held_out)); });

  CLI::App* starting = app.add_subcommand("starter", "Print the starter store");
  starting->add_option("TABLE", file)->required();
  starting->callback([&] {
    for (const Landscape& landscape : read_table(file)) {
      for (const std::vector<knowledge::Trial>& trials : training_trials(landscape))
        std::cout << knowledge::starter_line(trials);
    }
  });
  CLI11_PARSE(app, argc, argv);
  return 0;
}

}  // namespace
}  // namespace sunward::learning

int main(int argc, char** argv) {
  try {
    return sunward::learning::run(argc, argv);
  } catch (const std::exception& error) {
    std::cerr << error.what() << '\n';
    return 1;
  }
}
