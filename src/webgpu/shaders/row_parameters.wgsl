// The values of a weight, a bias or an operand that go with a quad of x.

// How one lies along a row.
const CONSTANT = 0u;    // The same throughout a run, or absent.
const QUADS = 1u;
const WIDE_QUADS = 2u;  // Float32, beside a 16-bit x.
const NARROW_QUADS = 3u;  // 16 bits, beside a float32 sum.

struct Words {
  low: vec4<u32>,
  high: vec4<u32>,
}

// The values for a quad of x, of which float32 has only the first four.
struct Eight {
  low: vec4<f32>,
  high: vec4<f32>,
}

#present parameter weight bias addend x_scale scale shift
fn $parameter_words(run: i32, quad: i32, dtype: i32, form: u32) -> Words {
  if form == CONSTANT { return Words(vec4($parameter_word(word_of(run, dtype))), vec4(0u)); }
  if form == QUADS { return Words($parameter_quad(quad_of(run) + quad), vec4(0u)); }
  if form == NARROW_QUADS {
    let at = (run >> 1u) + 2 * quad;
    return Words(vec4($parameter_word(at), $parameter_word(at + 1), 0u, 0u), vec4(0u));
  }
  let low = (run >> 2u) + 2 * quad;
  return Words($parameter_quad(low), $parameter_quad(low + 1));
}
#end

fn widen_quad(quad: vec4<u32>) -> Eight {
  if PER_WORD == 1u { return Eight(bitcast<vec4<f32>>(quad), vec4(0.0)); }
  return Eight(widen_pairs(quad.xy), widen_pairs(quad.zw));
}

fn values_in(words: Words, constant: f32, form: u32) -> Eight {
  if form == CONSTANT { return Eight(vec4(constant), vec4(constant)); }
  if form == QUADS && PER_WORD == 2u { return widen_quad(words.low); }
  if form == NARROW_QUADS { return Eight(widen_words(words.low.xy, i32(PARAMETER_DTYPE)), vec4(0.0)); }
  return Eight(tamed4(words.low), tamed4(words.high));
}

#present operand x_scale scale shift
fn $operand_eight(spot: Spot) -> Eight {
  let run = $operand_of(spot.run);
  let words = $operand_words(run, spot.quad, $operand_TYPE, $operand_FORM);
  return values_in(words, element_in(words.low.x, run, $operand_TYPE), $operand_FORM);
}
#end
