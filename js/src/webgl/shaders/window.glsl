// Sums of squares over LRN's windows. The operands of a place are x and the channel.
//
// A wide window is summed in passes, one for each digit of its length in base FAN_IN. After each, an
// element's texel holds the sum over the `span` channels from its own on (xy), and the sum over as
// much of its window as the digits so far cover (zw).
uniform usampler2D x;
uniform usampler2D sums;
uniform int span;
uniform int channels;
uniform int below;
uniform int above;
// From one channel to the next, in x and in `sums`.
uniform int x_step;
uniform int sums_step;

// Adds `count` spans, starting at channel `first`, of the pixel that has this element.
Wide add_spans(Wide total, int number, ivec4 place, int first, int count) {
  for (int i = 0; i < count; i++) {
    int away = first + i * span - place.y;
    if (span == 1) {
      Wide value = load_wide(x, place.x + away * x_step);
      total = add(total, multiply(value, value));
    } else {
      total = add(total, load(sums, number + away * sums_step).xy);
    }
  }
  return total;
}

Wide window_sum(int number, ivec4 place) {
  int first = max(place.y - below, 0);
  int taps = min(place.y + above + 1, channels) - first;
  Wide so_far = span == 1 ? wide(0.0, 0.0) : load(sums, number).zw;
  return add_spans(so_far, number, place, first + taps % span, taps / span % FAN_IN);
}
