#pragma once

#include "sunward/error.h"

namespace sunward::agent {

/// Something that a plan may not do. Whoever knows the line adds it.
class PlanFault : public InputError {
 public:
  using InputError::InputError;

  PlanFault at(int own_line) && {
    line = own_line;
    return std::move(*this);
  }

  int line = 0;
};

/// A fault that every value of the same types would give, so the checker can find it by samples.
class TypeFault : public PlanFault {
 public:
  using PlanFault::PlanFault;
};

}  // namespace sunward::agent
