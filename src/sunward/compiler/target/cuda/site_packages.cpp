#include "sunward/compiler/target/cuda/site_packages.h"

#include <dlfcn.h>

#include <algorithm>
#include <cstdlib>

namespace sunward::cuda {

std::vector<Path> entries_of(const Path& folder, std::string_view start) {
  std::vector<Path> entries;
  std::error_code missing;
  for (const Path& entry : std::filesystem::directory_iterator(folder, missing)) {
    if (entry.filename().string().starts_with(start)) entries.push_back(entry);
  }
  return entries;
}

std::vector<Path> site_packages() {
  // This code lies in an environment's bin or lib, or in its site-packages/sunward.
  Dl_info self{};
  dladdr(reinterpret_cast<void*>(&site_packages), &self);
  std::error_code missing;
  const Path file = self.dli_fname != nullptr ? self.dli_fname : "";
  const Path root =
      (file.is_absolute() ? file : std::filesystem::read_symlink("/proc/self/exe", missing))
          .parent_path()
          .parent_path();
  std::vector<Path> sites = entries_of(root / "lib", "python3");
  if (const char* python = std::getenv("SUNWARD_PYTHON"); python != nullptr && *python != '\0') {
    const Path environment = std::filesystem::absolute(python).parent_path().parent_path();
    std::ranges::copy(entries_of(environment / "lib", "python3"), std::back_inserter(sites));
  }
  for (Path& site : sites) site /= "site-packages";
  sites.push_back(root);
  return sites;
}

}  // namespace sunward::cuda
