#pragma once

#include <nanobind/nanobind.h>

namespace sunward::python {

/// The checker of web plans, and the agent over a browser that Python drives.
void bind_agent(nanobind::module_& module);

}  // namespace sunward::python
