//! Chapters: a few lines on each range that a summary call has newly read. They are appended and never rewritten, so
//! they keep the order of events, and the reasons that a summary loses as it is updated.
//!
//! Their JSON, and how they are shown, are a format: `tests/suite/store/formats.rs` pins them.

use serde::{Deserialize, Serialize};
use xxhash_rust::xxh3::xxh3_64;

use crate::text::{clip_middle, defuse, one_line};

/// Beyond so many, two of the older ones become one, of at most so many bytes.
const MAX_CHAPTERS: usize = 96;
const MAX_JOINED_BYTES: usize = 4_000;
/// What is shown of a chapter that has no room to be whole.
const SHORT_CHARACTERS: usize = 100;

#[derive(Clone, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct Chapter {
    /// The numbers of its first and last message.
    pub first: usize,
    pub last: usize,
    /// As the envelope of one of those states it.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub date: Option<String>,
    pub text: String,
    /// The summary was not updated with this range, because the reply would have lost what that holds.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub is_beyond_summary: bool,
}

impl Chapter {
    pub(super) fn label(&self) -> String {
        let date = self.date.as_ref().map(|date| format!(", {date}")).unwrap_or_default();
        format!("[#{} to #{}{date}]", self.first, self.last)
    }

    pub(super) fn whole(&self) -> String {
        format!("{} {}", self.label(), defuse(&self.text))
    }

    pub(crate) fn fingerprint(&self) -> u64 {
        xxh3_64(self.text.as_bytes())
    }

    fn short(&self) -> String {
        format!("{} {}", self.label(), one_line(&self.text, SHORT_CHARACTERS))
    }
}

pub(super) fn append(chapters: &mut Vec<Chapter>, chapter: Chapter) {
    chapters.push(chapter);
    let older = chapters.windows(2).take(MAX_CHAPTERS / 2).enumerate().filter(|_| chapters.len() > MAX_CHAPTERS);
    let shortest = older.min_by_key(|(_, pair)| pair.iter().map(|it| it.last.saturating_sub(it.first)).sum::<usize>());
    if let Some((place, [earlier, later])) = shortest {
        let text = clip_middle(&format!("{}\n{}", earlier.text, later.text), MAX_JOINED_BYTES).into_owned();
        let joined = Chapter { first: earlier.first, date: earlier.date.clone(), text, ..later.clone() };
        chapters.splice(place..place + 2, [joined]);
    }
}

/// The last message that the summary covers, if chapters go beyond that.
pub(super) fn summary_end(chapters: &[Chapter]) -> Option<usize> {
    chapters.iter().rev().take_while(|chapter| chapter.is_beyond_summary).last().map(|it| it.first.saturating_sub(1))
}

/// In about so many bytes: the newest whole, then a line for each, and then as many as fit whole, newest first.
///
/// A chapter that is the `summary` itself is left out.
pub(super) fn shown(chapters: &[Chapter], summary: &str, mut bytes: usize) -> String {
    let newest_first: Vec<&Chapter> = chapters.iter().rev().filter(|chapter| chapter.text != summary).collect();
    let mut lines: Vec<String> = Vec::new();
    for chapter in &newest_first {
        let forms = lines.is_empty().then(|| chapter.whole()).into_iter().chain([chapter.short()]);
        let Some(line) = forms.into_iter().find(|line| line.len() < bytes) else { break };
        bytes -= line.len() + 1;
        lines.push(line);
    }
    for (line, chapter) in lines.iter_mut().zip(&newest_first) {
        let whole = chapter.whole();
        let Some(left) = (bytes + line.len()).checked_sub(whole.len()) else { break };
        (*line, bytes) = (whole, left);
    }
    let left_out = newest_first.get(lines.len()).filter(|_| !lines.is_empty());
    lines.extend(left_out.map(|chapter| format!("(The chapters through #{} are left out.)", chapter.last)));
    lines.reverse();
    lines.join("\n")
}
