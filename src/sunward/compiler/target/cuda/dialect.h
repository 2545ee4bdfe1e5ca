#pragma once

#include "sunward/compiler/target/simt/dialect.h"

namespace sunward::cuda {

const simt::Dialect& dialect();

}  // namespace sunward::cuda
