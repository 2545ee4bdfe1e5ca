#include "sunward/core/base/isa.h"

#include <fmt/format.h>
#include <sys/auxv.h>
#if defined(__x86_64__)
#include <cpuid.h>
#endif

#include <algorithm>
#include <array>
#include <map>
#include <optional>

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

struct Extension {
  std::string_view name;
  std::string_view title;
  std::vector<std::string_view> features;
  std::vector<std::string_view> flags;
  NarrowUnits narrow;
};

Isa extended(Isa isa, const Extension& extension) {
  isa.name = extension.name;
  isa.vector_name = extension.title;
  isa.narrow = extension.narrow;
  std::ranges::copy(extension.features, std::back_inserter(isa.features));
  std::ranges::copy(extension.flags, std::back_inserter(isa.extension_flags));
  return isa;
}

std::vector<Isa> list_isas() {
  using enum Architecture;
  const std::vector<std::string_view> v2{"popcnt", "ssse3", "sse4.1", "sse4.2"};
  std::vector<std::string_view> v3 = v2;
  v3.insert(v3.end(), {"avx", "avx2", "fma", "bmi", "bmi2"});
  std::vector<std::string_view> v4 = v3;
  v4.insert(v4.end(), {"avx512f", "avx512bw", "avx512cd", "avx512dq", "avx512vl"});
  using enum DotProducts;
  const Isa avx2{"x86-64-v3", x86_64, "AVX2", 32, 16, true, v3, {pairs}};
  const Isa avx512{"x86-64-v4", x86_64, "AVX-512", 64, 32, true, v4, {pairs}};
  const Isa neon{"armv8-a", aarch64, "NEON", 16, 32, true};
  const Isa vnni = extended(
      avx512, {"x86-64-v4+vnni", "AVX-512 VNNI", {"avx512vnni"}, {"-mavx512vnni"}, {mixed_bytes}});
  const Isa bf16 = extended(
      vnni,
      {"x86-64-v4+bf16", "AVX-512 BF16", {"avx512bf16"}, {"-mavx512bf16"}, {mixed_bytes, true}});
  const Isa sdot = extended(neon, {"armv8-a+dotprod",
                                   "NEON with sdot",
                                   {"asimddp"},
                                   {"-march=armv8.2-a+dotprod"},
                                   {signed_bytes}});
  return {
      {"x86-64-v2", x86_64, "SSE4.2", 16, 16, false, v2, {pairs}},
      avx2,
      extended(avx2, {"x86-64-v3+vnni", "AVX-VNNI", {"avxvnni"}, {"-mavxvnni"}, {mixed_bytes}}),
      avx512,
      vnni,
      bf16,
      extended(bf16, {"x86-64-v4+amx",
                      "AMX",
                      {"amx-int8", "amx-bf16"},
                      {"-mamx-tile", "-mamx-int8", "-mamx-bf16"},
                      {mixed_bytes, true, MatrixUnit::amx}}),
      neon,
      sdot,
      extended(sdot, {"armv8-a+i8mm",
                      "NEON with i8mm",
                      {"i8mm"},
                      {"-march=armv8.2-a+dotprod+i8mm"},
                      {signed_bytes, false, MatrixUnit::i8mm}}),
      {"rv64gcv", riscv64, "RVV", 16, 32, true, {"V"}},
  };
}

/// One bit of one word: of what Linux tells a process, or on x86 of leaf 7 of `cpuid`.
struct FeatureBit {
  int word = 0;  ///< 0 or 1: AT_HWCAP or AT_HWCAP2. On x86, edx of subleaf 0 or eax of subleaf 1.
  int bit = 0;
};

/// Nothing for an x86 feature that every compiler has a name for.
std::optional<FeatureBit> bit_of(std::string_view feature) {
  static const std::map<std::string_view, FeatureBit> bits{
      {"avxvnni", {1, 4}},  {"amx-bf16", {0, 22}}, {"amx-int8", {0, 25}},
      {"asimddp", {0, 20}}, {"i8mm", {1, 13}},     {"V", {0, 'V' - 'A'}}};
  return bits.contains(feature) ? std::optional(bits.at(feature)) : std::nullopt;
}

#if defined(__x86_64__)
constexpr Architecture kHostArchitecture = Architecture::x86_64;

bool has_bit(FeatureBit place) {
  std::array<unsigned, 4> words{};
  __get_cpuid_count(7, place.word, words.data(), &words[1], &words[2], &words[3]);
  return (words.at(place.word == 0 ? 3 : 0) >> place.bit & 1) != 0;
}

// The builtin takes only literals.
#define SUNWARD_IS(literal) (feature == (literal) && __builtin_cpu_supports(literal))
bool host_has(std::string_view feature) {
  if (const auto place = bit_of(feature)) return has_bit(*place);
  return SUNWARD_IS("popcnt") || SUNWARD_IS("ssse3") || SUNWARD_IS("sse4.1") ||
         SUNWARD_IS("sse4.2") || SUNWARD_IS("avx") || SUNWARD_IS("avx2") || SUNWARD_IS("fma") ||
         SUNWARD_IS("bmi") || SUNWARD_IS("bmi2") || SUNWARD_IS("avx512f") ||
         SUNWARD_IS("avx512bw") || SUNWARD_IS("avx512cd") || SUNWARD_IS("avx512dq") ||
         SUNWARD_IS("avx512vl") || SUNWARD_IS("avx512vnni") || SUNWARD_IS("avx512bf16");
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
  const auto [word, bit] = bit_of(feature).value();
  return (getauxval(word == 0 ? AT_HWCAP : AT_HWCAP2) >> bit & 1) != 0;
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
    return isa.extension_flags.empty() && host_runs(isa);
  });
  if (highest != isas.rend()) return *highest;
  throw Error("this CPU lacks {}, the least that Sunward needs",
              std::ranges::find(isas, kHostArchitecture, &Isa::architecture)->vector_name);
}

const Isa& extended_host_isa(bool for_bf16) {
  const Isa* best = &host_isa();
  for (const Isa& isa : known_isas()) {
    const bool is_needed =
        isa.narrow.matrix != MatrixUnit::amx && (for_bf16 || !isa.narrow.has_bf16_dots);
    if (isa.march() == best->march() && is_needed && host_runs(isa)) best = &isa;
  }
  return *best;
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
    const std::optional<FeatureBit> place = bit_of(feature);
    if (!place) {
      text += fmt::format(" && __builtin_cpu_supports(\"{}\")", feature);
    } else if (isa.architecture == Architecture::x86_64) {
      text += fmt::format(R"( && [] {{
    unsigned a = 7, b, c = {}, d;
    __asm__("cpuid" : "+a"(a), "=b"(b), "+c"(c), "=d"(d));
    return {} >> {} & 1;  // {}
  }}())",
                          place->word, place->word == 0 ? 'd' : 'a', place->bit, feature);
    } else {
      text += fmt::format(" && (getauxval(AT_HWCAP{}) >> {} & 1)", place->word == 0 ? "" : "2",
                          place->bit);
    }
  }
  return text + ";\n}\n";
}

}  // namespace sunward
