#include "sunward/tuning/suites/c_interface.h"

#include <fmt/format.h>

#include <algorithm>
#include <cctype>
#include <set>

namespace sunward::suites {
namespace {

/// Those of C++, OpenCL C and Python that a tensor is likely to be called.
constexpr std::string_view kReserved =
    " and auto bool break case char class const constant continue def default do double else enum "
    "float for from global half if in int is kernel lambda local long new not or pass prepare "
    "private public return run short signed static switch template this torch union void while ";

std::string identifier_from(const std::string& text) {
  std::string name;
  for (const unsigned char c : text.substr(0, 100))
    name.push_back(c < 128 && std::isalnum(c) != 0 ? static_cast<char>(c) : '_');
  if (name.empty() || std::isalpha(name[0]) == 0) name.insert(0, "t");
  return kReserved.find(" " + name + " ") == std::string::npos ? name : name + "_";
}

std::string upper(std::string text) {
  for (char& c : text) c = static_cast<char>(std::toupper(c));
  return text;
}

/// Short floats come as their bits.
std::string c_type_of(DType type) {
  if (type == DType::f32 || type == DType::f64) return type == DType::f32 ? "float" : "double";
  const std::map<int64_t, std::string> by_size{{1, "char"}, {2, "short"}, {4, "int"}, {8, "long"}};
  const std::string& base = by_size.at(size_of(type));
  if (!is_signed_integer(type)) return "unsigned " + base;
  return size_of(type) == 1 ? "signed char" : base;
}

struct CArgument {
  enum class Role : uint8_t { input, parameter, output };
  Port port;
  Role role;
  std::string name;

  std::string pointer_type() const {
    return fmt::format("{}{}*", role == Role::output ? "" : "const ", c_type_of(port.type));
  }
};

std::vector<CArgument> c_arguments(const Task& task) {
  const auto& [inputs, parameters, outputs] = task.reference->signature();
  std::vector<CArgument> all;
  std::set<std::string> taken;
  const auto add = [&](const std::vector<Port>& ports, CArgument::Role role) {
    for (const Port& port : ports) {
      std::string name = identifier_from(port.name);
      while (!taken.insert(upper(name)).second) name += fmt::format("_{}", all.size());
      all.push_back({port, role, name});
    }
  };
  add(inputs, CArgument::Role::input);
  add(parameters, CArgument::Role::parameter);
  add(outputs, CArgument::Role::output);
  return all;
}

/// `run` takes all arguments, and `prepare` the parameters.
template <class Spell>
std::string listed(const Task& task, bool only_parameters, std::string_view separator,
                   const Spell& spell) {
  std::vector<std::string> items;
  const std::vector<CArgument> all = c_arguments(task);
  for (size_t i = 0; i < all.size(); ++i) {
    if (!only_parameters || all[i].role == CArgument::Role::parameter)
      items.push_back(spell(all[i], i));
  }
  return fmt::format("{}", fmt::join(items, separator));
}

std::string declared(const Task& task, bool only_parameters, Target language) {
  return listed(task, only_parameters, ",", [&](const CArgument& argument, size_t) {
    return fmt::format("\n    {}{} {} /* {} */", language == Target::opencl ? "global " : "",
                       argument.pointer_type(), argument.name,
                       describe(argument.port.type, argument.port.dims));
  });
}

std::string size_macros(const Task& task) {
  std::string text;
  for (const CArgument& argument : c_arguments(task)) {
    const std::string name = upper(argument.name);
    text += fmt::format("#define {}_SIZE {}L\n", name, element_count(argument.port.dims));
    for (size_t dim = 0; dim < argument.port.dims.size(); ++dim)
      text += fmt::format("#define {}_DIM{} {}L\n", name, dim, argument.port.dims[dim]);
  }
  for (const auto& [name, value] : task.constants)
    text += fmt::format("#define PROBLEM_{} ({})\n", upper(identifier_from(name)), value);
  return text;
}

}  // namespace

std::string problem_header(const Task& task, Target language) {
  if (language == Target::opencl) return size_macros(task);
  return fmt::format(
      "#pragma once\n{}extern \"C\" void run({});\n"
      "extern \"C\" __attribute__((weak)) void prepare({});\n",
      size_macros(task), declared(task, false, language), declared(task, true, language));
}

std::string library_shim(const Task& task, Target language, const std::string& solution) {
  const auto cast = [](const CArgument& argument, size_t place) {
    return fmt::format("({})arrays[{}]", argument.pointer_type(), place);
  };
  const char* complaint =
      language == Target::cuda
          ? "cudaPeekAtLastError() ? cudaGetErrorString(cudaGetLastError()) : nullptr"
          : "nullptr";
  return fmt::format(
      "#include \"problem.h\"\n#include \"{0}\"\n"
      "extern \"C\" const char* sunward_prepare(void** arrays) {{\n"
      "  if (prepare) prepare({1});\n  return {3};\n}}\n"
      "extern \"C\" const char* sunward_call(void** arrays) {{\n  run({2});\n  return {3};\n}}\n",
      solution, listed(task, true, ", ", cast), listed(task, false, ", ", cast), complaint);
}

std::string opencl_program(const Task& task, std::string solution) {
  constexpr std::string_view kByteOrderMark = "\xEF\xBB\xBF";
  constexpr std::string_view kShape = R"(
#ifndef LOCAL_SIZE
#define LOCAL_SIZE 0
#endif
kernel void sunward_shape(global ulong* sizes) {
  const ulong all_items[] = {GLOBAL_SIZE, 1, 1}, group_items[] = {LOCAL_SIZE, 1, 1};
  for (int i = 0; i < 3; ++i) sizes[i] = all_items[i], sizes[3 + i] = group_items[i];
}
)";
  if (solution.starts_with(kByteOrderMark)) solution.erase(0, kByteOrderMark.size());
  return fmt::format("{}#line 1\n{}\n{}", size_macros(task), solution, kShape);
}

std::string source_starter(const Task& task, Target language) {
  const std::string output = c_arguments(task).back().name;
  const std::string size = upper(output) + "_SIZE";
  std::string macros =
      "// The judge defines these for each workload:\n/*\n" + size_macros(task) + "*/\n";
  const std::string arguments = declared(task, false, language);
  if (language == Target::opencl) {
    return fmt::format(
        "{}\n// One to three sizes. LOCAL_SIZE may give those of a work-group.\n#define "
        "GLOBAL_SIZE {}\n\n"
        "kernel void run({}) {{\n  {}[get_global_id(0)] = 0;\n}}\n",
        macros, size, arguments, output);
  }
  const std::string body =
      language == Target::cuda
          ? fmt::format("cudaMemsetAsync({0}, 0, {1} * sizeof *{0});", output, size)
          : fmt::format("for (long i = 0; i < {}; ++i) {}[i] = 0;", size, output);
  return fmt::format(
      "#include \"problem.h\"\n\n{}\n// Runs once, untimed. It may pack the parameters.\n"
      "extern \"C\" void prepare({}) {{}}\n\n// Arrays are dense, row-major and in {} memory.\n"
      "extern \"C\" void run({}) {{\n  {}\n}}\n",
      macros, declared(task, true, language), language == Target::cuda ? "the GPU's" : "main",
      arguments, body);
}

std::string python_starter(const Task& task) {
  std::string arguments;
  std::vector<std::string> results;
  for (const auto& [port, role, name] : c_arguments(task)) {
    if (role != CArgument::Role::output) {
      arguments += fmt::format("    {},  # {}\n", name, describe(port.type, port.dims));
    } else {
      results.push_back(fmt::format("torch.zeros([{}], dtype=torch.{})", fmt::join(port.dims, ", "),
                                    numpy_name_of(port.type)));
    }
  }
  return fmt::format("import torch\n\n\ndef run(\n{}):\n    return {}\n", arguments,
                     fmt::join(results, ", "));
}

}  // namespace sunward::suites
