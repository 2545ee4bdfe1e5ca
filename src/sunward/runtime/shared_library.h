#pragma once

#include <string>

#include "sunward/core/base/files.h"

namespace sunward {

/// A loaded library. It is always the file as it is now, even if an earlier file of the same name
/// is still loaded.
class SharedLibrary {
 public:
  /// Both throw InputError.
  explicit SharedLibrary(const Path& file);
  template <class Function>
  Function function(const std::string& name) const {
    return reinterpret_cast<Function>(find(name));
  }

  SharedLibrary(const SharedLibrary&) = delete;
  SharedLibrary& operator=(const SharedLibrary&) = delete;
  ~SharedLibrary();

 private:
  void* find(const std::string& name) const;

  Path file_;
  int copy_ = -1;
  void* handle_ = nullptr;
};

}  // namespace sunward
