//! What to ask a summarizer for: a form, a length and an output limit that suit each other and the server.

use std::time::Duration;

use crate::budget::{Settings, Share};

/// Nine headings leave too little of a shorter summary for what it has to say.
const MIN_SECTIONED: u64 = 400;
/// Speed never shrinks a summary below this many tokens.
const MIN_LENGTH: u64 = 64;
/// The part of `max_wait` that writing may take. The rest is for reading, and for a model that runs over.
const WRITING_TIME: Share = Share::new(1, 2);
/// Models overshoot a length. One that goes further is cut off, and loses only its last lines.
const OUTPUT_LIMIT: Share = Share::new(3, 2);
/// Words for each token. Paths and numbers take several tokens each.
const WORDS: Share = Share::new(1, 2);
/// A chapter has this much of a summary's words, up to a few lines.
const CHAPTER: Share = Share::new(1, 4);
const MAX_CHAPTER_WORDS: u64 = 120;
/// The tokens of one line of a list, or of one quote.
const LINE: u64 = 30;
/// Each choice takes a weak model a second or two.
const MAX_QUOTES: u64 = 8;
/// Notes leave a third of the summary to the earlier ones, and a small model repeats itself in a longer list.
const NEW_NOTES: Share = Share::new(2, 3);
const MAX_NOTES: u64 = 16;
const MIN_LINES: u64 = 2;
/// Smaller models invent more than they summarize.
const MIN_PARAMETERS: u64 = 1_000_000_000;
/// Smaller models keep to a form only if a schema holds them to it.
const MIN_PARAMETERS_FOR_FREE_TEXT: u64 = 3_000_000_000;
/// Where code adds lines to a summary that has another form, that keeps at most this much of the room.
pub(super) const EARLIER_PROSE: Share = Share::new(2, 3);

/// The time that a server takes for one token.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct Speed {
    pub reading: Duration,
    pub writing: Duration,
}

/// What is known of the model that writes the summary.
#[derive(Clone, Copy, Debug, Default)]
pub(crate) struct Capabilities {
    /// It runs on a server that enforces an output limit and a JSON schema, and is slow enough for both to matter.
    pub is_self_hosted: bool,
    pub parameters: Option<u64>,
    pub speed: Option<Speed>,
    pub max_wait: Duration,
}

impl Capabilities {
    pub(crate) fn is_weak(&self) -> bool {
        self.is_self_hosted && self.parameters.is_some_and(|parameters| parameters < MIN_PARAMETERS)
    }

    pub(super) fn is_small(&self) -> bool {
        let small = MIN_PARAMETERS..MIN_PARAMETERS_FOR_FREE_TEXT;
        self.is_self_hosted && self.parameters.is_some_and(|parameters| small.contains(&parameters))
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Form {
    Sections,
    List,
    /// Sentences of the conversation, which the model chooses and code checks.
    Quotes,
    /// Sentences about each speaker, which the model writes and code checks.
    Notes,
}

impl Form {
    pub fn has_schema(self) -> bool {
        matches!(self, Self::Quotes | Self::Notes)
    }
}

#[derive(Clone, Copy, Debug)]
pub(super) struct SummarySpec {
    pub form: Form,
    /// The length, in the summarizer's tokens.
    pub tokens: u64,
}

impl SummarySpec {
    /// For a summary that has room for `room` tokens.
    pub fn new(room: u64, capabilities: &Capabilities) -> Self {
        let tokens = capabilities.speed.map_or(room, |speed| {
            let within = |wait: Duration| WRITING_TIME.of(wait.div_duration_f64(speed.writing) as u64);
            // Where nobody would wait for even the shortest summary, a short `max_wait` is no reason to skimp.
            let timely = Some(within(capabilities.max_wait)).filter(|tokens| *tokens >= MIN_LENGTH);
            room.min(timely.unwrap_or_else(|| within(Settings::default().max_wait())).max(MIN_LENGTH))
        });
        let prose = Self { form: Form::Sections, tokens }.as_prose();
        if capabilities.is_weak() { Self { form: Form::Quotes, ..prose } } else { prose }
    }

    fn as_prose(self) -> Self {
        Self { form: if self.tokens < MIN_SECTIONED { Form::List } else { Form::Sections }, ..self }
    }

    /// Shortened, if need be, to what can be written within this output limit.
    pub fn within(self, output_limit: u64) -> Self {
        let shortened =
            Self { tokens: self.tokens * output_limit / self.output_limit().max(output_limit).max(1), ..self };
        if self.form.has_schema() { shortened } else { shortened.as_prose() }
    }

    /// The output limit for the text alone, without any thinking.
    pub fn output_limit(&self) -> u64 {
        OUTPUT_LIMIT.of(self.tokens)
    }

    pub fn words(&self) -> u64 {
        WORDS.of(self.tokens)
    }

    pub fn chapter_words(&self) -> u64 {
        CHAPTER.of(self.words()).min(MAX_CHAPTER_WORDS)
    }

    pub fn lines(&self) -> usize {
        let lines = match self.form {
            Form::Quotes => (self.tokens / LINE).min(MAX_QUOTES),
            Form::Notes => (NEW_NOTES.of(self.tokens) / LINE).min(MAX_NOTES),
            Form::Sections | Form::List => self.tokens / LINE,
        };
        lines.max(MIN_LINES) as usize
    }

    /// How long the summary will take if the server has `unread` tokens to read first.
    pub fn duration(&self, unread: u64, speed: Speed) -> Duration {
        let (unread, written) = match self.form {
            Form::Quotes => (unread.min(self.output_limit()), self.lines() as u64 * LINE),
            Form::Sections | Form::List | Form::Notes => (unread, self.tokens),
        };
        let times = |each: Duration, tokens: u64| each.saturating_mul(u32::try_from(tokens).unwrap_or(u32::MAX));
        times(speed.reading, unread).saturating_add(times(speed.writing, written))
    }
}
