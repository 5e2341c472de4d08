// What the generated dispatcher entries use.
#pragma once

#include <ATen/core/boxing/impl/boxing.h>
#include <ATen/core/op_registration/adaption.h>
#include <torch/library.h>

#include "core/aten/launch/fallback.h"
#include "core/aten/launch/pointwise.h"
#include "core/aten/launch/rowwise.h"
#include "core/aten/launch/structured.h"

namespace npukit::aten {

template <class Result>
Result Unbox(Stack results) {
  return c10::impl::PopResult<Result>::call(results);
}

}  // namespace npukit::aten
