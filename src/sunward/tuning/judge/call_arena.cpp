#include "sunward/tuning/judge/call_arena.h"

#include <fcntl.h>
#include <sys/mman.h>

#include <algorithm>

#include "sunward/core/base/integers.h"
#include "sunward/core/base/parallel.h"
#include "sunward/core/base/topology.h"

namespace sunward {
namespace {

constexpr int64_t kFileBytes = int64_t{1} << 40;
constexpr int64_t kBatchBytes = 512 << 20;
constexpr int64_t kLine = 64;
constexpr int64_t kPage = 4096;

}  // namespace

int64_t total_bytes(const std::vector<Port>& ports) {
  int64_t total = 0;
  for (const Port& port : ports) total += port.byte_size();
  return total;
}

SharedFile::SharedFile()
    : file_(checked(memfd_create("sunward", MFD_CLOEXEC | MFD_ALLOW_SEALING),
                    "make a file in memory")) {
  checked(ftruncate(file_.get(), kFileBytes), "size a file in memory");
  checked(fcntl(file_.get(), F_ADD_SEALS, F_SEAL_SHRINK | F_SEAL_GROW | F_SEAL_SEAL),
          "seal a file in memory");
}

CallArena::Region::Region(std::vector<Port> all) : ports(std::move(all)) {
  for (const Port& port : ports) {
    offsets.push_back(stride);
    stride += round_up(port.byte_size() + std::clamp(port.byte_size() / 16, kLine, kPage), kLine);
  }
}

CallArena::CallArena(const SharedFile& file, const Signature& signature, int64_t most_calls)
    : inputs_(signature.inputs), parameters_(signature.parameters), outputs_(signature.outputs) {
  capacity_ =
      std::clamp<int64_t>(kBatchBytes / (inputs_.stride + outputs_.stride + 1), 1, most_calls);
  inputs_.start = round_up(parameters_.stride, kPage);
  // A page before the outputs guards the first.
  outputs_.start = round_up(inputs_.start + (capacity_ * inputs_.stride), kPage) + kPage;
  bytes_ = round_up(outputs_.start + (capacity_ * outputs_.stride), kPage);
  if (bytes_ > kFileBytes) throw InputError("the problem's arrays take more than 1 TiB");
  void* memory = mmap(nullptr, bytes_, PROT_READ | PROT_WRITE, MAP_SHARED, file.descriptor(), 0);
  checked(memory == MAP_FAILED ? -1 : 0, "map the problem's arrays");
  memory_ = static_cast<std::byte*>(memory);
}

CallArena::~CallArena() {
  madvise(memory_, bytes_, MADV_REMOVE);
  munmap(memory_, bytes_);
}

Dims CallArena::layout() const {
  Dims words{bytes_};
  for (const Region* region : {&inputs_, &parameters_, &outputs_}) {
    words.insert(words.end(),
                 {std::ssize(region->ports), region == &parameters_ ? 0 : region->stride});
    for (size_t i = 0; i < region->ports.size(); ++i)
      words.insert(words.end(), {region->start + region->offsets[i], region->ports[i].byte_size()});
  }
  return words;
}

std::byte* CallArena::place(const Region& region, int64_t call, size_t port) const {
  return memory_ + region.start + (call * region.stride) + region.offsets.at(port);
}

void CallArena::write_parameters(const ForeignArrays& values) const {
  for (size_t i = 0; i < values.size(); ++i) values[i].read(place(parameters_, 0, i));
}

void CallArena::write_inputs(int64_t call, const ForeignArrays& values) const {
  for (size_t i = 0; i < values.size(); ++i) values[i].read(place(inputs_, call, i));
}

void CallArena::fill_outputs(int64_t calls, std::byte value) const {
  constexpr int64_t kPiece = 2 << 20;
  std::byte* start = memory_ + outputs_.start - kPage;
  const int64_t bytes = kPage + (calls * outputs_.stride);
  parallel_for(ceil_div(bytes, kPiece), default_threads(), [&](int64_t piece) {
    std::fill_n(start + (piece * kPiece), std::min(kPiece, bytes - (piece * kPiece)), value);
  });
}

std::optional<size_t> CallArena::overrun_output(int64_t calls, std::byte value) const {
  const std::byte* guard = memory_ + outputs_.start - kPage;
  const auto is_intact_until = [&](const std::byte* end) {
    return std::count(guard, end, value) == end - guard;
  };
  if (!is_intact_until(guard + kPage)) return 0;
  const size_t count = outputs_.ports.size();
  for (int64_t call = 0; call < calls; ++call) {
    for (size_t i = 0; i < count; ++i) {
      guard = place(outputs_, call, i) + outputs_.ports[i].byte_size();
      if (!is_intact_until(i + 1 < count ? place(outputs_, call, i + 1)
                                         : place(outputs_, call + 1, 0)))
        return i;
    }
  }
  return std::nullopt;
}

ForeignArrays CallArena::outputs(int64_t call) const {
  Dims addresses;
  for (size_t i = 0; i < outputs_.ports.size(); ++i)
    addresses.push_back(reinterpret_cast<int64_t>(place(outputs_, call, i)));
  return arrays_at(outputs_.ports, 0, addresses);
}

}  // namespace sunward
