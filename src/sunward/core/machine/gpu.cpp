#include "sunward/core/machine/gpu.h"

#include <algorithm>
#include <charconv>

#include "sunward/core/base/file_ending.h"
#include "sunward/core/base/integers.h"
#include "sunward/error.h"

namespace sunward {

double Gpu::occupancy(int64_t threads, int64_t registers, int64_t shared) const {
  // Each of the four schedulers has its own registers, which a warp takes 256 at a time.
  const int64_t warps_with_registers =
      4 * (16384 / round_up(std::max<int64_t>(registers, 1) * 32, 256));
  const int64_t warps = ceil_div(threads, 32);
  const int64_t footprint = round_up(shared + shared_bytes - task_shared_bytes(), 128);
  const int64_t tasks =
      std::min({resident_tasks, resident_threads / 32 / warps, warps_with_registers / warps,
                shared_bytes / std::max<int64_t>(footprint, 1)});
  return static_cast<double>(tasks * warps * 32) / static_cast<double>(resident_threads);
}

Machine Gpu::machine(bool tf32) const {
  const double operations = static_cast<double>(lanes) * hertz;
  const double tensor = static_cast<double>(tensor_flops) * hertz;
  const auto count = static_cast<int>(multiprocessors);
  const Engine lanes_of_all{"multiprocessor",
                            count,
                            {{DType::f32, 2 * operations, operations, 16 * hertz},
                             {DType::f16, 4 * operations, 2 * operations},
                             {DType::bf16, 4 * operations, 2 * operations}},
                            4 * hertz};
  Engine tensor_cores{"tensor cores", count, {{DType::f16, tensor}, {DType::bf16, tensor}}};
  if (tf32) tensor_cores.rates.push_back({DType::f32, tensor / 2});
  return {.name = name,
          .isa = architecture(),
          .threads = count,
          .engines = {lanes_of_all, tensor_cores},
          .memories = {{"L2", l2_bytes, 1, 64 * hertz * count},
                       {"DRAM", int64_t{1} << 40, 1, bytes_per_second}}};
}

Gpu typical_gpu(int capability) {
  static const std::vector<Gpu> known{
      {120, 128, 1024, 1536, 24, 100 << 10, "RTX 5090", 170, 2.41e9, 1792e9, 96 << 20},
      {100, 128, 8192, 2048, 32, 228 << 10, "B200", 148, 1.965e9, 8000e9, 126 << 20},
      {90, 128, 4096, 2048, 32, 228 << 10, "H100 SXM", 132, 1.98e9, 3350e9, 50 << 20},
      {89, 128, 1024, 1536, 24, 100 << 10, "L4", 58, 2.04e9, 300e9, 48 << 20},
      {86, 128, 1024, 1536, 16, 100 << 10, "A10", 72, 1.695e9, 600e9, 6 << 20},
      {80, 64, 2048, 2048, 32, 164 << 10, "A100 SXM 80GB", 108, 1.41e9, 2039e9, 40 << 20},
      {75, 64, 1024, 1024, 16, 64 << 10, "T4", 40, 1.59e9, 320e9, 4 << 20}};
  const auto found =
      std::ranges::find_if(known, [&](const Gpu& gpu) { return gpu.capability <= capability; });
  if (found == known.end())
    throw InputError("sm_{} is too old; Sunward needs sm_75 or later", capability);
  Gpu gpu = *found;
  gpu.capability = capability;
  return gpu;
}

int parse_architecture(std::string_view name) {
  std::string digits = lower_case(std::string(name));
  if (digits.starts_with("sm_")) digits.erase(0, 3);
  if (digits == "90a") digits.pop_back();
  int capability = 0;
  const auto [end, failure] =
      std::from_chars(digits.data(), digits.data() + digits.size(), capability);
  if (failure != std::errc() || *end != '\0' || capability < 10 || capability > 999) {
    throw InputError("{} is not a CUDA architecture; give one such as sm_80 or sm_90", quote(name));
  }
  return capability;
}

}  // namespace sunward
