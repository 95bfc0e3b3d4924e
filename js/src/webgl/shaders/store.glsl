// Fills a result, four elements to a texel, from the `element` of the shader before it.
void main() {
  vec4 elements = vec4(0);
  for (int i = 0; i < 4; i++) elements = vec4(elements.yzw, element(own_texel() * 4 + i));
  result = floatBitsToUint(elements);
}
