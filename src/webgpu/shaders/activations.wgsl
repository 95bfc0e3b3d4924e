// Each activation of core/activations.hpp, under the name that the table of options gives it: a
// constant that holds its number. None lets anything overflow, since compilers assume that numbers
// are finite.

// e^-|y|
fn decay(y: vec4<f32>) -> vec4<f32> { return exp(-min(abs(y), vec4(87.0))); }

fn logistic(y: vec4<f32>) -> vec4<f32> {
  let small = decay(y);
  return select(vec4(1.0), small, y < vec4(0.0)) / (1.0 + small);
}

// A comparison may take a subnormal number for zero.
fn is_negative(y: vec4<f32>) -> vec4<bool> { return bitcast<vec4<u32>>(y) > vec4(SIGN); }

// Beyond this both GELUs are 0 or y.
const TAIL = vec4(12.0);

// A NaN may come out as any number. `kind` is a constant, so only one branch is compiled.
fn activation_of(y: vec4<f32>, kind: u32) -> vec4<f32> {
#if silu
  if kind == silu {
    // Comparing bits keeps a compiler from making this a maximum, which would lose a NaN.
    let least = 0xc3480000u;  // -200
    let is_low = bitcast<vec4<u32>>(y) - least <= vec4((SIGN | INFINITY) - least);
    let bounded = select(y, vec4(-200.0), is_low);
    let small = exp(-abs(bounded));
    return max(bounded, bounded * small) * (1.0 / (1.0 + small));
  }
#endif
#if sigmoid
  if kind == sigmoid {
    return logistic(y);
  }
#endif
#if tanh
  if kind == tanh {
    let near = clamp(y, -TAIL, TAIL);
    let small = decay(near + near);
    let far = (1.0 - small) / (1.0 + small);
    // Near 0 the quotient would cancel, so Taylor's series takes over.
    let square = near * near;
    let series = 1.0 + square * (-1.0 / 3.0 + square * (2.0 / 15.0 - square * (17.0 / 315.0)));
    return select(sign(near) * far, near * series, square < vec4(1.0 / 64.0));
  }
#endif
#if relu
  if kind == relu {
    return select(y, vec4(0.0), is_negative(y));
  }
#endif
#if leaky_relu
  if kind == leaky_relu {
    // A steep slope makes a normal number of a subnormal one, which is therefore lifted first.
    let bits = bitcast<vec4<u32>>(y);
    let of_subnormal = fence4(vec4<f32>(bits & vec4(FRACTION)) * (u.factor * 0x1p-49f)) * -0x1p-100f;
    let sloped = select(y * u.factor, of_subnormal, (bits & vec4(INFINITY)) == vec4(0u));
    return select(y, sloped, is_negative(y));
  }
#endif
#if gelu
  if kind == gelu {
    let near = min(abs(y), TAIL);
    let t = 1.0 / (1.0 + 0.25 * near);
    var fit = vec4(-0.09209644);
#each term 0.34335337 -0.26905048 0.28168196 0.025569675 0.11159613 0.098945776
    fit = fma(fit, t, vec4($term));
#end
    let tail = decay(0.5 * near * near) * t * fit;
    return max(y, -TAIL) * select(1.0 - tail, tail, y < vec4(0.0));
  }
#endif
#if gelu_tanh
  if kind == gelu_tanh {
    let near = clamp(y, -TAIL, TAIL);
    return max(y, -TAIL) * logistic(1.5957691 * near * (1.0 + 0.044715 * near * near));
  }
#endif
  return y;
}

fn activated_by(y: vec4<f32>, kind: u32) -> vec4<f32> {
  if kind == 0u { return y; }
  let value = activation_of(y, kind);
#if silu
  if kind == silu { return value; }  // Its products keep a NaN.
#endif
  return select(value, y, (bitcast<vec4<u32>>(y) & vec4(~SIGN)) > vec4(INFINITY));
}
