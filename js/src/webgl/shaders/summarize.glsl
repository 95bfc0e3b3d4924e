// One level of a reduction tree: merges FAN_IN parts of a group, each of `span` elements.
//
// A summary is (exponent, pivot, offset, spread), the last three measured in the frame x * 2^-exponent,
// where the largest magnitude is near 1. The pivot is the float nearest to the mean, and the offset the
// rest of the mean. The spread is the variance, the mean square or the mean magnitude.

// x itself if `span` is 1, and otherwise the level below.
uniform usampler2D source;
uniform int statistic;
uniform int group_length;
uniform int span;

const int L1_NORM = 0;
const int MOMENTS = 2;

vec4 summary_of(Wide x) {
  if (statistic == MOMENTS) return vec4(x.y, x.x, 0, 0);
  return vec4(x.y, 0, 0, statistic == L1_NORM ? abs(x.x) : x.x * x.x);
}

// Kahan's sum, as (total, excess).
vec2 add_long(vec2 sum, float term) {
  float corrected = fence(fence(term) - sum.y);
  float total = fence(sum.x + corrected);
  return vec2(total, fence(fence(total - sum.x) - corrected));
}

void main() {
  int parts = (group_length - 1) / span + 1;
  int nodes = (parts - 1) / FAN_IN + 1;
  int group = own_texel() / nodes;
  int first = (own_texel() - group * nodes) * FAN_IN;
  int count = min(parts - first, FAN_IN);
  int remaining = group_length - first * span;

  vec4 own[FAN_IN];
  float exponent = EXPONENT_OF_ZERO;
  for (int i = 0; i < count; i++) {
    int number = group * parts + first + i;
    own[i] = span == 1 ? summary_of(load_wide(source, place_of(number).x)) : load(source, number);
    exponent = max(exponent, own[i].x);
  }

  // The first round, around the first part's pivot, only finds the pivot for the second.
  float pivot = scaled(own[0].y, own[0].x - exponent);
  float offset = 0.0;
  float mean_square;
  for (int turn = int(statistic != MOMENTS); turn < 2; turn++) {
    pivot = fence(pivot + offset);
    vec2 distances = vec2(0);
    vec2 squares = vec2(0);
    int elements = 0;
    for (int i = 0; i < count; i++) {
      vec4 part = own[i];
      int size = min(remaining - elements, span);
      float change = part.x - exponent;
      float gap = fence(fence(scaled(part.y, change) - pivot) + scaled(part.z, change));
      float spread = scaled(part.w, statistic == L1_NORM ? change : 2.0 * change);
      distances = add_long(distances, float(size) * gap);
      squares = add_long(squares, float(size) * (gap * gap + spread));
      elements += size;
    }
    offset = fence(distances.x / float(elements));
    mean_square = fence(squares.x / float(elements));
  }
  result = floatBitsToUint(vec4(exponent, pivot, offset, mean_square - offset * offset));
}
