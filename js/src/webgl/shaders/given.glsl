// The caller's statistics, as the summaries of summarize.glsl.
uniform usampler2D mean;
uniform usampler2D variance;

void main() {
  ivec4 place = place_of(own_texel());
  result = uvec4(0, load_bits(mean, place.x).x, 0, load_bits(variance, place.y).x);
}
