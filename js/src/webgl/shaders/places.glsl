// Where elements are. A texture is a list of texels, in rows of 2^ROW_BITS.

// Innermost first, with the strides of up to four operands.
uniform int rank;
uniform int sizes[MAX_AXES];
uniform ivec4 strides[MAX_AXES];
uniform ivec4 origins;

out uvec4 result;

int own_texel() {
  return int(gl_FragCoord.y) << ROW_BITS | int(gl_FragCoord.x);
}

uvec4 load_bits(usampler2D list, int index) {
  return texelFetch(list, ivec2(index & ((1 << ROW_BITS) - 1), index >> ROW_BITS), 0);
}

vec4 load(usampler2D list, int index) {
  return uintBitsToFloat(load_bits(list, index));
}

Wide load_wide(usampler2D list, int index) {
  return wide_from_bits(load_bits(list, index).x, 0.0);
}

// The offsets of the element with this number. Numbers past the last element wrap around.
ivec4 place_of(int number) {
  ivec4 place = origins;
  for (int axis = 0; axis < rank; axis++) {
    int outer = number / sizes[axis];
    place += (number - outer * sizes[axis]) * strides[axis];
    number = outer;
  }
  return place;
}
