#include "sunward/tuning/judge/foreign_array.h"

#include <sys/uio.h>

#include <algorithm>
#include <cerrno>
#include <cstring>

#include "sunward/core/base/integers.h"
#include "sunward/core/base/parallel.h"
#include "sunward/core/base/topology.h"
#include "sunward/tuning/judge/fault.h"

namespace sunward {

ForeignArray ForeignArray::own(const Array& array) {
  return {array.type(), array.size(), 0, reinterpret_cast<int64_t>(array.data())};
}

ForeignArray ForeignArray::at(const Port& port, pid_t process, int64_t address) {
  return {port.type, element_count(port.dims), process, address};
}

void ForeignArray::read(int64_t first, int64_t count, std::byte* to) const {
  const size_t bytes = count * size_of(type);
  if (bytes == 0) return;
  auto* from = reinterpret_cast<void*>(static_cast<uint64_t>(address) + (first * size_of(type)));
  if (process == 0) {
    std::memcpy(to, from, bytes);
    return;
  }
  const iovec here{to, bytes};
  const iovec there{from, bytes};
  errno = EFAULT;  // For a part that could not be read.
  if (process_vm_readv(process, &here, 1, &there, 1, 0) == static_cast<ssize_t>(bytes)) return;
  throw Fault(Status::runtime_error, "unreadable",
              fmt::format("an array could not be read from its process: {}", std::strerror(errno)));
}

void ForeignArray::read(std::byte* to) const {
  constexpr int64_t kPiece = 1 << 22;
  if (size <= kPiece) return read(0, size, to);
  parallel_for(ceil_div(size, kPiece), default_threads(), [&](int64_t piece) {
    const int64_t first = piece * kPiece;
    read(first, std::min(kPiece, size - first), to + (first * size_of(type)));
  });
}

ForeignArrays arrays_at(const std::vector<Port>& ports, pid_t process,
                        std::span<const int64_t> addresses) {
  if (addresses.size() < ports.size())
    throw Fault(Status::reward_hack, "protocol", "it did not say where its outputs are");
  ForeignArrays arrays;
  for (const Port& port : ports)
    arrays.push_back(ForeignArray::at(port, process, addresses[arrays.size()]));
  return arrays;
}

}  // namespace sunward
