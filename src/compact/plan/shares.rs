//! How a compaction shares out the window. The shares stand together here so that one can see that they add up.
//!
//! ```text
//! window  = required + room + margin + reserve
//! room    = landing + space for the turns before the next compaction
//! landing = summary (20%) + ledger (30%) + carried rules + recent turns (the rest, and at least 20%)
//! ```
//!
//! Pins and tool searches are part of what is required. Pasted text and the working set are **spare**: they take from
//! the recent turns. Pasted text then stretches the landing, and the working set takes from the ledger's identifiers.

use crate::budget::{Budget, Share};
use crate::compact::ledger::Spare;

/// A compacted request lands this far up to the first line, so that it can grow for a while.
const LANDING: Share = Share::percent(70);
/// It also leaves this much of the window under the hard line, as the next summary's head start.
const HEAD_START: Share = Share::percent(30);
/// But it never lands below this much of the room, or of a line that is set far below that.
const MIN_LANDING: Share = Share::percent(40);

/// For pasted text, the landing stretches this far up to the first line, if that leaves this much of the window.
const STRETCHED: Share = Share::percent(85);
const STRETCHED_HEAD_START: Share = Share::percent(20);
/// Where more turns are kept than was planned, what is spare still leaves this much of the room free.
const FREE_OF_ROOM: Share = Share::percent(12);
/// The most of the ledger that the working set takes, and a size beyond which reading files again costs less.
const FOR_WORKING_SET: Share = Share::new(1, 2);
const MAX_WORKING_SET: u64 = 32_000;
/// Pins and tool searches leave this much of the hard line, which is more than [`CRAMPED`].
const BESIDE_RETAINED: Share = Share::new(1, 5);
/// The most of their room for the searches.
pub(super) const TOOL_SEARCHES: Share = Share::new(1, 3);

/// Of the landing.
const SUMMARY: Share = Share::percent(20);
const LEDGER: Share = Share::percent(30);
const MIN_RECENT: Share = Share::percent(20);
const _: () = assert!(SET_SUMMARY.of(100) + LEDGER.of(100) + MIN_RECENT.of(100) <= 100);
/// The most of the landing for a summary whose length the user has set.
const SET_SUMMARY: Share = Share::percent(50);
/// The most of the way to the first line for recent turns whose size the user has set.
const SET_RECENT: Share = Share::percent(90);

/// Rules are carried within the smaller of these shares, of the window and of the room.
const RULES_OF_WINDOW: Share = Share::new(1, 8);
const RULES_OF_ROOM: Share = Share::new(1, 4);
/// A summary that came out longer than was asked is shown up to this much of the room.
const LONGEST_SUMMARY: Share = Share::percent(30);

/// With less room than this share of the hard line, keeping to that line would cost a summary on every turn.
const CRAMPED: Share = Share::new(1, 6);
/// The room then reaches into the reserve: the smaller of these shares, of what the window leaves and of the line.
const RELIEF_OF_REST: Share = Share::new(2, 3);
const RELIEF_OF_LINE: Share = Share::new(1, 4);

/// The last reply is kept together with the message that it answers if both take no more of the room than this.
const LAST_EXCHANGE: Share = Share::percent(60);
/// Of what the last reply leaves, summary and ledger take this much. The rest is for their tags and for counting errors.
const BESIDE_LAST_REPLY: Share = Share::new(1, 2);

/// A digest may stand in for this much of the window if a background summary can mend it, else of the recent turns.
pub(super) const UNSUMMARIZED: Share = Share::new(1, 2);
/// A digest gets at least this much of the summary's room, however long the summary is.
pub(super) const MIN_DIGEST: Share = Share::new(1, 2);
/// A newest message that takes more of the room than this has squeezed the checkpoint.
pub(super) const SQUEEZING: Share = Share::new(1, 2);
/// What is clipped takes this much of the room that the rest leaves, so that the next turns fit too.
pub(super) const CLIPPED: Share = Share::new(3, 5);

/// Sizes, without the safety margin.
#[derive(Clone, Copy)]
pub(super) struct Shares {
    /// What the checkpoint and the recent turns may take together.
    pub room: u64,
    pub summary: u64,
    pub longest_summary: u64,
    pub ledger: u64,
    pub rules: u64,
    /// About what the rules will really take.
    pub carried: u64,
    /// The most for recent turns.
    pub recent: u64,
    /// What they may shrink to, for what is spare.
    pub least_recent: u64,
    landing: u64,
    stretched: u64,
}

impl Shares {
    /// `required` stays whatever happens, and `rules` would be carried if there were room for all of them.
    pub fn new(budget: &Budget, required: u64, rules: u64, has_set_summary: bool) -> Self {
        let window = budget.working_window();
        let above_required = |line: u64| line.saturating_sub(budget.margin).saturating_sub(required);
        let is_cramped = above_required(budget.hard) < CRAMPED.of(budget.hard);
        let relief =
            RELIEF_OF_REST.of(above_required(budget.window.usable())).min(RELIEF_OF_LINE.of(budget.hard.max(required)));
        let room = above_required(budget.hard).max(if is_cramped { relief } else { 0 });

        let to_first_line = above_required(budget.first_line());
        let is_lowered = window < budget.window.usable();
        let least = MIN_LANDING.of(if is_lowered { room.min(budget.first_line()) } else { room });
        let landing = LANDING.of(to_first_line).min(room.saturating_sub(HEAD_START.of(window))).max(least);
        let summary = budget.summary.min(if has_set_summary { SET_SUMMARY } else { SUMMARY }.of(landing));
        let ledger = budget.ledger.min(LEDGER.of(landing));
        let most_rules = RULES_OF_WINDOW.of(window).min(RULES_OF_ROOM.of(room));
        let carried = rules.min(most_rules);
        let asked_for = if budget.keep_is_explicit { SET_RECENT.of(to_first_line) } else { 0 };
        let recent = (landing.max(asked_for) - summary - ledger).saturating_sub(carried).max(MIN_RECENT.of(landing));
        let longest_summary = summary.max(LONGEST_SUMMARY.of(room));
        let least_recent =
            if budget.keep_is_explicit { recent } else { MIN_RECENT.of(landing) }.min(budget.keep_recent);
        let stretched =
            STRETCHED.of(to_first_line).min(room.saturating_sub(STRETCHED_HEAD_START.of(window))).max(landing);
        Self {
            room,
            summary,
            longest_summary,
            ledger,
            rules: most_rules,
            carried,
            recent,
            least_recent,
            landing,
            stretched,
        }
    }

    /// The most for pins and tool searches.
    pub fn room_to_retain(budget: &Budget, required: u64) -> u64 {
        budget.hard.saturating_sub(budget.margin + required + BESIDE_RETAINED.of(budget.hard))
    }

    /// The most for what is spare, beside a summary of this size and recent turns of that.
    pub fn spare(&self, summary: u64, recent: u64) -> Spare {
        let fixed = summary + self.ledger + self.carried;
        let most = (self.room - FREE_OF_ROOM.of(self.room)).saturating_sub(fixed + recent);
        let beside_least_recent = |landing: u64| landing.saturating_sub(fixed + self.least_recent).min(most);
        let lent = FOR_WORKING_SET.of(self.ledger);
        Spare {
            pasted: beside_least_recent(self.stretched),
            edited: beside_least_recent(self.landing + lent).min(MAX_WORKING_SET),
            lent,
            leftover: self.leftover(summary, recent).min(self.ledger),
        }
    }

    /// What the landing has left beside a summary of this size and `more`. A short summary leaves its room empty.
    pub fn leftover(&self, summary: u64, more: u64) -> u64 {
        self.landing.saturating_sub(summary.max(self.summary) + self.ledger + self.carried + more)
    }

    pub fn holds_last_exchange(&self, size: u64) -> bool {
        size + self.carried <= LAST_EXCHANGE.of(self.room)
    }

    /// Alone it may take all the room, because the user's next words are most likely about it.
    pub fn holds_last_reply(&self, size: u64) -> bool {
        size + self.carried <= self.room
    }

    /// The shares once recent turns of `size` must stay, apart from the newest user message.
    pub fn keeping(self, size: u64) -> Self {
        let left = BESIDE_LAST_REPLY.of(self.room.saturating_sub(size + self.carried));
        let shrunk = |share: u64| share.min(share * left / (self.summary + self.ledger).max(1));
        let (summary, ledger) = (shrunk(self.summary), shrunk(self.ledger));
        Self { summary, ledger, longest_summary: self.longest_summary.min(left - ledger), ..self }
    }
}
