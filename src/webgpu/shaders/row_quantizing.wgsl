// Quantizes the whole row that a team holds. A block lies in BLOCK_SLOTS slots of `u.block_members`
// neighbouring members, so each member has a share in BLOCKS of them.

// The largest magnitude of a quad's results, in y's own bits.
fn largest_in(quad: vec4<u32>) -> u32 {
  if Y_PER_WORD == 1u { return largest_of(quad & vec4(~SIGN)); }
  let own = select(quad, quad.xyxy, NARROWS != 0u);
  return largest_of(max(own << vec4(1u), own << vec4(17u))) >> 17u;
}

var<private> divisors: array<u32, BLOCKS>;

#if HAS_GIVEN_SCALE

fn find_divisors(shuffled: u32) { divisors[0] = scales_word(scales_of(u.origin)); }

#else

var<workgroup> shared_largest: array<atomic<u32>, 2u * WORKGROUP>;

fn find_divisors(shuffled: u32) {
  var largest = array<u32, BLOCKS>();
#for slot SLOTS
  largest[$slotu / BLOCK_SLOTS] = max(largest[$slotu / BLOCK_SLOTS], largest_in(held[$slot]));
#end
#if HAS_SUBGROUPS
#each distance 1u 2u 4u 8u 16u 32u
  if $distance < min(shuffled, u.block_members) {
#for block BLOCKS
    largest[$block] = max(largest[$block], subgroupShuffleXor(largest[$block], $distance));
#end
  }
#end
#endif
  if u.block_members > shuffled {
    let own = BLOCKS * (piece.invocation >> firstTrailingBit(u.block_members));
    atomicStore(&shared_largest[piece.invocation], 0u);
    atomicStore(&shared_largest[WORKGROUP + piece.invocation], 0u);
    workgroupBarrier();
    if (piece.invocation & (shuffled - 1u)) == 0u {
#for block BLOCKS
      atomicMax(&shared_largest[own + $blocku], largest[$block]);
#end
    }
    workgroupBarrier();
#for block BLOCKS
    largest[$block] = atomicLoad(&shared_largest[own + $blocku]);
#end
  }
  let leads = (piece.member & (u.block_members - 1u)) == 0u;
#for block BLOCKS
  divisors[$block] = divisor_of_block(exact_magnitude(largest[$block], Y_TYPE));
  if leads & is_filled($blocku * BLOCK_SLOTS) {
    write_scale(piece.row, start_of($blocku * BLOCK_SLOTS) >> firstTrailingBit(u.block), divisors[$block]);
  }
#end
}

#endif

// Four results: the first of a quad's, or the rest.
fn four_of(quad: vec4<u32>, word: u32) -> vec4<f32> {
  if Y_PER_WORD == 1u { return bitcast<vec4<f32>>(quad); }
  return widen_words(select(quad.xy, quad.zw, word != 0u), Y_TYPE);
}

fn word_of_values(slot: u32) -> i32 { return (values_of(piece.row) + i32(start_of(slot))) >> 2u; }

fn store_quantized(transform: Transform, shuffled: u32) {
  hold_results(transform);
#if KEEPS_Y
#for slot SLOTS
  if is_filled($slotu) { store_results($slotu, Results(held[$slot], vec4(0u), true)); }
#end
#endif
  find_divisors(shuffled);
  var pending = 0u;
#for slot SLOTS
  if is_filled($slotu) {
    let divisor = divisors[$slotu / BLOCK_SLOTS];
    // A block's own divisor is NaN if any of its results is.
    if is_plain_divisor(divisor) & (HAS_GIVEN_SCALE == 0u || exact_magnitude(largest_in(held[$slot]), Y_TYPE) < INFINITY) {
#for word VALUE_WORDS
      set_values_word(word_of_values($slotu) + $word, quantized(four_of(held[$slot], $wordu), divisor));
#end
    } else {
      pending |= ((1u << VALUE_WORDS) - 1u) << (VALUE_WORDS * $slotu);
    }
  }
#end
  for (; pending != 0u; pending &= pending - 1u) {
    let slot = firstTrailingBit(pending) / VALUE_WORDS;
    let word = firstTrailingBit(pending) % VALUE_WORDS;
    var divisor = 0u;
#for block BLOCKS
    divisor = select(divisor, divisors[$block], slot / BLOCK_SLOTS == $blocku);
#end
    set_values_word(word_of_values(slot) + i32(word), quantized_carefully(four_of(held_in(slot), word), divisor));
  }
}
