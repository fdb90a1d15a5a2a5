// Faces cut into pieces, kLanes pieces at a time, as one flat list of vectors of texels.
//
// Loops over that list do not branch on a face's length, and what is done once for a face is done
// for kLanes of them in one vector.
#pragma once

#include <cmath>

#include "runtime/lanes.h"
#include "texture_attention/planes.h"

namespace meshseg::texture {

using simd::Floats;
using simd::kLanes;

struct Problem {
  Rows texels;              // [N, C], uint8 or float32
  const int64_t* offsets;   // [F + 1]
  const float* directions;  // [H, C]
  const float* token;       // [C]
  int64_t rows;
  int heads, channels;

  Segment texels_of(int64_t face) const { return segment_at(offsets, face, rows); }
};

struct Piece {
  int64_t face;
  bool first, last;  // of its face. The token goes with the first
};

template <int kChannels>
class Pieces {
 public:
  static constexpr int kSlots = kChannels ? kChannels : kMaxChannels;
  static constexpr int kMostVectors = kPiece;  // kLanes pieces of kPiece / kLanes

  struct Vector {
    Floats padding;    // 0 for a texel, and minus infinity past the piece's end
    Floats x[kSlots];  // 0 past the end, so that a neighbour's NaN stays in its own face
    int64_t row;
    int piece, count;
  };

  Pieces(const Problem& problem, int64_t begin, int64_t end)
      : vectors(new Vector[kMostVectors]),
        problem_(problem),
        planes_(problem.texels, problem.channels, problem.texels_of(end - 1).end),
        face_(begin),
        end_(end) {}

  int channels() const { return kChannels ? kChannels : problem_.channels; }

  // Moves on to the next pieces. Returns whether there are any.
  bool next() {
    for (count = vector_count = 0; count < kLanes && face_ < end_; ++count) {
      const Segment texels = problem_.texels_of(face_);
      const int size = clamp<int64_t>(texels.size() - done_, 0, kPiece);
      const bool last = done_ + size >= texels.size();
      pieces[count] = {face_, done_ == 0, last};
      if (size) add_vectors(texels.begin + done_, size);
      done_ = last ? 0 : done_ + size;
      face_ += last;
    }
    return count > 0;
  }

  Floats logits(const Floats* direction, Floats padding, const Floats* x) const {
    for (int c = 0; c < channels(); ++c) padding += direction[c] * x[c];
    return padding;
  }

  Piece pieces[kLanes];
  const std::unique_ptr<Vector[]> vectors;
  int count = 0, vector_count = 0;

 private:
  void add_vectors(int64_t row, int size) {
    const float* planes = planes_.view(row, size);
    for (int i = 0; i < size; i += kLanes) {
      Vector& vector = vectors[vector_count++];
      const simd::Ints valid = simd::lane_numbers() < size - i;
      vector.padding = valid ? Floats{} : simd::splat(-INFINITY);
      for (int c = 0; c < channels(); ++c)
        vector.x[c] = valid ? simd::load(planes + c * Planes<kChannels>::kStride + i) : Floats{};
      vector.row = row + i, vector.piece = count, vector.count = std::min(kLanes, size - i);
    }
  }

  const Problem problem_;
  Planes<kChannels> planes_;
  int64_t face_, end_, done_ = 0;
};

}  // namespace meshseg::texture
