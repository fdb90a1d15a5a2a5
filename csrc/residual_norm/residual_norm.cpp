// Bias, dropout, residual and layer norm on the CPU.
#include "residual_norm/norm.h"
#include "runtime/pages.h"
#include "runtime/parallel.h"

namespace meshseg::norm {
namespace {

void residual_norm_forward(const Context& context, const float* x, const float* branch,
                           const float* branch_bias, const float* weight, const float* bias,
                           float* out, const int64_t* seed, int64_t rows, int columns,
                           int threshold, float scale, float eps, int run) {
  const Parameters layer{branch_bias, weight, bias, columns, eps, seed, threshold, scale};
  prepare_result(out, rows, columns);
  parallel_for(context, rows, run, [&](int64_t begin, int64_t end) {
    const int64_t start = begin * columns;
    Norm(layer).forward({x + start, branch + start, begin, end - begin}, out + start);
  });
}

// `sums` is [runs, 3, columns]: each run's share of the gradients of branch_bias, weight and bias.
void residual_norm_backward(const Context& context, const float* x, const float* branch,
                            const float* branch_bias, const float* weight, const float* grad,
                            float* dx, float* d_branch, float* sums, const int64_t* seed,
                            int64_t rows, int columns, int threshold, float scale, float eps,
                            int run) {
  const Parameters layer{branch_bias, weight, nullptr, columns, eps, seed, threshold, scale};
  for (float* result : {dx, d_branch}) prepare_result(result, rows, columns);
  parallel_for(context, rows, run, [&](int64_t begin, int64_t end) {
    const int64_t start = begin * columns;
    float* totals = sums + begin / run * 3 * columns;
    std::fill_n(totals, 3 * columns, 0.f);
    Norm(layer).backward({x + start, branch + start, begin, end - begin}, grad + start, dx + start,
                         d_branch + start, totals);
  });
}

}  // namespace

MESHSEG_EXPORT(residual_norm_forward);
MESHSEG_EXPORT(residual_norm_backward);

}  // namespace meshseg::norm
