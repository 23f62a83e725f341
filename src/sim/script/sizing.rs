//! Gives a script the sizes that the provider reported. A transcript lacks the system prompt, the tools and much that an
//! agent injects, and the simulator's tokens are not the model's.

use serde_json::json;

use super::Script;
use crate::import::Missing;
use crate::sim::{FILLER, Input, Step, Turn};

/// A history that shrinks to less than this many percent has been compacted by its agent.
const COMPACTED_PERCENT: u64 = 80;
/// Less growth than this says nothing of the size of a token, and a ratio outside these bounds is a flaw in the file.
const MIN_GROWTH: u64 = 2_000;
const SCALES: (f64, f64) = (0.5, 4.0);
/// Missing history is stood in for by results of this size.
const RESULT_TOKENS: u64 = 2_000;

#[derive(Clone, Copy, Debug)]
pub struct Sizing {
    /// The model's tokens for each of the simulator's.
    pub scale: f64,
    /// In the model's tokens.
    pub missing: Missing,
    /// The turns before this one stand in for missing history, and are not played.
    pub first_turn: usize,
}

impl Default for Sizing {
    fn default() -> Self {
        Self { scale: 1.0, missing: Missing::default(), first_turn: 0 }
    }
}

impl Script {
    /// Adds what the first request lacks, and finds the scale at which the history grows as it did.
    pub fn size_as_recorded(&mut self) -> Sizing {
        let size = |turn: usize| self.conversation.tokens_at(turn, self.api);
        let Some((first, usage)) = self.measured.first().copied() else { return Sizing::default() };
        let (mut recorded, mut simulated) = (0, 0);
        for run in self.measured.chunk_by(|(_, before), (_, after)| after * 100 >= before * COMPACTED_PERCENT) {
            if let Some((start, peak)) = run.first().zip(run.iter().max_by_key(|(_, tokens)| *tokens)) {
                recorded += peak.1 - start.1;
                simulated += size(peak.0).saturating_sub(size(start.0));
            }
        }
        let scale =
            if simulated < MIN_GROWTH { 1.0 } else { (recorded as f64 / simulated as f64).clamp(SCALES.0, SCALES.1) };
        let missing = Missing::of(usage.saturating_sub((size(first) as f64 * scale) as u64));
        let filler = |tokens: u64| FILLER.repeat((tokens as f64 / scale) as usize);
        self.conversation.system += &filler(missing.prompt);
        let step = |nth: u64| Step {
            id: format!("missing_{nth}"),
            name: "missing".into(),
            input: Input::Json(json!({})),
            result: format!("{nth}{}", filler(RESULT_TOKENS.min(missing.history - nth * RESULT_TOKENS))),
            failed: false,
        };
        let results = (0..missing.history.div_ceil(RESULT_TOKENS)).map(step);
        let mut turns: Vec<Turn> = results.map(|step| Turn { calls: vec![step], ..Turn::default() }).collect();
        if let Some(first) = turns.first_mut() {
            first.user.push("Begin.".into());
            turns.push(Turn { text: "Done.".into(), ..Turn::default() });
        }
        let first_turn = turns.len();
        self.times.splice(0..0, turns.iter().map(|_| None));
        self.conversation.turns.splice(0..0, turns);
        Sizing { scale, missing, first_turn }
    }
}
