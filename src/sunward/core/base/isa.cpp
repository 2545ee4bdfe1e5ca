#include "sunward/core/base/isa.h"

#include <fmt/format.h>
#include <sys/auxv.h>
#if defined(__x86_64__)
#include <cpuid.h>
#endif

#include <algorithm>
#include <array>

#include "sunward/core/base/file_ending.h"
#include "sunward/error.h"

namespace sunward {
namespace {

constexpr std::array<std::pair<std::string_view, std::string_view>, 6> kAliases{{
    {"avx2", "x86-64-v3"},
    {"avx512", "x86-64-v4"},
    {"avx-512", "x86-64-v4"},
    {"neon", "armv8-a"},
    {"aarch64", "armv8-a"},
    {"arm64", "armv8-a"},
}};

std::vector<Isa> list_isas() {
  using enum Architecture;
  const std::vector<std::string_view> v2{"popcnt", "ssse3", "sse4.1", "sse4.2"};
  std::vector<std::string_view> v3 = v2;
  v3.insert(v3.end(), {"avx", "avx2", "fma", "bmi", "bmi2"});
  std::vector<std::string_view> v4 = v3;
  v4.insert(v4.end(), {"avx512f", "avx512bw", "avx512cd", "avx512dq", "avx512vl"});
  const auto with = [](std::vector<std::string_view> features, std::string_view more) {
    features.push_back(more);
    return features;
  };
  using enum DotProducts;
  return {
      {"x86-64-v2", x86_64, "SSE4.2", 16, 16, false, v2, pairs},
      {"x86-64-v3", x86_64, "AVX2", 32, 16, true, v3, pairs},
      {"x86-64-v3+vnni", x86_64, "AVX-VNNI", 32, 16, true, with(v3, "avxvnni"), mixed_bytes,
       "-mavxvnni"},
      {"x86-64-v4", x86_64, "AVX-512", 64, 32, true, v4, pairs},
      {"x86-64-v4+vnni", x86_64, "AVX-512 VNNI", 64, 32, true, with(v4, "avx512vnni"), mixed_bytes,
       "-mavx512vnni"},
      {"armv8-a", aarch64, "NEON", 16, 32, true, {}},
      {"armv8-a+dotprod",
       aarch64,
       "NEON with dot products",
       16,
       32,
       true,
       {"asimddp"},
       signed_bytes,
       "-march=armv8.2-a+dotprod"},
      {"rv64gcv", riscv64, "RVV", 16, 32, true, {"V"}},
  };
}

/// Its place in what getauxval(AT_HWCAP) gives. On RISC-V each letter of an extension has one.
int capability_bit(std::string_view feature) {
  return feature == "asimddp" ? 20 : feature[0] - 'A';
}

#if defined(__x86_64__)
constexpr Architecture kHostArchitecture = Architecture::x86_64;

/// Older compilers have no name for it. The system's support for AVX is asked for apart.
bool has_avx_vnni() {
  std::array<unsigned, 4> words{};
  return __get_cpuid_count(7, 1, words.data(), &words[1], &words[2], &words[3]) != 0 &&
         (words[0] >> 4 & 1) != 0;
}

// The builtin takes only literals.
#define SUNWARD_IS(literal) (feature == (literal) && __builtin_cpu_supports(literal))
bool host_has(std::string_view feature) {
  return SUNWARD_IS("popcnt") || SUNWARD_IS("ssse3") || SUNWARD_IS("sse4.1") ||
         SUNWARD_IS("sse4.2") || SUNWARD_IS("avx") || SUNWARD_IS("avx2") || SUNWARD_IS("fma") ||
         SUNWARD_IS("bmi") || SUNWARD_IS("bmi2") || SUNWARD_IS("avx512f") ||
         SUNWARD_IS("avx512bw") || SUNWARD_IS("avx512cd") || SUNWARD_IS("avx512dq") ||
         SUNWARD_IS("avx512vl") || SUNWARD_IS("avx512vnni") ||
         (feature == "avxvnni" && has_avx_vnni());
}
#undef SUNWARD_IS
#else
#if defined(__aarch64__)
constexpr Architecture kHostArchitecture = Architecture::aarch64;
#elif defined(__riscv) && __riscv_xlen == 64
constexpr Architecture kHostArchitecture = Architecture::riscv64;
#else
#error "Sunward runs on x86-64, AArch64 and 64-bit RISC-V"
#endif

bool host_has(std::string_view feature) {
  return (getauxval(AT_HWCAP) >> capability_bit(feature) & 1) != 0;
}
#endif

}  // namespace

std::span<const Isa> known_isas() {
  static const std::vector<Isa> isas = list_isas();
  return isas;
}

const Isa& find_isa(std::string_view name) {
  std::string wanted = lower_case(std::string(name));
  if (wanted == "native") return host_isa();
  for (const auto& [alias, level] : kAliases) {
    if (wanted == alias) wanted = level;
  }
  std::vector<std::string> choices;
  for (const Isa& isa : known_isas()) {
    if (isa.name == wanted) return isa;
    choices.push_back(fmt::format("{} ({})", isa.name, isa.vector_name));
  }
  throw InputError("{} is not a known instruction set; choose {} or native", quote(name),
                   fmt::join(choices, ", "));
}

const Isa& host_isa() {
  const std::span<const Isa> isas = known_isas();
  const auto highest = std::find_if(isas.rbegin(), isas.rend(), [](const Isa& isa) {
    return isa.extension_flag.empty() && host_runs(isa);
  });
  if (highest != isas.rend()) return *highest;
  throw Error("this CPU lacks {}, the least that Sunward needs",
              std::ranges::find(isas, kHostArchitecture, &Isa::architecture)->vector_name);
}

const Isa& host_isa_for_integers() {
  const Isa& level = host_isa();
  for (const Isa& isa : known_isas()) {
    if (isa.march() == level.name && !isa.extension_flag.empty() && host_runs(isa)) return isa;
  }
  return level;
}

bool host_runs(const Isa& isa) {
  return isa.architecture == kHostArchitecture && std::ranges::all_of(isa.features, host_has);
}

int host_vector_bytes() {
  int bytes = host_isa().vector_bytes;
#if defined(__riscv)
  __asm__ volatile("csrr %0, 0xc22" : "=r"(bytes));  // vlenb
#endif
  return bytes;
}

std::string runs_here_source(const Isa& isa) {
  std::string text = "bool runs_here() {\n  return true";
  for (const std::string_view feature : isa.features) {
    if (isa.architecture != Architecture::x86_64) {
      text += fmt::format(" && (getauxval(AT_HWCAP) >> {} & 1)", capability_bit(feature));
    } else if (feature == "avxvnni") {
      text +=
          " && [] {\n    unsigned a = 7, b, c = 1, d;\n"
          "    __asm__(\"cpuid\" : \"+a\"(a), \"=b\"(b), \"+c\"(c), \"=d\"(d));\n"
          "    return a >> 4 & 1;  // AVX-VNNI\n  }()";
    } else {
      text += fmt::format(" && __builtin_cpu_supports(\"{}\")", feature);
    }
  }
  return text + ";\n}\n";
}

}  // namespace sunward
