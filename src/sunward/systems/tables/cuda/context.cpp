#include "sunward/systems/tables/cuda/context.h"

#include <chrono>

#include "sunward/core/base/units.h"

namespace sunward::tables::gpu {

Context::Context(Device& device, Pool& pool, const Options& options)
    : device_(device), pool_(pool), options_(options) {
  status_ = zeros(sizeof(unsigned));
}

Memory Context::allocate(int64_t bytes) {
  if (options_.memory_limit > 0 && bytes > options_.memory_limit - *used_bytes_)
    throw MemoryLimitError(
        "the query needs more than its memory limit of {} on the GPU, where nothing spills; raise "
        "the limit, or run it on the CPU",
        bytes_text(options_.memory_limit));
  const Memory block = device_.allocate(bytes);
  peak_bytes_ = std::max(peak_bytes_, *used_bytes_ += bytes);
  return {block.get(), [block, bytes, used = used_bytes_](std::byte*) { *used -= bytes; }};
}

Memory Context::zeros(int64_t bytes) {
  Memory memory = allocate(bytes);
  device_.clear(memory.get(), bytes);
  running_.bytes += bytes;
  return memory;
}

Memory Context::upload(const void* from, int64_t bytes) {
  Memory memory = allocate(bytes);
  device_.upload(memory.get(), from, bytes);
  return memory;
}

void Context::send_strings(std::span<Text> texts) {
  const auto bytes = std::make_shared<std::string>();
  for (const Text& text : texts)
    if (!text.is_inline()) *bytes += text.view();
  if (bytes->empty()) return;
  bytes->append(16, '\0');  // Kernels read whole words.
  const Memory sent = upload(bytes->data(), std::ssize(*bytes));
  auto address = reinterpret_cast<uint64_t>(sent.get());
  strings_[address] = {sent, bytes};
  for (Text& text : texts)
    if (!text.is_inline()) text.tail = std::exchange(address, address + text.size());
  running_.bytes += std::ssize(*bytes);
}

void Context::recall_strings(std::span<Text> texts,
                             std::vector<std::shared_ptr<const void>>& owners) const {
  for (Text& text : texts) {
    if (text.is_inline()) continue;
    const auto& [start, copies] = *std::prev(strings_.upper_bound(text.tail));
    text.tail += reinterpret_cast<uint64_t>(copies.second->data()) - start;
  }
  for (const auto& [start, copies] : strings_) owners.push_back(copies.second);
}

void Context::launch(const Program& program, int64_t blocks, std::span<const uint64_t> arguments) {
  if (blocks == 0) return;
  const double seconds = device_.launch(program, blocks, arguments);
  compiled_ += seconds > 0;
  compiling_.seconds += seconds;
  running_.seconds -= seconds;
}

unsigned Context::take_status() {
  const unsigned bits = download<unsigned>(status_, 1)[0];
  if (bits != 0) device_.clear(status_.get(), sizeof bits);
  // The others may only be its consequences.
  if (bits & kTooWide) throw_too_wide();
  if (bits & kBadCast)
    throw ValueError("conversion failed: a value does not fit the type that it is cast to");
  if (bits & kZeroDivisor) throw ValueError("division by zero Decimal");
  if (bits & kNoCategory) throw ValueError("a category has no name");
  return bits;
}

void Context::as_operator(std::string name, std::string label, const std::function<void()>& work) {
  if (options_.should_stop && options_.should_stop()) throw Interrupted("the query was stopped");
  OperatorReport outer = std::exchange(running_, {std::move(name), std::move(label)});
  const auto start = std::chrono::steady_clock::now();
  try {
    work();
  } catch (const Lack&) {
    // What it has queued is abandoned, and must not fail a later operator.
    device_.clear(status_.get(), sizeof(unsigned));
    running_ = std::move(outer);
    throw;
  }
  const std::chrono::duration<double> taken = std::chrono::steady_clock::now() - start;
  running_.seconds += taken.count();
  running_.is_on_gpu = true;
  outer.seconds -= taken.count();
  add_report(std::exchange(running_, std::move(outer)));
}

std::vector<OperatorReport> Context::reports() const {
  std::vector<OperatorReport> all = reports_;
  if (compiled_ == 0) return all;
  all.push_back(compiling_);
  all.back().label = count_text(compiled_, "kernel") + ", or loading them from the cache";
  all.back().is_on_gpu = true;
  return all;
}

}  // namespace sunward::tables::gpu
