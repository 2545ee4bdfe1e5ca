#pragma once

#include <string>

#include "sunward/tuning/suites/problem.h"

// The source around a C++, CUDA or OpenCL solution, and starters for people to fill in.

namespace sunward::suites {

/// problem.h: macros for the sizes and, but for OpenCL, the declarations of `run` and `prepare`.
std::string problem_header(const Task& task, Target language);
/// Includes that and `solution`, and gives them the form that library_recipe describes.
std::string library_shim(const Task& task, Target language, const std::string& solution);
/// One text for an OpenCL driver, as opencl_recipe describes it.
std::string opencl_program(const Task& task, std::string solution);

std::string source_starter(const Task& task, Target language);
/// For a problem that has no Python of its own.
std::string python_starter(const Task& task);

}  // namespace sunward::suites
