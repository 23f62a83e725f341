//! How a compaction shares out the window.
//!
//! ```text
//! window = required + room + margin + reserve
//! room   = landing + space for the turns before the next compaction
//! ```
//!
//! The opening, the newest message, pins and tool searches are required. The summary and the carried rules come next,
//! and [`Shares::allot`] fills the rest of the landing in one order.

use crate::budget::{Budget, Share};
use crate::compact::ledger::Parts;

/// A compacted request lands this far up to the first line, so that it can grow for a while.
const LANDING: Share = Share::percent(70);
/// It also leaves this much of what the system prompt leaves of the window under the hard line, as the next summary's head start.
const HEAD_START: Share = Share::percent(30);
/// But it never lands below this much of the room, or of a line that is set far below that.
const MIN_LANDING: Share = Share::percent(40);

/// For the agent's state and for pasted text, the landing stretches this far up to the first line, if that leaves this much of the window.
const STRETCHED: Share = Share::percent(85);
const STRETCHED_HEAD_START: Share = Share::percent(20);
/// Where more turns are kept than was planned, the ledger's large parts still leave this much of the room free.
const FREE_OF_ROOM: Share = Share::percent(12);
/// However little the first line leaves, it stretches to this much of the room.
const MIN_STRETCHED: Share = Share::percent(70);
/// Of the lists' room, this much stays for calls and identifiers whatever the working set wants.
const LEAST_FOR_CALLS: Share = Share::new(1, 4);
/// From a window of this size, nothing takes from the recent turns.
const ROOMY_WINDOW: u64 = 128_000;
/// Pins and tool searches leave this much of the hard line, which is more than [`CRAMPED`].
const BESIDE_RETAINED: Share = Share::new(1, 5);
/// The most of their room for the searches.
pub(super) const TOOL_SEARCHES: Share = Share::new(1, 3);

/// Of the landing.
const SUMMARY: Share = Share::percent(20);
const LEDGER: Share = Share::percent(30);
/// The most for the user's words beyond the ledger's share. With it, those of most long chats fit a window of 32,000.
const SAID: Share = Share::percent(45);
/// They leave room for so many more messages of the usual size, down to this much of the ledger's share. Where the
/// user's words are what fills a small window, keeping more of them would only bring the next summary forward.
const MESSAGES_AHEAD: u64 = 5;
const MIN_CROWDED_LEDGER: Share = Share::new(1, 2);
const MIN_RECENT: Share = Share::percent(20);
const _: () = assert!(SET_SUMMARY.of(100) + LEDGER.of(100) + MIN_RECENT.of(100) <= 100);
/// Chapters get this much of the summary's room on top of it, and what a short summary leaves.
const CHAPTERS: Share = Share::new(1, 2);
/// The most of the landing for a summary whose length the user has set.
const SET_SUMMARY: Share = Share::percent(50);
/// The most of the way to the first line for recent turns whose size the user has set.
const SET_RECENT: Share = Share::percent(90);

/// Rules are carried within the smaller of these shares, of the window and of the room.
const RULES_OF_WINDOW: Share = Share::new(1, 8);
const RULES_OF_ROOM: Share = Share::new(1, 4);
/// A summary that came out longer than was asked is shown up to this much of the room.
const LONGEST_SUMMARY: Share = Share::percent(30);

/// Where the hard line leaves less, keeping to it would cost a summary on every turn. The room then reaches into the
/// reserve: the smaller of these shares, of what the window leaves and of the line.
const RELIEF_OF_REST: Share = Share::new(2, 3);
const RELIEF_OF_LINE: Share = Share::new(1, 3);
/// That is only for a system prompt that takes this much of the line, or where less than the second share is left.
const LARGE_PROMPT: Share = Share::new(1, 2);
const CRAMPED: Share = Share::new(1, 6);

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

/// A summary has time to be written ahead only if the system prompt leaves this much of the window under the hard line.
const ROOM_FOR_HEAD_START: Share = Share::percent(40);
/// About what the headings and the shortest summary take.
const MIN_CHECKPOINT: u64 = 200;

/// Whether the lines leave a summary time to be written before it is needed, beside a system prompt of this size.
pub(super) fn has_head_start(budget: &Budget, prompt: u64) -> bool {
    let room = budget.hard.saturating_sub(budget.margin);
    room.saturating_sub(prompt) >= ROOM_FOR_HEAD_START.of(budget.working_window()).min(room / 2)
}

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
    /// What they may shrink to, for the ledger's large parts.
    pub least_recent: u64,
    working_set: u64,
    landing: u64,
    stretched: u64,
    /// What leaves room for the messages that are expected.
    before_messages: u64,
}

impl Shares {
    /// `required` stays whatever happens, and holds the `prompt`. The `rules` would be carried if there were room for all of them.
    pub fn new(budget: &Budget, (prompt, required): (u64, u64), rules: u64, has_set_summary: bool) -> Self {
        let window = budget.working_window();
        let above_required = |line: u64| line.saturating_sub(budget.margin).saturating_sub(required);
        let is_cramped = above_required(budget.hard) < CRAMPED.of(budget.hard) || prompt > LARGE_PROMPT.of(budget.hard);
        let relief =
            RELIEF_OF_REST.of(above_required(budget.window.usable())).min(RELIEF_OF_LINE.of(budget.hard.max(required)));
        let room = above_required(budget.hard).max(if is_cramped { relief } else { 0 });

        let beside_prompt = window.saturating_sub(prompt);
        let to_first_line = above_required(budget.first_line());
        let is_lowered = window < budget.window.usable();
        let least = MIN_LANDING.of(if is_lowered { room.min(budget.first_line()) } else { room });
        let landing = LANDING.of(to_first_line).min(room.saturating_sub(HEAD_START.of(beside_prompt))).max(least);
        let summary = budget.summary.min(if has_set_summary { SET_SUMMARY } else { SUMMARY }.of(landing));
        let ledger = budget.ledger.min(LEDGER.of(landing));
        let most_rules = RULES_OF_WINDOW.of(window).min(RULES_OF_ROOM.of(room));
        let carried = rules.min(most_rules);
        let asked_for = if budget.keep_is_explicit { SET_RECENT.of(to_first_line) } else { 0 };
        let recent = (landing.max(asked_for) - summary - ledger).saturating_sub(carried).max(MIN_RECENT.of(landing));
        let longest_summary = summary.max(LONGEST_SUMMARY.of(room));
        let least_recent =
            if budget.keep_is_explicit || window >= ROOMY_WINDOW { recent } else { MIN_RECENT.of(landing) }
                .min(budget.keep_recent);
        let stretched = STRETCHED.of(to_first_line).min(room.saturating_sub(STRETCHED_HEAD_START.of(beside_prompt)));
        // With no summary to leave time for, all of the ledger may stretch.
        let least = if has_head_start(budget, prompt) { 0 } else { MIN_STRETCHED.of(room) };
        let (landing, stretched) = (landing.max(least), stretched.max(landing).max(least));
        Self {
            room,
            summary,
            longest_summary,
            ledger,
            rules: most_rules,
            carried,
            recent,
            least_recent,
            working_set: budget.working_set,
            landing,
            stretched,
            before_messages: u64::MAX,
        }
    }

    /// The shares for a user whose messages usually have this size.
    pub fn expecting(self, message: u64) -> Self {
        Self { before_messages: self.room.saturating_sub(MESSAGES_AHEAD * message), ..self }
    }

    /// The room for chapters, beside a summary of this size.
    pub fn chapters(&self, summary: u64) -> u64 {
        (self.summary + CHAPTERS.of(self.summary)).saturating_sub(summary).min(self.summary)
    }

    /// The most for pins and tool searches.
    pub fn room_to_retain(budget: &Budget, required: u64) -> u64 {
        budget.hard.saturating_sub(budget.margin + required + BESIDE_RETAINED.of(budget.hard))
    }

    /// The most that each part of a ledger could get.
    pub fn most(&self) -> Parts {
        let large = self.stretched.saturating_sub(self.least_recent);
        let (said, edited) = (SAID.of(self.landing), large.min(self.working_set));
        Parts { state: self.room, lists: self.ledger, said, pasted: large, edited, read: 0 }
    }

    /// The room for each part of a ledger and for the recent turns, beside a summary of size `told`. `kept` is the size
    /// of the recent turns, once that is settled.
    ///
    /// Each step gives one part up to so much, as long as the whole stays under a line.
    pub fn allot(&self, told: u64, wanted: Parts, kept: Option<u64>) -> (Parts, u64) {
        let mut given = Parts::default();
        let mut recent = kept.unwrap_or(self.least_recent);
        let mut used = told + self.carried + recent;
        let lists = self.before_messages.saturating_sub(used).clamp(MIN_CROWDED_LEDGER.of(self.ledger), self.ledger);
        // The lists have their share even where more turns are kept than was planned.
        let (least, most) = (used + lists, self.room - FREE_OF_ROOM.of(self.room));
        let mut fill = |part: &mut u64, up_to: u64, line: u64| {
            let more = up_to.saturating_sub(*part).min(line.min(most).max(least).saturating_sub(used));
            *part += more;
            used += more;
        };
        fill(&mut given.lists, lists.min(wanted.lists + LEAST_FOR_CALLS.of(self.ledger)), 0);
        fill(&mut given.state, wanted.state, u64::MAX);
        fill(&mut given.pasted, wanted.pasted.min(SAID.of(self.landing)), self.landing);
        // A short summary leaves its room empty, so that the next one is needed later.
        let unused = self.summary.saturating_sub(told);
        fill(&mut given.said, wanted.said, self.landing.min(self.before_messages).saturating_sub(unused));
        fill(&mut given.pasted, wanted.pasted, self.stretched);
        let landing = self.stretched.min(self.landing + given.state);
        fill(&mut given.edited, wanted.edited, landing);
        let landing = landing.saturating_sub(unused);
        fill(&mut recent, kept.unwrap_or(self.recent), landing);
        fill(&mut given.lists, lists, landing);
        fill(&mut given.read, self.ledger.min(self.working_set.saturating_sub(given.edited)), landing);
        (given, recent)
    }

    /// The shares where recent turns of `size` must stay, and the provider accepts up to `accepted` beside what is
    /// required. `None` if that is not enough for them.
    pub fn widened(self, size: u64, accepted: u64) -> Option<Self> {
        // The state gets as much as the lists.
        let needed = size + self.carried + self.summary + 2 * self.ledger;
        let room = accepted.min(needed).max(self.room);
        (size + self.carried + MIN_CHECKPOINT <= room).then(|| {
            if needed - self.ledger <= room { Self { room, ..self } } else { Self { room, ..self }.keeping(size) }
        })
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
