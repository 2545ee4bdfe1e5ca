#pragma once

#include <nanobind/nanobind.h>

namespace sunward::python {

/// Adds the generator of troublesome inputs, for the code that runs frameworks and references.
void bind_trouble(nanobind::module_& module);

}  // namespace sunward::python
