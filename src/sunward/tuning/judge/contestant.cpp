#include "sunward/tuning/judge/contestant.h"

#include <algorithm>

namespace sunward {
namespace {

// As in embedded/solution_host.h and the Python package's worker.
enum SolutionRequest : uint8_t { kPrepare, kReserve, kUpload, kCall, kDownload };

}  // namespace

Contestant::Contestant(const Entry& entry, const WorkerLimits& limits, const SharedFile& file)
    : entry_(entry), worker_(entry.invocation, limits, file.descriptor()) {}

std::string Contestant::prepare(const CallArena& arena, const Signature& signature,
                                const std::string& recipe) {
  constexpr size_t kLongestWord = 200;
  arena_ = &arena;
  ports_ = signature.outputs;
  reserved_ = 0;
  const Dims layout = arena.layout();
  const std::string_view layout_bytes(reinterpret_cast<const char*>(layout.data()),
                                      layout.size() * sizeof(int64_t));
  const std::string word = worker_.ask({kPrepare}, {layout_bytes, recipe}).bytes;
  processes_ = entry_.compiles_late ? std::nullopt : std::optional(worker_.usage().processes);
  return printable(word.substr(0, kLongestWord));
}

void Contestant::reserve(int64_t calls) {
  if (calls > reserved_) worker_.ask({kReserve, reserved_ = calls});
}

Contestant::Turn Contestant::run(int64_t calls, bool cold) {
  if (entry_.on_device) worker_.ask({kUpload, calls, cold ? 1 : 0});
  const Worker::Reply reply = worker_.ask({kCall, calls});
  // Nanoseconds on the device, whether it called the reference, and the outputs' addresses.
  Dims words = reply.words();
  words.resize(std::max<size_t>(words.size(), 2));
  addresses_.assign(words.begin() + 2, words.end());
  if (entry_.on_device) addresses_ = worker_.ask({kDownload, calls}).words();
  if (calls > 0) refuse_new_processes();
  return {reply.seconds, 1e-9 * static_cast<double>(words[0]), words[1] != 0};
}

void Contestant::refuse_new_processes() {
  const ProcessGroup::Usage usage = worker_.usage();
  const int count = usage.processes;
  resident_bytes_ = usage.resident_bytes;
  if (count > processes_.value_or(count))
    throw Fault(Status::runtime_error, "processes", "it forked, and left a process behind");
  processes_ = processes_.value_or(count);
}

ForeignArrays Contestant::outputs(int64_t call) const {
  if (entry_.writes_in_place) return arena_->outputs(call);
  const size_t first = std::min(call * ports_.size(), addresses_.size());
  return arrays_at(ports_, worker_.speaker(), std::span(addresses_).subspan(first));
}

}  // namespace sunward
