// One pass of window.glsl that is not the last.
void main() {
  int number = own_texel();
  ivec4 place = place_of(number);
  int count = min((channels - place.y) / span, FAN_IN);
  result = vec4(add_spans(wide(0.0, 0.0), number, place, place.y, count), window_sum(number, place));
}
