//! What input costs, in units of one uncached input token.

/// Reading the prompt cache.
const CACHE_READ: f64 = 0.1;
/// Writing it, which every new token of a conversation does.
const CACHE_WRITE: f64 = 1.25;

/// The cost of `input` tokens, of which `cached` are read from the prompt cache and the rest are written to it.
pub fn input_cost(input: u64, cached: u64) -> f64 {
    let cached = cached.min(input);
    cached as f64 * CACHE_READ + (input - cached) as f64 * CACHE_WRITE
}
