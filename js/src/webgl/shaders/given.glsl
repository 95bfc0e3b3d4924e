// The caller's statistics, as the summaries of summarize.glsl.
uniform sampler2D mean;
uniform sampler2D variance;

void main() {
  ivec4 place = place_of(own_texel());
  result = vec4(0, load(mean, place.x).x, 0, load(variance, place.y).x);
}
