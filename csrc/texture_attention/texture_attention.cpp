// Softmax pooling of each face's texels and a token. Lanes are texels.
#include "runtime/parallel.h"
#include "texture_attention/pieces.h"

namespace meshseg::texture {
namespace {

constexpr int64_t kFacesPerRun = 512;  // as in native.py

Floats exp(Floats x) { return simd::exp2(x * simd::kLog2e); }

template <int kChannels>
struct Head {
  Floats direction[Pieces<kChannels>::kSlots], token[Pieces<kChannels>::kSlots], token_logit;

  Head(const Problem& problem, const Pieces<kChannels>& pieces, int head) {
    for (int c = 0; c < pieces.channels(); ++c) {
      direction[c] = simd::splat(problem.directions[head * pieces.channels() + c]);
      token[c] = simd::splat(problem.token[c]);
    }
    token_logit = pieces.logits(direction, Floats{}, token);
  }
};

// One head's softmax over the pieces of a long face so far.
struct Running {
  float top;
  double weight, sums[kMaxChannels];
};

// `pooled` is [F, H, C]. `stats` is [F, H, 2]: the largest logit, and the reciprocal of the sum.
template <int kChannels>
class Forward {
 public:
  Forward(const Problem& problem, int64_t begin, int64_t end, float* pooled, float* stats)
      : problem_(problem), pieces_(problem, begin, end), pooled_(pooled), stats_(stats) {}

  void run() {
    while (pieces_.next()) {
      simd::Ints has_token{};
      for (int i = 0; i < pieces_.count; ++i) has_token[i] = -pieces_.pieces[i].first;
      for (int index = 0; index < problem_.heads; ++index) {
        const Head<kChannels> head(problem_, pieces_, index);
        find_logits(head);
        sum(head, has_token);
        write(index);
      }
    }
  }

 private:
  static constexpr int kSlots = Pieces<kChannels>::kSlots;

  void find_logits(const Head<kChannels>& head) {
    Floats highest[kLanes];
    for (Floats& x : highest) x = head.token_logit;
    for (int v = 0, count = pieces_.vector_count; v < count; ++v) {
      const auto& vector = pieces_.vectors[v];
      logits_[v] = pieces_.logits(head.direction, vector.padding, vector.x);
      highest[vector.piece] = simd::max(logits_[v], highest[vector.piece]);
    }
    top_ = simd::combine_each(highest, [](Floats a, Floats b) { return simd::max(a, b); });
  }

  void sum(const Head<kChannels>& head, simd::Ints has_token) {
    const int channels = pieces_.channels();
    Floats weights[kLanes], sums[kSlots][kLanes];
#pragma GCC unroll 16
    for (int i = 0; i < kLanes; ++i) {
      weights[i] = Floats{};
      for (int c = 0; c < channels; ++c) sums[c][i] = Floats{};
    }
    const auto* vectors = pieces_.vectors.get();
    simd::for_powers(
        pieces_.vector_count,
        [&](int64_t v) { return (logits_[v] - top_[vectors[v].piece]) * simd::kLog2e; },
        [&](int64_t v, Floats w) { logits_[v] = w; });
    for (int64_t v = 0, count = pieces_.vector_count; v < count; ++v) {
      const int64_t piece = vectors[v].piece;
      const Floats w = logits_[v];
      weights[piece] += w;
      for (int c = 0; c < channels; ++c) sums[c][piece] += w * vectors[v].x[c];
    }
    const Floats w = has_token ? exp(head.token_logit - top_) : Floats{};
    weight_ = w + simd::sum_each(weights);
    for (int c = 0; c < channels; ++c) sums_[c] = w * head.token[c] + simd::sum_each(sums[c]);
  }

  void write(int head) {
    const int channels = pieces_.channels();
    const Floats inverse = 1.f / weight_;
    Floats means[kSlots];
    for (int c = 0; c < channels; ++c) means[c] = sums_[c] / weight_;
    for (int i = 0; i < pieces_.count; ++i) {
      const Piece piece = pieces_.pieces[i];
      const int64_t slot = piece.face * problem_.heads + head;
      if (piece.first && piece.last) {
        for (int c = 0; c < channels; ++c) pooled_[slot * channels + c] = means[c][i];
        stats_[2 * slot] = top_[i], stats_[2 * slot + 1] = inverse[i];
      } else {
        add_to_long_face(i, head, slot);
      }
    }
  }

  __attribute__((noinline)) void add_to_long_face(int i, int head, int64_t slot) {
    const int channels = pieces_.channels();
    running_.resize(problem_.heads);
    Running& face = running_[head];
    if (pieces_.pieces[i].first) face = {top_[i], 0, {}};
    const float top = std::max(face.top, top_[i]);
    const double old = std::exp(double{face.top} - top), added = std::exp(double{top_[i]} - top);
    face.top = top;
    face.weight = face.weight * old + weight_[i] * added;
    for (int c = 0; c < channels; ++c) {
      face.sums[c] = face.sums[c] * old + sums_[c][i] * added;
      pooled_[slot * channels + c] = face.sums[c] / face.weight;
    }
    stats_[2 * slot] = top, stats_[2 * slot + 1] = 1 / face.weight;
  }

  const Problem problem_;
  Pieces<kChannels> pieces_;
  float *pooled_, *stats_;
  Floats logits_[Pieces<kChannels>::kMostVectors];  // and then their weights
  Floats top_, weight_, sums_[kSlots];              // lanes are pieces
  std::vector<Running> running_;
};

struct Results {
  const float *pooled, *stats, *grad;
};

// With w the softmax weight of x, y the output and g its gradient, the logit's gradient is
// s = w g·(x - y). Then x gets w g + s direction, and the direction gets s (x - y): the s sum to 0,
// so subtracting y changes nothing but the rounding.
template <int kChannels>
class Backward {
 public:
  Backward(const Problem& problem, int64_t begin, int64_t end, Results results, float* grad_texels)
      : problem_(problem),
        pieces_(problem, begin, end),
        results_(results),
        grad_texels_(grad_texels) {}

  // `partial` is [H + 1, C]: this run's share of the directions' and the token's gradients.
  void run(double* partial) {
    const int channels = pieces_.channels();
    std::fill_n(partial, (problem_.heads + 1) * channels, 0.0);
    while (pieces_.next()) {
      for (int index = 0; index < problem_.heads; ++index) {
        const Head<kChannels> head(problem_, pieces_, index);
        Floats grad_direction[kSlots], grad_token[kSlots];
        add_tokens(head, load_faces(index), grad_direction, grad_token);
        add_texels(head, index == 0, grad_direction);
        for (int c = 0; c < channels; ++c) {
          partial[index * channels + c] += total(grad_direction[c]);
          partial[problem_.heads * channels + c] += total(grad_token[c]);
        }
      }
    }
  }

 private:
  static constexpr int kSlots = Pieces<kChannels>::kSlots;

  static double total(Floats x) {
    double sum = 0;
    for (int lane = 0; lane < kLanes; ++lane) sum += x[lane];
    return sum;
  }

  // Returns which pieces have the token.
  simd::Ints load_faces(int head) {
    const int channels = pieces_.channels();
    simd::Ints has_token{};
    for (int i = 0; i < pieces_.count; ++i) {
      const int64_t slot = pieces_.pieces[i].face * problem_.heads + head;
      has_token[i] = -pieces_.pieces[i].first;
      top_[i] = results_.stats[2 * slot], inverse_[i] = results_.stats[2 * slot + 1];
      for (int c = 0; c < channels; ++c) {
        y_[c][i] = results_.pooled[slot * channels + c];
        g_[c][i] = results_.grad[slot * channels + c];
      }
    }
    return has_token;
  }

  void add_tokens(const Head<kChannels>& head, simd::Ints has_token, Floats* grad_direction,
                  Floats* grad_token) const {
    const Floats w = exp(head.token_logit - simd::load(top_)) * simd::load(inverse_);
    Floats s{};
    for (int c = 0; c < pieces_.channels(); ++c)
      s += simd::load(g_[c]) * (head.token[c] - simd::load(y_[c]));
    s *= w;
    for (int c = 0; c < pieces_.channels(); ++c) {
      grad_direction[c] = has_token ? s * (head.token[c] - simd::load(y_[c])) : Floats{};
      grad_token[c] = has_token ? w * simd::load(g_[c]) + s * head.direction[c] : Floats{};
    }
  }

  void add_texels(const Head<kChannels>& head, bool first_head, Floats* grad_direction) {
    const int channels = pieces_.channels(), count = pieces_.vector_count;
    const auto* vectors = pieces_.vectors.get();
    for (int v = 0; v < count; ++v)
      weights_[v] =
          pieces_.logits(head.direction, vectors[v].padding, vectors[v].x) - top_[vectors[v].piece];
    simd::for_powers(
        count, [&](int64_t v) { return weights_[v] * simd::kLog2e; },
        [&](int64_t v, Floats w) { weights_[v] = w * inverse_[vectors[v].piece]; });
    for (int v = 0; v < count; ++v) {
      const auto& vector = pieces_.vectors[v];
      Floats offset[kSlots], s{};
      for (int c = 0; c < channels; ++c) {
        offset[c] = vector.x[c] - y_[c][vector.piece];
        s += g_[c][vector.piece] * offset[c];
      }
      slopes_[v] = s *= weights_[v];
      for (int c = 0; c < channels; ++c) grad_direction[c] += s * offset[c];
    }
    for (int v = 0; grad_texels_ && v < count; ++v) {
      const auto& vector = pieces_.vectors[v];
      float* target = grad_texels_ + vector.row * channels;
      for (int c = 0; c < channels; ++c) {
        const Floats d = weights_[v] * g_[c][vector.piece] + slopes_[v] * head.direction[c];
        for (int lane = 0, at = c; lane < vector.count; ++lane, at += channels)
          target[at] = first_head ? d[lane] : target[at] + d[lane];
      }
    }
  }

  const Problem problem_;
  Pieces<kChannels> pieces_;
  const Results results_;
  float* grad_texels_;
  float top_[kLanes] = {}, inverse_[kLanes] = {}, y_[kSlots][kLanes] = {}, g_[kSlots][kLanes] = {};
  Floats weights_[Pieces<kChannels>::kMostVectors], slopes_[Pieces<kChannels>::kMostVectors];
};

template <class Body>
void with_channels(int channels, Body body) {
  if (channels < 1 || channels > kMaxChannels)
    throw std::invalid_argument("texels must have 1 to 64 channels");
  if (channels == 3) return body(std::integral_constant<int, 3>{});
  if (channels == 4) return body(std::integral_constant<int, 4>{});
  body(std::integral_constant<int, 0>{});
}

void texture_attention_forward(const Context& context, Rows texels, const int64_t* offsets,
                               const float* directions, const float* token, int64_t rows,
                               int64_t faces, int heads, int channels, float* pooled,
                               float* stats) {
  const Problem problem{texels, offsets, directions, token, rows, heads, channels};
  with_channels(channels, [&](auto known) {
    parallel_for(context, faces, kFacesPerRun, [&](int64_t begin, int64_t end) {
      Forward<decltype(known)::value>(problem, begin, end, pooled, stats).run();
    });
  });
}

void texture_attention_backward(const Context& context, Rows texels, const int64_t* offsets,
                                const float* directions, const float* token, int64_t rows,
                                int64_t faces, int heads, int channels, const float* pooled,
                                const float* stats, const float* grad, float* grad_texels,
                                double* partials) {
  const Problem problem{texels, offsets, directions, token, rows, heads, channels};
  with_channels(channels, [&](auto known) {
    parallel_for(context, faces, kFacesPerRun, [&](int64_t begin, int64_t end) {
      double* partial = partials + begin / kFacesPerRun * (heads + 1) * channels;
      Backward<decltype(known)::value>(problem, begin, end, {pooled, stats, grad}, grad_texels)
          .run(partial);
    });
  });
}

}  // namespace

MESHSEG_EXPORT(texture_attention_forward);
MESHSEG_EXPORT(texture_attention_backward);

}  // namespace meshseg::texture
