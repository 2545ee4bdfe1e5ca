#pragma once

#include <nanobind/nanobind.h>
#include <nanobind/ndarray.h>

#include "sunward/base/array.h"

namespace sunward::python {

/// The package has made it aligned and of native byte order.
using InputArray = nanobind::ndarray<nanobind::ro, nanobind::c_contig, nanobind::device::cpu>;
using OutputArray = nanobind::ndarray<nanobind::numpy>;

/// Borrows the memory, which must outlive the result.
Array view_of(const InputArray& array);

/// Shares the memory, except that bfloat16, which NumPy lacks, becomes float32.
OutputArray to_numpy(Array array);

}  // namespace sunward::python
