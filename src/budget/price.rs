//! What input costs: in units of one uncached input token, and in money where a model's price is known.

/// Reading the prompt cache.
const CACHE_READ: f64 = 0.1;
/// Writing it, which every new token of a conversation does.
const CACHE_WRITE: f64 = 1.25;
/// What most models charge for output.
const OUTPUT: f64 = 5.0;
/// Prices are listed for so many tokens.
const LISTED_TOKENS: f64 = 1e6;

/// The cost of `input` tokens, of which `cached` are read from the prompt cache and the rest are written to it.
pub fn input_cost(input: u64, cached: u64) -> f64 {
    let cached = cached.min(input);
    cached as f64 * CACHE_READ + (input - cached) as f64 * CACHE_WRITE
}

pub(crate) fn output_cost(tokens: u64) -> f64 {
    tokens as f64 * OUTPUT
}

/// US dollars for a million tokens.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) struct Price {
    /// For input that the prompt cache does not hold yet, with any charge for writing it there.
    pub new: f64,
    pub cached: f64,
    pub output: f64,
    pub step: Option<PriceStep>,
}

/// A request of more than `tokens` costs `factor` times as much, for all of its input.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) struct PriceStep {
    pub tokens: u64,
    pub factor: f64,
    pub output_factor: f64,
}

impl Price {
    /// The dollars for `input` tokens, of which `cached` are read from the prompt cache, and for `output`.
    pub fn of(&self, input: u64, cached: u64, output: u64) -> f64 {
        self.of_calls(1, input, cached, output)
    }

    /// The same for the sums of so many `calls` of about one size.
    pub fn of_calls(&self, calls: u64, input: u64, cached: u64, output: u64) -> f64 {
        let step = self.step.filter(|step| input / calls.max(1) > step.tokens);
        let (factor, output_factor) = step.map_or((1.0, 1.0), |step| (step.factor, step.output_factor));
        factor * self.below_step(input, cached, 0) + output_factor * self.below_step(0, 0, output)
    }

    /// Dollars in the units of [`input_cost`], where a new token costs what writing it to the cache does.
    pub fn in_tokens(&self, usd: f64) -> f64 {
        usd * LISTED_TOKENS / self.new.max(f64::MIN_POSITIVE) * CACHE_WRITE
    }

    pub fn below_step(&self, input: u64, cached: u64, output: u64) -> f64 {
        let cached = cached.min(input);
        (cached as f64 * self.cached + (input - cached) as f64 * self.new + output as f64 * self.output) / LISTED_TOKENS
    }
}
