// The kinds of solution that solution_host.h runs. contest/native_solution.h writes their recipes.
#pragma once

#include <spawn.h>
#include <sys/wait.h>

#include "solution_arrays.h"

namespace {

using Words = std::vector<const char*>;

class Solution {
 public:
  virtual ~Solution() = default;
  virtual bool prepare(Words recipe, Arrays& arrays) = 0;
  virtual bool call(void** arrays) = 0;
  virtual const char* device_name() {
#ifdef SUNWARD_ON_DEVICE
    return device.name();
#else
    return "";
#endif
  }
};

class Library final : public Solution {
 public:
  bool prepare(Words command, Arrays& arrays) override {
    // The loader would take an earlier workload's library for one of the same name.
    static int builds = 0;
    char path[4096];
    snprintf(path, sizeof path, "%s/solution%d-%d.so", getenv("TMPDIR"), getpid(), ++builds);
    command.insert(command.end(), {"-o", path, nullptr});
    if (!build(command)) return fail("COMPILE_ERROR compiler\nit does not compile:");
    void* library = dlopen(path, RTLD_NOW);
    unlink(path);
    if (library == nullptr) return fail("COMPILE_ERROR linker\n%s", dlerror());
    call_ = (Function)dlsym(library, "sunward_call");
    return is_silent(((Function)dlsym(library, "sunward_prepare"))(arrays.of_call(0)));
  }

  bool call(void** arrays) override { return is_silent(call_(arrays)); }

 private:
  using Function = const char* (*)(void**);

  static bool is_silent(const char* complaint) {
    return complaint == nullptr || fail("RUNTIME_ERROR launch\n%s", complaint);
  }

  static bool build(const Words& command) {
    posix_spawn_file_actions_t files;
    posix_spawn_file_actions_init(&files);
    posix_spawn_file_actions_addclose(&files, 0);
    pid_t child = 0;
    int status = 1;
    if (posix_spawn(&child, command[0], &files, nullptr, (char**)command.data(), environ) == 0)
      waitpid(child, &status, 0);
    return status == 0;
  }

  Function call_ = nullptr;
};

class Artifact final : public Solution {
 public:
  ~Artifact() override {
    if (model_ != nullptr) entry("destroy").call<int>(model_);
    if (library_ != nullptr) dlclose(library_);
  }

  bool prepare(Words recipe, Arrays& arrays) override {
    char path[4096];
    snprintf(path, sizeof path, "%s/model.so", recipe[0]);
    library_ = dlopen(path, RTLD_NOW);
    if (library_ == nullptr) return fail("RUNTIME_ERROR launch\n%s", dlerror());
    prefix_ = recipe[1];
    const std::vector<long> counts = numbers_in(recipe[2]);
    input_count_ = counts[1];
    places_ = numbers_in(recipe[3]);
    sizes_ = numbers_in(recipe[4]);
    arguments_.resize(places_.size());
    run_ = entry("run");
    snprintf(path, sizeof path, "%s/weights.safetensors", recipe[0]);
    return is_ok(entry("create").call<int>(path + 0, (int)counts[0], &model_)) &&
           is_ok(entry("workspace_size").call<int>(model_, sizes_.data(), &workspace_bytes_)) &&
           arrays.allocate(workspace_bytes_, &workspace_);
  }

  bool call(void** arrays) override {
    for (size_t i = 0; i < places_.size(); ++i) arguments_[i] = arrays[places_[i]];
    return is_ok(run_.call<int>(model_, sizes_.data(), arguments_.data(),
                                arguments_.data() + input_count_, workspace_, workspace_bytes_,
                                nullptr));
  }

  const char* device_name() override {
    const Entry name = entry("device_name");
    return name.address != nullptr ? name.call<const char*>(model_) : "";
  }

 private:
  static std::vector<long> numbers_in(const char* text) {
    std::vector<long> numbers;
    for (char* rest = (char*)text; *rest != '\0';) numbers.push_back(strtol(rest, &rest, 10));
    return numbers;
  }

  Entry entry(const char* name) const {
    char symbol[256];
    snprintf(symbol, sizeof symbol, "%s_%s", prefix_, name);
    return {dlsym(library_, symbol), name};
  }

  bool is_ok(int status) const {
    if (status == 0) return true;
    return fail("RUNTIME_ERROR launch\n%s", entry("status_message").call<const char*>(status));
  }

  void* library_ = nullptr;
  const char* prefix_ = "";
  void* model_ = nullptr;
  Entry run_{};
  long input_count_ = 0;
  std::vector<long> places_, sizes_;
  std::vector<void*> arguments_;
  void* workspace_ = nullptr;
  size_t workspace_bytes_ = 0;
};

#ifdef SUNWARD_ON_OPENCL
class OpenClKernel final : public Solution {
 public:
  bool prepare(Words recipe, Arrays& arrays) override {
    count_ = arrays.count();
    const char* end = recipe[0] + strlen(recipe[0]);
    Kernel shape;
    if (!device.load({"run", recipe[0], end}, &kernel_) ||
        !device.load({"sunward_shape", recipe[0], end}, &shape)) {
      return blame("COMPILE_ERROR compiler");
    }
    void* sizes = nullptr;
    const size_t one[] = {1, 1, 1};
    return arrays.allocate(sizeof sizes_, &sizes) &&
           device.launch_on_buffers(shape, &sizes, 1, one, nullptr) &&
           device.read(sizes_, {sizes}, sizeof sizes_);
  }

  bool call(void** arrays) override {
    return device.launch_on_buffers(kernel_, arrays, count_, sizes_,
                                    sizes_[3] != 0 ? sizes_ + 3 : nullptr) ||
           blame("RUNTIME_ERROR launch");
  }

 private:
  static bool blame(const char* verdict) { return fail("%s\n%s", verdict, strdup(failure)); }

  Kernel kernel_;
  long count_ = 0;
  size_t sizes_[6] = {};
};
#endif

Solution* make_solution(const char* kind) {
#ifdef SUNWARD_ON_OPENCL
  if (strcmp(kind, "opencl") == 0) return new OpenClKernel;
#endif
  return strcmp(kind, "artifact") == 0 ? (Solution*)new Artifact : new Library;
}

}  // namespace
