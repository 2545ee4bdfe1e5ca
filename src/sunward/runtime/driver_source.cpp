#include "sunward/runtime/driver_source.h"

#include <fmt/format.h>

#include <algorithm>
#include <array>
#include <cctype>
#include <set>

namespace sunward {
namespace {

constexpr std::string_view kHeaderTemplate =
#include "model.h.in.text"
    ;
constexpr std::string_view kDriver =
#include "driver.h.text"
    ;
constexpr std::string_view kThreadPool =
#include "thread_pool.h.text"
    ;

/// Anything but letters and digits is an octal escape, so no text can end the literal.
std::string string_literal(std::string_view text) {
  std::string literal = "\"";
  for (const unsigned char c : text) {
    const bool plain = c < 128 && std::isalnum(c) != 0;
    literal += plain ? std::string(1, static_cast<char>(c)) : fmt::format("\\{:03o}", c);
  }
  return literal + "\"";
}

// Each table ends in an unused entry, since C++ has no empty arrays.

std::string tensor_table(const std::string& name, const std::vector<Port>& ports) {
  std::string text = fmt::format("const sunward_tensor {}[] = {{\n", name);
  for (const Port& port : ports) {
    text += fmt::format("  {{{}, \"{}\", {}, {}, {{{}}}}},\n", string_literal(port.name),
                        numpy_name_of(port.type), port.byte_size(), port.dims.size(),
                        fmt::join(port.dims, ", "));
  }
  return text + "  {}};\n";
}

std::string step_tables(const Program& program, const WeightsFile& weights) {
  constexpr std::array<std::string_view, 4> kSpaces{"kInput", "kOutput", "kWeights", "kArena"};
  std::string slots = "const Slot slots[] = {\n";
  std::string steps = "const Step steps[] = {\n";
  size_t first = 0;
  for (const Step& step : program.steps) {
    for (const auto& [space, place] : step.arguments) {
      slots += fmt::format(" {{{}, {}}},", kSpaces.at(static_cast<size_t>(space)),
                           space == Slot::Space::weight ? weights.offsets.at(place) : place);
    }
    slots += "\n";
    steps += fmt::format("  {{{}, {}, slots + {}, {}}},\n", step.kernel->source.symbol,
                         step.kernel->source.tasks, first, step.arguments.size());
    first += step.arguments.size();
  }
  return slots + "  {}};\n" + steps + "  {}};\n";
}

std::string cpu_check(const Isa& isa) {
  std::string text = "bool runs_here() {\n  return true";
  for (const std::string_view feature : isa.features) {
    text += fmt::format(" && __builtin_cpu_supports(\"{}\")", feature);
  }
  return text + ";\n}\n";
}

std::string description(const Program& program, const WeightsFile& weights) {
  size_t most_slots = 1;
  for (const Step& step : program.steps) most_slots = std::max(most_slots, step.arguments.size());
  const std::string wrong_cpu = fmt::format(
      "the model was built for {} ({}), which this CPU lacks; optimize it again on this machine, "
      "or "
      "with --cpu and a lower level",
      program.isa->name, program.isa->vector_name);
  return fmt::format(
      "const Description& description() {{\n"
      "  static const Description all = {{inputs, {}, outputs, {}, steps, {}, {}, {}, {}, {}, {}, "
      "{},\n"
      "    {}, runs_here,\n    \"{}\"}};\n  return all;\n}}\n",
      program.inputs.size(), program.outputs.size(), program.steps.size(), most_slots,
      program.arena_bytes, program.scratch_bytes(), program.threads, weights.start, weights.bytes,
      string_literal(weights.signature), wrong_cpu);
}

}  // namespace

std::string header_text(const std::string& prefix) {
  constexpr std::string_view kPlaceholder = "PREFIX";
  std::string text(kHeaderTemplate);
  for (size_t at = 0; (at = text.find(kPlaceholder, at)) != std::string::npos;
       at += prefix.size()) {
    text.replace(at, kPlaceholder.size(), prefix);
  }
  return text;
}

Path write_driver_source(const Path& folder, const Program& program, const WeightsFile& weights,
                         const std::string& prefix) {
  std::string text = fmt::format(
      "#include \"model.h\"\n#define API(name) {}_##name\n#include \"driver.h\"\n\n", prefix);
  std::set<std::string> symbols;
  for (const Step& step : program.steps) symbols.insert(step.kernel->source.symbol);
  for (const std::string& symbol : symbols) {
    text += fmt::format("extern \"C\" int {}(void* const*, char*, long);\n", symbol);
  }
  text += "\nnamespace {\n" + tensor_table("inputs", program.inputs) +
          tensor_table("outputs", program.outputs) + step_tables(program, weights) +
          cpu_check(*program.isa) + description(program, weights) + "}\n";
  write_file(folder / "model.h", header_text(prefix));
  write_file(folder / "driver.h", kDriver);
  write_file(folder / "thread_pool.h", kThreadPool);
  write_file(folder / "driver.cpp", text);
  return folder / "driver.cpp";
}

}  // namespace sunward
