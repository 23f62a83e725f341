//! What one item says, whatever its dialect.

use std::borrow::Cow;

use super::Json;

/// Who an item is from.
#[derive(Clone, Copy, Debug, PartialEq, Eq, serde::Serialize)]
#[serde(rename_all = "snake_case")]
pub enum Role {
    /// System and developer messages, and items that set state, such as added tools.
    System,
    User,
    /// The model's text, reasoning and calls.
    Assistant,
    /// Tool results, and any text that shares their message.
    Tool,
}

/// An item's content. It borrows from the item's bytes and is parsed only when needed.
#[derive(Debug)]
pub struct Message<'a> {
    pub role: Role,
    /// The participant's name, where the dialect has one.
    pub name: Cow<'a, str>,
    pub parts: Vec<Part<'a>>,
}

impl<'a> Message<'a> {
    pub fn new(role: Role, parts: Vec<Part<'a>>) -> Self {
        Self { role, name: Cow::Borrowed(""), parts }
    }

    /// A message for dialects that deliver tool results in the user's role.
    pub fn from_user(parts: Vec<Part<'a>>) -> Self {
        let answers = parts.iter().any(|part| matches!(part, Part::Output(_)));
        Self::new(if answers { Role::Tool } else { Role::User }, parts)
    }

    /// The place of the provider's last compaction among the parts. An assistant's that has no content has failed, and
    /// replaces nothing.
    pub(crate) fn last_compaction(&self) -> Option<usize> {
        let counts = |block: &Json<'_>| self.role != Role::Assistant || block.object().has("content");
        self.parts.iter().rposition(|part| matches!(part, Part::Compaction(block) if counts(block)))
    }

    pub fn texts(&self) -> impl Iterator<Item = &str> {
        self.parts.iter().filter_map(|part| if let Part::Text(text) = part { Some(&**text) } else { None })
    }

    /// Its texts, with a line break between them.
    pub(crate) fn text(&self) -> String {
        self.texts().collect::<Vec<_>>().join("\n")
    }

    pub fn calls(&self) -> impl Iterator<Item = &Call<'a>> {
        self.parts.iter().filter_map(|part| if let Part::Call(call) = part { Some(call) } else { None })
    }

    pub fn outputs(&self) -> impl Iterator<Item = &Output<'a>> {
        self.parts.iter().filter_map(|part| if let Part::Output(output) = part { Some(output) } else { None })
    }
}

#[derive(Debug)]
pub enum Part<'a> {
    Text(Cow<'a, str>),
    /// Reasoning: what can be read of it, and the length of what is signed or encrypted.
    Thinking {
        text: Cow<'a, str>,
        sealed: usize,
    },
    Call(Call<'a>),
    Output(Output<'a>),
    Media(Media<'a>),
    /// A change to the tools or settings of all later turns.
    Setting(Json<'a>),
    /// The provider's own summary of earlier history.
    Compaction(Json<'a>),
    /// Anything that the dialect does not know.
    Other(Json<'a>),
}

#[derive(Debug)]
pub struct Call<'a> {
    /// Empty where the dialect pairs calls and results by position.
    pub id: Cow<'a, str>,
    pub name: Cow<'a, str>,
    /// JSON, or free text for custom tools.
    pub arguments: Cow<'a, str>,
}

/// A tool's result.
#[derive(Debug)]
pub struct Output<'a> {
    /// The id of the call that this answers.
    pub id: Cow<'a, str>,
    pub text: Cow<'a, str>,
    pub media: Vec<Media<'a>>,
    /// The agent marked the call as failed.
    pub failed: bool,
    /// The value to replace when the result is clipped. `None` if it must stay as it is.
    pub body: Option<Json<'a>>,
    /// A list of media that stands beside the body, and is emptied with it.
    pub attached: Option<Json<'a>>,
}

impl<'a> Output<'a> {
    /// Gathers the parts of a result's content.
    pub fn new(id: Cow<'a, str>, content: Vec<Part<'a>>, body: Option<Json<'a>>) -> Self {
        let mut output = Self { id, text: Cow::Borrowed(""), media: Vec::new(), failed: false, body, attached: None };
        for part in content {
            let text = match part {
                Part::Text(text) => text,
                Part::Other(json) | Part::Setting(json) => json.text_or_canonical(),
                Part::Media(media) => {
                    output.media.push(media);
                    continue;
                }
                _ => continue,
            };
            if output.text.is_empty() {
                output.text = text;
            } else {
                output.text.to_mut().extend(["\n", &text]);
            }
        }
        output
    }
}

#[derive(Debug)]
pub struct Media<'a> {
    pub kind: MediaKind,
    /// Base64, a data URL, a remote URL or a file id.
    pub source: Cow<'a, str>,
    /// The resolution asked for, such as `low`.
    pub detail: Cow<'a, str>,
}

impl<'a> Media<'a> {
    pub fn part(kind: MediaKind, source: Json<'a>, detail: Json<'a>) -> Part<'a> {
        Part::Media(Self { kind, source: source.text(), detail: detail.text() })
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum MediaKind {
    Image,
    Document,
    /// Audio or video.
    Recording,
}

impl MediaKind {
    /// Stands for the media in text.
    pub fn placeholder(self) -> &'static str {
        match self {
            Self::Image => "[image]",
            Self::Document => "[document]",
            Self::Recording => "[recording]",
        }
    }
}
