#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <string_view>

#include "sunward/error.h"

namespace sunward {

/// SOL-ExecBench's statuses.
enum class Status : uint8_t {
  passed,
  invalid_reference,
  incorrect_shape,
  incorrect_numerical,
  incorrect_dtype,
  runtime_error,
  compile_error,
  timeout,
  reward_hack,
};

/// Such as "INCORRECT_SHAPE".
std::string_view name_of(Status status);
std::optional<Status> parse_status(std::string_view name);

/// Ends a contest with a verdict. `cause` is one word that tells apart the faults of one status,
/// such as "crash" and "memory".
class Fault : public Error {
 public:
  Fault(Status status, std::string cause, const std::string& message)
      : Error("{}", message), status(status), cause(std::move(cause)) {}

  Status status;
  std::string cause;
};

/// Whatever goes wrong in `action` is not the candidate's fault.
template <class Action>
auto for_baseline(const Action& action) {
  try {
    return action();
  } catch (const Fault& fault) {
    if (fault.status == Status::invalid_reference) throw;
    throw Fault(Status::invalid_reference, "baseline",
                fmt::format("the baseline failed: {}", fault.what()));
  }
}

}  // namespace sunward
