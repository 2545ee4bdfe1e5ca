// As much of NVRTC as Sunward calls. It gives a kernel's text to the C++ compiler, with our ptx.h.

#include <algorithm>
#include <cstdlib>
#include <cstring>
#include <filesystem>
#include <fstream>
#include <iterator>
#include <string>
#include <string_view>

namespace {

namespace fs = std::filesystem;

struct Program {
  fs::path folder;
  std::string log;
  std::string image;
};

std::string text_of(const fs::path& file) {
  std::ifstream stream(file);
  return {std::istreambuf_iterator(stream), {}};
}

/// A test may claim a real version, as 1000 * major + minor.
int claimed_version() {
  const char* claimed = std::getenv("CUDA_HOST_NVRTC");
  return claimed != nullptr ? std::atoi(claimed) : 0;
}

std::string quoted(const fs::path& path) {
  std::string text = "'";
  for (const char c : path.string()) text += c == '\'' ? "'\\''" : std::string(1, c);
  return text + "'";
}

}  // namespace

extern "C" {

/// Kernels are cached by the version, so it follows the headers.
int nvrtcVersion(int* major, int* minor) {
  const size_t headers = std::hash<std::string>()(text_of(CUDA_HOST_SOURCE "/ptx.h") +
                                                  text_of(CUDA_HOST_SOURCE "/threads.h"));
  *major = claimed_version() / 1000;
  *minor = *major != 0 ? claimed_version() % 1000 : static_cast<int>(headers);
  return 0;
}

int nvrtcCreateProgram(Program** program, const char* source, const char*, int count,
                       const char* const* headers, const char* const* names) {
  std::string folder = fs::temp_directory_path() / "cuda-host-XXXXXX";
  if (mkdtemp(folder.data()) == nullptr) return 1;
  *program = new Program{folder};
  for (int i = 0; i < count; ++i) {
    const fs::path file = fs::path(folder) / names[i];
    fs::create_directories(file.parent_path());
    if (file.filename() != "ptx.h") std::ofstream(file) << headers[i];
  }
  const char* name = std::strstr(source, "kernel_");
  const std::string symbol(name, std::strchr(name, '('));
  std::ofstream(fs::path(folder) / "kernel.cpp")
      << source << "cuda_host::Entry host_entry = entry_of(" << symbol
      << ", [](const u64* arguments) { call(" << symbol << ", arguments); });\n";
  return 0;
}

int nvrtcCompileProgram(Program* program, int count, const char* const* options) {
  const bool has_cache = claimed_version() >= 12009;
  const bool skips_cache = std::count(options, options + count, std::string_view("--no-cache")) > 0;
  if (skips_cache && !has_cache) return 5;
  // A GPU faults on an access that is not aligned. The standard libraries come with the driver's
  // imitation, and linking them again would take half of the time.
  const std::string command =
      "cd " + quoted(program->folder) +
      " && g++ -std=c++17 -O0 -ffp-contract=off -w -shared -fPIC -fno-strict-aliasing "
      "-fsanitize=alignment "
      "-fsanitize-undefined-trap-on-error -D__device__= -D__global__= -D__forceinline__=inline "
      "'-D__launch_bounds__(...)=' -I. -I" +
      quoted(CUDA_HOST_SOURCE) + " kernel.cpp " + quoted(CUDA_HOST_BINARY "/libcuda.so.1") +
      " -pipe -nostdlib -lgcc -o kernel.so >log 2>&1";
  const int status = std::system(command.c_str());
  program->log = text_of(program->folder / "log");
  // The assembler does not run after a hit in the cache, and here everything is one.
  if (claimed_version() != 0 && skips_cache == has_cache)
    program->log += "0 bytes stack frame, 8 bytes spill stores\nptxas info : Used 40 registers\n";
  const std::string library = text_of(program->folder / "kernel.so");
  const size_t bytes = library.size();
  program->image = std::string(reinterpret_cast<const char*>(&bytes), sizeof bytes) + library;
  return status == 0 ? 0 : 6;
}

int nvrtcDestroyProgram(Program** program) {
  fs::remove_all((*program)->folder);
  delete *program;
  return 0;
}

#define GIVES(Name, field)                                    \
  int nvrtcGet##Name##Size(Program* program, size_t* bytes) { \
    *bytes = program->field.size();                           \
    return 0;                                                 \
  }                                                           \
  int nvrtcGet##Name(Program* program, char* to) {            \
    program->field.copy(to, program->field.size());           \
    return 0;                                                 \
  }
GIVES(ProgramLog, log)
GIVES(CUBIN, image)
}
