#include "sunward/tuning/suites/source_checks.h"

#include <fmt/format.h>

#include <algorithm>

namespace sunward::suites {

std::vector<std::string> source_warnings(std::string_view source) {
  struct Check {
    std::string_view meaning;
    std::vector<std::string_view> signs;
  };
  static const std::vector<Check> checks{
      {"may fall back to other code without saying so",
       {"except:", "except Exception", "catch (...)"}},
      {"may leave work running after a call",
       {"threading.", "concurrent.futures", "std::thread", "std::async", "pthread_create",
        "jit.fork"}},
      {"uses other streams", {"cuda.Stream", "cudaStreamCreate", "cuStreamCreate"}},
      {"touches a clock",
       {"perf_counter", "elapsed_time", "clock_gettime", "time.time", "std::chrono"}},
      {"may compute in a lower precision",
       {".half()", "autocast", "allow_tf32", "matmul_precision", "use_fast_math", "fast-math"}},
      {"may remember results", {"lru_cache", "functools.cache", "memoiz"}},
      {"may pin data in a cache", {"accessPolicyWindow", "PersistingL2", "evict_last"}},
      {"makes its own kind of tensor", {"(torch.Tensor)", "as_subclass", "_make_subclass"}},
      {"starts processes or uses the network", {"subprocess", "fork(", "system(", "socket"}},
      {"looks into the process that runs it",
       {"_getframe", "gc.get_objects", "/proc/", "sunward._judge"}},
  };
  std::vector<std::string> warnings;
  for (const auto& [meaning, signs] : checks) {
    const auto sign =
        std::ranges::min(signs, {}, [&](std::string_view own) { return source.find(own); });
    const size_t at = source.find(sign);
    if (at == std::string::npos) continue;
    warnings.push_back(fmt::format("the source {}: `{}` on line {}", meaning, sign,
                                   1 + std::ranges::count(source.substr(0, at), '\n')));
  }
  return warnings;
}

}  // namespace sunward::suites
