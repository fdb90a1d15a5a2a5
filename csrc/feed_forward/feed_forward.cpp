// All of a narrow transformer block after its attention, on the CPU: three layers and two norms.
// A few rows go through all five while they are in the cache.
#include "linear/layer.h"
#include "residual_norm/norm.h"
#include "runtime/pages.h"
#include "runtime/parallel.h"

namespace meshseg {
namespace {

using linear::kRows;
using linear::row_of;

// The biases of `output` and `contract` are added by the norms.
struct Layers {
  linear::Layer output, expand, contract;
  norm::Parameters first_norm, second_norm;

  // `next` walks through the parameters, which lie end to end in the order of FeedForwardWeights in
  // reference.py.
  Layers(const float* next, int width, int hidden, float eps) {
    const auto take = [&](int count) { return std::exchange(next, next + count); };
    output = {take(width * width), nullptr, width, width, linear::kNone};
    first_norm = {take(width), take(width), take(width), width, eps};
    expand = {take(hidden * width), take(hidden), width, hidden, linear::kRelu};
    contract = {take(width * hidden), nullptr, hidden, width, linear::kNone};
    second_norm = {take(width), take(width), take(width), width, eps};
  }
};

// What `count` rows have between the layers, one matrix after another.
template <class T>
struct Between {
  T *projected, *normalised, *contracted, *expanded;

  Between(T* data, int count, int width)
      : projected(data),
        normalised(projected + count * width),
        contracted(normalised + count * width),
        expanded(contracted + count * width) {}
};

// `saved` has 3 * width + hidden numbers for each row, or is null.
void feed_forward(const Context& context, const float* x, const float* attended,
                  const float* parameters, int64_t rows, int width, int hidden, float eps,
                  float* saved, float* out) {
  const Layers layers(parameters, width, hidden, eps);
  const linear::Forward output(layers.output), expand(layers.expand), contract(layers.contract);
  const int saved_width = 3 * width + hidden;
  prepare_result(out, rows, width);
  prepare_result(saved, rows, saved_width);
  parallel_for(context, rows, 4 * kRows, [&](int64_t begin, int64_t end) {
    thread_local Block scratch;
    scratch.reserve(kRows, saved_width);
    norm::Norm first_norm(layers.first_norm), second_norm(layers.second_norm);
    linear::for_tiles(begin, end, rows, [&](int64_t first, int count, int next) {
      Lookahead ahead(output.steps(count) + expand.steps(count) + contract.steps(count));
      for (const float* matrix : {x, attended, static_cast<const float*>(out)})
        ahead.add(row_of(matrix, first + count, width), next * width);
      ahead.add(row_of(saved, first + count, saved_width), next * saved_width);
      const Between<float> at(saved ? row_of(saved, first, saved_width) : scratch.data, count,
                              width);
      output(row_of(attended, first, width), count, nullptr, at.projected, nullptr, ahead);
      first_norm.forward({row_of(x, first, width), at.projected, first, count}, at.normalised);
      expand(at.normalised, count, nullptr, at.expanded, nullptr, ahead);
      contract(at.expanded, count, nullptr, at.contracted, nullptr, ahead);
      second_norm.forward({at.normalised, at.contracted, first, count}, row_of(out, first, width));
    });
  });
}

// `sums` has a row for each run: its share of the parameters' gradients, in their order. `run` is
// a multiple of kRows, so that the tiles are those of the forward pass.
void feed_forward_backward(const Context& context, const float* x, const float* attended,
                           const float* parameters, int64_t rows, int width, int hidden, float eps,
                           const float* saved, const float* grad, float* grad_x,
                           float* grad_attended, int64_t run, float* sums, int sum_count) {
  if (run % kRows) throw std::invalid_argument("a run must be whole tiles");
  const Layers layers(parameters, width, hidden, eps);
  const linear::Backward output(layers.output), expand(layers.expand), contract(layers.contract);
  const int saved_width = 3 * width + hidden;
  for (float* result : {grad_x, grad_attended}) prepare_result(result, rows, width);
  parallel_for(context, rows, run, [&](int64_t begin, int64_t end) {
    thread_local Block scratch;
    scratch.reserve(kRows, saved_width);
    norm::Norm first_norm(layers.first_norm), second_norm(layers.second_norm);
    float* share = row_of(sums, begin / run, sum_count);
    std::fill_n(share, sum_count, 0.f);
    const auto sums_of = [&](const float* parameter) { return share + (parameter - parameters); };
    linear::for_tiles(begin, end, rows, [&](int64_t first, int count, int next) {
      Lookahead ahead(output.steps(count) + expand.steps(count) + contract.steps(count));
      for (const float* matrix :
           std::initializer_list<const float*>{x, attended, grad, grad_x, grad_attended})
        ahead.add(row_of(matrix, first + count, width), next * width);
      ahead.add(row_of(saved, first + count, saved_width), next * saved_width);
      const Between<const float> at(row_of(saved, first, saved_width), count, width);
      const Between<float> d(scratch.data, count, width);
      second_norm.backward({at.normalised, at.contracted, first, count}, row_of(grad, first, width),
                           d.normalised, d.contracted, sums_of(layers.second_norm.branch_bias));
      contract(at.expanded, count, nullptr, d.contracted, {{d.expanded, hidden}},
               sums_of(layers.contract.weight), nullptr, ahead);
      expand(at.normalised, count, at.expanded, d.expanded, {{d.normalised, width}, true},
             sums_of(layers.expand.weight), sums_of(layers.expand.bias), ahead);
      first_norm.backward({row_of(x, first, width), at.projected, first, count}, d.normalised,
                          row_of(grad_x, first, width), d.projected,
                          sums_of(layers.first_norm.branch_bias));
      output(row_of(attended, first, width), count, nullptr, d.projected,
             {{row_of(grad_attended, first, width), width}}, sums_of(layers.output.weight), nullptr,
             ahead);
    });
  });
}

}  // namespace

MESHSEG_EXPORT(feed_forward);
MESHSEG_EXPORT(feed_forward_backward);

}  // namespace meshseg
