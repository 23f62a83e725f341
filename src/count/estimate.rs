//! A request's estimate: item by item for a plan, and in sums for a projection. Sums run on from request to request.

use crate::history::{Item, Progress, Role, Size};

/// A request's tokens by part, before calibration.
#[derive(Clone, Debug, Default)]
pub struct Estimate {
    /// The system prompt where it is a field of its own, and the framing of the request.
    pub system: u64,
    /// Tool definitions and the output schema, with the instructions that the provider adds for them.
    pub tools: u64,
    /// Each item, with zeros for what the provider ignores.
    pub items: Vec<Size>,
}

impl Estimate {
    pub fn total(&self) -> u64 {
        self.system + self.tools + self.items.iter().map(Size::total).sum::<u64>()
    }
}

/// An [`Estimate`] in sums.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Tally {
    /// With the leading system items, which may change without losing an anchor.
    pub(super) system: u64,
    pub(super) tools: u64,
    pub(super) items: Sums,
}

#[derive(Clone, Copy, Debug, Default)]
pub(super) struct Sums {
    pub size: Size,
    /// The characters that take two bytes, and those that take more.
    pub non_ascii: (u64, u64),
}

impl Progress for Sums {}

impl Tally {
    pub(super) fn of(items: &[Item], estimate: &Estimate) -> Self {
        let prompt = items.iter().take_while(|item| item.role() == Role::System).count();
        let mut sums = Sums::default();
        items.iter().for_each(|item| sums.add_characters(item));
        estimate.items.iter().skip(prompt).for_each(|size| sums.add_size(*size));
        let system = estimate.system + estimate.items.iter().take(prompt).map(Size::total).sum::<u64>();
        Self { system, tools: estimate.tools, items: sums }
    }

    /// That of a request with nothing but its system prompt, and then the items of `later`.
    pub(super) fn followed_by(self, later: Sums) -> Self {
        let (ours, theirs) = (self.items.non_ascii, later.non_ascii);
        Self { items: Sums { non_ascii: (ours.0 + theirs.0, ours.1 + theirs.1), ..later }, ..self }
    }
}

impl Sums {
    /// Whether the item, or those before it, may stop counting. A running sum cannot take that back.
    pub fn breaks_at(item: &Item) -> bool {
        item.facts.compacts || item.facts.traits().expires
    }

    /// Unless the model `keeps_thinking`, it reads only that which follows the user's last message.
    pub fn add(&mut self, item: &Item, size: Size, keeps_thinking: bool) {
        if item.role() == Role::User && !keeps_thinking {
            self.size.thinking = 0;
        }
        self.add_size(size);
        self.add_characters(item);
    }

    fn add_size(&mut self, size: Size) {
        self.size.text += size.text;
        self.size.media += size.media;
        self.size.thinking += size.thinking;
    }

    fn add_characters(&mut self, item: &Item) {
        self.non_ascii.0 += item.facts.non_ascii.0;
        self.non_ascii.1 += item.facts.non_ascii.1;
    }
}
