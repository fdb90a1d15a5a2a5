// A narrow linear layer on the CPU, with its bias, activation and residual in the same pass.
#include "linear/layer.h"
#include "runtime/pages.h"
#include "runtime/parallel.h"

namespace meshseg::linear {
namespace {

// `bias`, `residual` and `slope` may be null.
void linear_forward(const Context& context, const float* x, const float* weight, int64_t rows,
                    int inputs, int outputs, int activation, const float* bias,
                    const float* residual, float* out, float* slope) {
  const Forward layer({weight, bias, inputs, outputs, activation});
  for (float* result : {out, slope}) prepare_result(result, rows, outputs);
  parallel_for(context, rows, 4 * kRows, [&](int64_t begin, int64_t end) {
    for_tiles(begin, end, rows, [&](int64_t first, int count, int next) {
      Lookahead ahead(layer.steps(count));
      ahead.add(row_of(x, first + count, inputs), next * inputs);
      for (const float* wide : {residual, static_cast<const float*>(out)})
        ahead.add(row_of(wide, first + count, outputs), next * outputs);
      layer(row_of(x, first, inputs), count, row_of(residual, first, outputs),
            row_of(out, first, outputs), row_of(slope, first, outputs), ahead);
    });
  });
}

// `sums` has a row for each run: its share of the weight's gradient, and then of the bias's.
// `grad_x` may be null.
void linear_backward(const Context& context, const float* x, const float* weight, int64_t rows,
                     int inputs, int outputs, int activation, const float* saved, const float* grad,
                     float* grad_x, int64_t run, float* sums) {
  const Backward layer({weight, nullptr, inputs, outputs, activation});
  const int sum_count = outputs * (inputs + 1);
  prepare_result(grad_x, rows, inputs);
  parallel_for(context, rows, run, [&](int64_t begin, int64_t end) {
    float* share = row_of(sums, begin / run, sum_count);
    std::fill_n(share, sum_count, 0.f);
    for_tiles(begin, end, rows, [&](int64_t first, int count, int next) {
      Lookahead ahead(layer.steps(grad_x ? count : 0));
      for (const float* wide : {grad, saved})
        ahead.add(row_of(wide, first + count, outputs), next * outputs);
      for (const float* narrow : {x, static_cast<const float*>(grad_x)})
        ahead.add(row_of(narrow, first + count, inputs), next * inputs);
      layer(row_of(x, first, inputs), count, row_of(saved, first, outputs),
            row_of(grad, first, outputs), {{row_of(grad_x, first, inputs), inputs}}, share,
            share + outputs * inputs, ahead);
    });
  });
}

}  // namespace

MESHSEG_EXPORT(linear_forward);
MESHSEG_EXPORT(linear_backward);

}  // namespace meshseg::linear
