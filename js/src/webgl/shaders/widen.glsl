// One pass of window.glsl that is not the last.
void main() {
  int number = own_texel();
  ivec4 place = place_of(number);
  int count = min((channels - place.y) / span, FAN_IN);
  Wide spans = add_spans(wide(0.0, 0.0), number, place, place.y, count);
  result = floatBitsToUint(vec4(spans, window_sum(number, place)));
}
