#include "sunward/compiler/compile/driver_source.h"

#include <fmt/format.h>

#include <algorithm>
#include <array>
#include <cctype>
#include <map>

#include "sunward/compiler/target/code_writer.h"
#include "sunward/compiler/target/cpu/toolchain.h"
#include "sunward/error.h"

namespace sunward {
namespace {

constexpr std::string_view kHeaderTemplate =
#include "model.h.in.text"
    ;
constexpr std::string_view kDeviceTemplate =
#include "model_on_device.h.in.text"
    ;

constexpr std::string_view kModuleTemplate =
#include "module.h.in.text"
    ;
constexpr std::string_view kDeviceModuleTemplate =
#include "module_on_device.h.in.text"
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

/// Writes the tables that driver.h reads. Each ends in an unused entry, since C++ has no empty
/// arrays.
class TableWriter {
 public:
  TableWriter(const Program& program, const WeightsFile& weights,
              const std::vector<const CompiledKernel*>& kernels)
      : program_(program), weights_(weights), kernels_(kernels) {}

  std::string write() {
    std::string tables = tensors("inputs", program_.inputs);
    tables += tensors("outputs", program_.outputs_at_capacity());
    tables += tensors("results", program_.outputs);
    tables += steps();
    tables += flow();
    tables += ranges() + preloads() + description();
    return functions_ + tables;
  }

 private:
  /// Only the first has room for scratch memory behind its flag, on a device.
  int64_t refusal_of(const Step& step) {
    const bool needs_room =
        is_device(program_.backend->target()) && step.kernel->source.scratch_bytes > 0;
    if (step.requirement.empty() || needs_room) return 0;
    return place_of_refusal(refusal_text(program_, step));
  }

  int64_t place_of_refusal(const std::string& text) {
    if (std::ranges::count(refusals_, text) == 0) refusals_.push_back(text);
    return std::ranges::find(refusals_, text) - refusals_.begin();
  }

  std::string description() const {
    size_t most_slots = 1;
    for (const Step& step : program_.steps)
      most_slots = std::max(most_slots, step.arguments.size());
    std::vector<std::string> refusals;
    std::ranges::transform(refusals_, std::back_inserter(refusals), string_literal);
    return fmt::format(
        "const char* const refusals[] = {{{}}};\n"
        "const Description all = {{{}, inputs, {}, outputs, {}, ranges, preloads, steps,\n"
        "  {}, {}, {}, {}, {}, {}, {}, {:#x}u, refusals, {},\n"
        "  results, flow, {}, {}, {}}};\n",
        fmt::join(refusals, ", "), string_literal(program_.entry), program_.inputs.size(),
        program_.outputs.size(), program_.steps.size(), most_slots, program_.arena_bytes,
        program_.scratch_bytes(), program_.threads, weights_.start, weights_.bytes,
        weights_.checksum, refusals.size(), given_sizes(program_.symbols), program_.symbols.size(),
        waits_for_data());
  }

  /// Whether the host must follow each call, so that a device cannot replay a recorded one.
  bool waits_for_data() const {
    return std::ranges::any_of(
        program_.flow, [](const Control& control) { return control.source && !control.variable; });
  }

  /// The first of the `cases` that suits a call gives the count, and else `size` does.
  std::string count(const Size& size, const std::vector<SizeSymbol>& symbols,
                    const std::vector<std::pair<FewRows, Size>>& cases = {}) {
    if (size.is_constant() && cases.empty()) return fmt::format("{{{}}}", size.value());
    CodeWriter code({.minimum = "least({}, {})", .natural_division = "(({}) {} ({}))"});
    for (size_t i = 0; i < symbols.size(); ++i) {
      const std::string& variable = symbols[i].variable;
      if (cases.empty() && !size.uses(variable)) continue;
      code.line(fmt::format("const long {} = sizes[{}];", CodeWriter::name_of(variable), i));
      code.declare(variable);
    }
    for (const auto& [when, own] : cases) {
      code.line(fmt::format("if ({} <= {}) return {};", code.index(when.rows), when.most,
                            code.index(own)));
    }
    code.line(fmt::format("return {};", code.index(size)));
    const auto [entry, is_new] =
        names_.try_emplace(code.text(), fmt::format("formula{}", names_.size()));
    if (is_new)
      functions_ +=
          fmt::format("long {}(const long* sizes) {{\n{}}}\n", entry->second, entry->first);
    return fmt::format("{{0, {}}}", entry->second);
  }

  std::string by_variant(const Step& step, const std::function<Size(const CompiledKernel&)>& of) {
    std::vector<std::pair<FewRows, Size>> cases;
    for (const auto& [when, kernel] : step.variants) cases.emplace_back(when, of(*kernel));
    return count(of(*step.kernel), program_.symbols_of(step), cases);
  }

  std::string tensors(const std::string& name, const std::vector<Tensor>& all) {
    std::string text = fmt::format("const TensorForm {}[] = {{\n", name);
    for (const Tensor& tensor : all) {
      std::vector<std::string> shape;
      for (const Size& size : tensor.shape) shape.push_back(count(size, program_.symbols));
      text += fmt::format("  {{{}, \"{}\", {}, {}, {{{}}}}},\n", string_literal(tensor.name),
                          numpy_name_of(tensor.type), size_of(tensor.type), shape.size(),
                          fmt::join(shape, ", "));
    }
    return text + "  {}};\n";
  }

  std::string slot_text(const Slot& slot) const {
    constexpr std::array<std::string_view, 5> kSpaces{"kInput", "kOutput", "kWeights", "kArena",
                                                      "kSizes"};
    const auto& [space, place, offset] = slot;
    return fmt::format("{{{}, {}, {}}}", kSpaces.at(static_cast<size_t>(space)),
                       space == Slot::Space::weight ? weights_.offsets.at(place) : place, offset);
  }

  std::string steps() {
    std::string slots = "const Slot slots[] = {\n";
    std::string steps = "const Step steps[] = {\n";
    std::vector<size_t> counts;
    size_t first = 0;
    for (const Step& step : program_.steps) {
      for (const Slot& slot : step.arguments) slots += " " + slot_text(slot) + ",";
      slots += "\n";
      const auto place = [&](const CompiledKernel& own) { return place_of(kernels_, own); };
      const auto tasks = [](const CompiledKernel& own) { return own.source.tasks; };
      steps +=
          fmt::format("  {{{}, {}, slots + {}, {}, {}, counts + {}, {}}},\n",
                      by_variant(step, place), by_variant(step, tasks), first,
                      step.arguments.size(), refusal_of(step), counts.size(), step.counts.size());
      first += step.arguments.size();
      std::ranges::copy(step.counts, std::back_inserter(counts));
    }
    counts.push_back(0);
    return fmt::format("const long counts[] = {{{}}};\n{}  {{}}}};\n{}  {{}}}};\n",
                       fmt::join(counts, ", "), slots, steps);
  }

  std::string control_text(size_t at, const Nesting& nesting) {
    constexpr std::array<std::string_view, 7> kKinds{"kMeasure",   "kCopy", "kCopy", "kBranch",
                                                     "kOtherwise", "kLoop", "kEnd"};
    const Control& control = program_.flow[at];
    const auto& [source, variable, bytes] = program_.flow_slots[at];
    const bool sets_count = !control.count.is_constant();
    const size_t place = sets_count ? place_of_symbol(program_.symbols, control.count) : 0;
    const Size amount =
        control.kind == Control::Kind::loop ? control.turns.value_or(INT64_MAX) : bytes;
    return fmt::format(
        "  {{{}, {}, {}, {}, {}, {}, {}, {}, {}}},\n", kKinds.at(static_cast<size_t>(control.kind)),
        program_.steps_of(at).second, nesting.partner(at), source.has_value(),
        slot_text(source.value_or(Slot())), slot_text(variable.value_or(Slot())),
        count(amount, program_.symbols), place,
        sets_count ? string_literal(capacity_message(program_.symbols[place])) : "0");
  }

  std::string flow() {
    const Nesting nesting(program_.flow);
    std::string text = "const Control flow[] = {\n";
    for (size_t at = 0; at < program_.flow.size(); ++at) text += control_text(at, nesting);
    return text + fmt::format("  {{kDone, {}}}}};\n", program_.steps.size());
  }

  std::string ranges() const {
    std::string text = "const Pair ranges[] = {";
    for (const SizeSymbol& symbol : program_.symbols)
      text += fmt::format("{{{}, {}}}, ", symbol.range.min, symbol.range.max);
    return text + "{}};\n";
  }

  std::string preloads() const {
    std::string text = "const Pair preloads[] = {";
    for (const auto& [input, output, preloaded] : program_.states) {
      if (preloaded) text += fmt::format("{{{}, {}}}, ", input, output);
    }
    return text + "{-1, -1}};\n";
  }

  const Program& program_;
  const WeightsFile& weights_;
  const std::vector<const CompiledKernel*>& kernels_;
  std::vector<std::string> refusals_{refusal_text(program_, {})};
  std::map<std::string, std::string> names_;  ///< Of the functions, by their text.
  std::string functions_;
};

std::string cpu_tables(const Isa& isa, const std::vector<const CompiledKernel*>& kernels) {
  return fmt::format(
      "{}\nnamespace {{\n{}const char* wrong_cpu_message() {{\n  return \"the model was built for "
      "{} ({}), which this CPU lacks; "
      "optimize it again on this machine, or with --cpu and a lower level\";\n}}\n}}\n",
      function_table(kernels), runs_here_source(isa), isa.name, isa.vector_name);
}

/// The kernels' objects are copied into `folder`, and from there into the library.
std::string device_tables(const Path& folder, const std::vector<const CompiledKernel*>& kernels) {
  std::string objects;
  std::string codes;
  bool checks_indices = false;
  for (const CompiledKernel* kernel : kernels) {
    const std::string& symbol = kernel->source.symbol;
    write_file(folder / symbol, kernel->object_bytes());
    const std::string assembly = fmt::format(
        ".pushsection .rodata\n.balign 64\n{0}_start: .incbin {1}\n{0}_end: .byte 0\n.popsection\n",
        symbol, string_literal((folder / symbol).string()));
    objects += fmt::format(
        "asm({1});\nextern \"C\" __attribute__((visibility(\"hidden\"))) const char {0}_start[], "
        "{0}_end[];\n",
        symbol, string_literal(assembly));
    codes += fmt::format("    {{\"{0}\", {0}_start, {0}_end, {{{1}}}}},\n", symbol,
                         fmt::join(form_of(kernel->source), ", "));
    checks_indices |= kernel->source.checks_indices;
  }
  return fmt::format(
      "{}\nnamespace {{\nconst Code* codes() {{\n  static const Code all[] = {{\n{}    {{}}}};\n  "
      "return all;\n}}\n"
      "bool checks_indices() {{ return {}; }}\n}}\n",
      objects, codes, checks_indices);
}

std::string entry_tables(const std::vector<const Program*>& entries, const WeightsFile& weights) {
  const std::vector<const CompiledKernel*> kernels = distinct_kernels(entries);
  std::string text;
  std::string list;
  for (size_t i = 0; i < entries.size(); ++i) {
    text += fmt::format("namespace entry{} {{\n{}}}\n", i,
                        TableWriter(*entries[i], weights, kernels).write());
    list += fmt::format("&entry{}::all, ", i);
  }
  return fmt::format(
      "\nnamespace {{\n{}const Description* const descriptions[] = {{{}}};\n"
      "const Description& description(long entry) {{ return *descriptions[entry]; }}\n"
      "long entry_count() {{ return {}; }}\n}}\n",
      text, list, entries.size());
}

std::string replaced(std::string text, std::string_view placeholder, std::string_view value) {
  for (size_t at = 0; (at = text.find(placeholder, at)) != std::string::npos; at += value.size()) {
    text.replace(at, placeholder.size(), value);
  }
  return text;
}

}  // namespace

std::string header_text(const std::string& prefix, const std::vector<const Program*>& entries) {
  const bool on_device = is_device(entries[0]->backend->target());
  const std::string of_modules =
      std::string(kModuleTemplate).append(on_device ? kDeviceModuleTemplate : "");
  std::string text =
      replaced(std::string(kHeaderTemplate), "ON_DEVICES", on_device ? kDeviceTemplate : "");
  text = replaced(text, "IN_MODULES", entries[0]->entry.empty() ? "" : of_modules);
  return replaced(text, "PREFIX", prefix);
}

std::map<std::string_view, std::string_view> embedded_headers() {
  // clang-format off
  return {
      {"driver.h",
#include "driver.h.text"
      },
      {"flow.h",
#include "flow.h.text"
      },
      {"checksum.h",
#include "checksum.h.text"
      },
      {"thread_pool.h",
#include "thread_pool.h.text"
      },
      {"cpu_instance.h",
#include "cpu_instance.h.text"
      },
      {"device.h",
#include "device.h.text"
      },
      {"device_instance.h",
#include "device_instance.h.text"
      },
      {"cuda_blas.h",
#include "cuda_blas.h.text"
      },
      {"cuda_launcher.h",
#include "cuda_launcher.h.text"
      },
      {"cuda_device.h",
#include "cuda_device.h.text"
      },
      {"opencl_device.h",
#include "opencl_device.h.text"
      },
  };
  // clang-format on
}

std::string device_header(Target target) { return fmt::format("{}_device.h", name_of(target)); }

Dims form_of(const KernelSource& kernel) {
  const tile::LibraryGemm gemm = kernel.library.value_or(tile::LibraryGemm());
  const int64_t type = !kernel.library           ? 0
                       : gemm.cutlass            ? 4
                       : gemm.type == DType::f32 ? 1
                       : gemm.type == DType::f16 ? 2
                                                 : 3;
  return {kernel.threads,
          kernel.shared_bytes,
          type,
          gemm.rows,
          gemm.columns,
          gemm.depth,
          gemm.left_is_transposed,
          gemm.right_is_transposed,
          gemm.allows_tf32,
          gemm.left,
          gemm.right,
          gemm.bias,
          gemm.output};
}

std::string function_table(const std::vector<const CompiledKernel*>& kernels) {
  std::string text;
  std::string list;
  for (const CompiledKernel* kernel : kernels) {
    text += fmt::format("extern \"C\" int {}(void* const*, char*, long);\n", kernel->source.symbol);
    list += kernel->source.symbol + ", ";
  }
  return text +
         "namespace {\nconst sunward::KernelFunction* functions() {\n  static const "
         "sunward::KernelFunction all[] = {" +
         list + "nullptr};\n  return all;\n}\n}\n";
}

Path write_driver_source(const Path& folder, const std::vector<const Program*>& entries,
                         const WeightsFile& weights, const std::string& prefix) {
  const Backend& backend = *entries.at(0)->backend;
  const std::vector<const CompiledKernel*> kernels = distinct_kernels(entries);
  std::string text =
      fmt::format("#include \"model.h\"\n#define API(name) {}_##name\n{}#include \"driver.h\"\n",
                  prefix, entries[0]->entry.empty() ? "" : "#define SUNWARD_MODULE\n");
  text += is_device(backend.target())
              ? fmt::format("#include \"{}\"\n#include \"device_instance.h\"\n\n{}",
                            device_header(backend.target()), device_tables(folder, kernels))
              : "#include \"cpu_instance.h\"\n\n" + cpu_tables(backend.toolchain().isa(), kernels);
  text += entry_tables(entries, weights);
  write_file(folder / "model.h", header_text(prefix, entries));
  for (const auto& [name, header] : embedded_headers()) write_file(folder / name, header);
  write_file(folder / "driver.cpp", text);
  return folder / "driver.cpp";
}

}  // namespace sunward
