#pragma once

#include <limits>
#include <map>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

namespace sunward::cuda {

/// In the place of a driver's major version of CUDA, when kernels are only compiled.
constexpr int kAnyDriver = std::numeric_limits<int>::max();

/// NVIDIA's run-time compiler: SUNWARD_NVRTC if that is set, else the system's, the CUDA toolkit's
/// or the one that pip installed. Several threads may use it at once.
class Nvrtc {
 public:
  /// A driver loads no code from a later major version. Throws Error, saying what to install, if
  /// there is none for this one.
  explicit Nvrtc(int driver_major = kAnyDriver);

  std::string version() const;

  struct Compiled {
    std::string cubin;
    std::string log;
  };
  /// It always compiles afresh, since a hit in NVRTC's own cache would leave the log empty.
  Compiled compile(const std::string& source,
                   const std::map<std::string, std::string_view>& headers,
                   const std::vector<std::string>& options) const;

 private:
  template <class... Arguments>
  int attempt(const char* function, Arguments... arguments) const;
  template <class... Arguments>
  void call(const char* function, Arguments... arguments) const;
  std::pair<int, int> major_and_minor() const;
  std::string fetch(void* program, const std::string& what) const;

  void* library_;
};

}  // namespace sunward::cuda
