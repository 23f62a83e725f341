//! Turns what the user asks for into a command for the conversation's next request, or says why it cannot be done.

use http::StatusCode;
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};

use super::conversation::ConversationDetail;
use super::forgetting;
use super::reply::Problem;
use crate::blocking::{self, Work};
use crate::compact::{Checkpoint, Command, Exceptions, MIN_REMOVABLE, WaitingCommand};
use crate::count::Profile;
use crate::dialect::Dialect;
use crate::secrets::Secrets;
use crate::server::Proxy;
use crate::store::Slot;

const ACTIONS: [&str; 9] = ["compact", "replace", "edit", "omit", "pin", "unpin", "undo", "withdraw", "forget"];

/// `generation` names the checkpoint that the user saw. The command is refused if another has come into force since.
#[derive(Deserialize)]
#[serde(rename_all = "snake_case", deny_unknown_fields)]
pub(super) enum CommandRequest {
    Compact {
        #[serde(default)]
        instructions: String,
    },
    Replace {
        summary: String,
    },
    Edit {
        summary: String,
        generation: Option<u32>,
    },
    Omit {
        result: String,
    },
    Pin {
        #[serde(alias = "result")]
        item: String,
    },
    Unpin {
        #[serde(alias = "result")]
        item: String,
    },
    Undo {
        generation: Option<u32>,
    },
    Withdraw {},
    Forget {},
}

impl CommandRequest {
    pub(super) fn read(action: &str, fields: Value) -> Result<Self, Problem> {
        if !ACTIONS.contains(&action) {
            let message = format!("the actions are {}", ACTIONS.join(", "));
            return Err(Problem::new(StatusCode::NOT_FOUND, "no_route", message));
        }
        let masked = Secrets::default().mask(&json!({action: fields}).to_string()).into_owned();
        let command = serde_json::from_str::<Value>(&masked).and_then(serde_json::from_value);
        match command.map_err(|error| Problem::invalid(error.to_string()))? {
            Self::Replace { summary } | Self::Edit { summary, .. } if summary.trim().is_empty() => {
                Err(Problem::invalid("the summary is empty; write the text that the model is to read"))
            }
            Self::Omit { result } if result.is_empty() => {
                Err(Problem::invalid("name a result by its call id, or as #N"))
            }
            Self::Pin { item } | Self::Unpin { item } if item.is_empty() => {
                Err(Problem::invalid("name a result by its call id or as #N, or any step as @N"))
            }
            command => Ok(command),
        }
    }

    /// Returns the message for the user.
    pub(super) async fn submit(self, proxy: &Proxy, detail: &ConversationDetail) -> Result<String, Problem> {
        let (command, effect) = match self {
            Self::Compact { instructions } => {
                require_length(detail)?;
                (Command::Compact { instructions }, "will be compacted")
            }
            Self::Replace { summary } => {
                require_room(detail, &summary).await?;
                (Command::Replace { summary }, "will carry this text in place of its history")
            }
            Self::Edit { summary, generation } => {
                require_current(detail, generation)?;
                require_summary(detail)?;
                require_room(detail, &summary).await?;
                (Command::Edit { summary }, "will carry the edited summary")
            }
            Self::Omit { result } => (Command::Omit { result }, "will leave that result out"),
            Self::Pin { item } => (Command::Pin { item }, "will carry it whole, and so will every later one"),
            Self::Unpin { item } => (Command::Unpin { item }, "will lift the pin, so that a compaction may remove it"),
            Self::Undo { generation } => {
                require_current(detail, generation)?;
                let Undo { action, message, .. } = Undo::of(detail)?;
                match action {
                    UndoAction::Withdraw(slot) => detail.records.commands().withdraw(slot).await?,
                    UndoAction::GoBack(to) => queue(detail, Command::Undo { to }).await?,
                }
                return Ok(message);
            }
            Self::Withdraw {} => return withdraw(detail).await,
            Self::Forget {} => return forgetting::conversation(proxy, detail.listed.id).await,
        };
        // The same command twice over is a second click, or a client's retry.
        let is_repeated =
            |(_, last): &(Slot, WaitingCommand)| last.command == command && last.branch == detail.branch()[0];
        if !detail.commands.last().is_some_and(is_repeated) {
            queue(detail, command).await?;
        }
        Ok(format!("The next request {effect}."))
    }
}

/// What an undo does.
#[derive(Serialize)]
pub(super) struct Undo {
    #[serde(skip)]
    action: UndoAction,
    message: String,
    /// The history that it leads to is above the hard line.
    compacts_again: bool,
}

enum UndoAction {
    Withdraw(Slot),
    GoBack(Option<Box<Checkpoint>>),
}

impl Undo {
    pub(super) fn of(detail: &ConversationDetail) -> Result<Self, Problem> {
        let is_final = |it: &WaitingCommand| matches!(it.command, Command::Undo { .. } | Command::Forget { .. });
        if let Some((slot, _)) = detail.commands.last().filter(|(_, last)| !is_final(last)) {
            let message = "The newest waiting command is withdrawn.".to_owned();
            return Ok(Self { action: UndoAction::Withdraw(*slot), message, compacts_again: false });
        }
        let to = undo_target(detail)?;
        let target = to.map_or("the original history".to_owned(), |to| format!("checkpoint {}", to.generation));
        let compacts_again = detail.overflows_under(to);
        let message = match compacts_again {
            true => {
                format!("With {target} the next request is above the hard line, so it will be compacted again at once.")
            }
            false => format!("The next request will go back to {target}."),
        };
        Ok(Self { action: UndoAction::GoBack(to.cloned().map(Box::new)), message, compacts_again })
    }
}

async fn queue(detail: &ConversationDetail, command: Command) -> Result<(), Problem> {
    let ([branch, trunk], checkpoint) = (detail.branch(), detail.in_force().map(|it| (it.key, it.generation)));
    Ok(detail.records.commands().add(&WaitingCommand { command, branch, trunk, checkpoint }).await?)
}

/// The request judges again, with its own turns. This only spares the user the wait for a plain refusal.
fn require_length(detail: &ConversationDetail) -> Result<(), Problem> {
    let turns = detail.snapshot().map(|it| it.fill.user + it.fill.assistant + it.fill.results + it.fill.media);
    let Some(tokens) = turns.filter(|tokens| *tokens < MIN_REMOVABLE && detail.in_force().is_none()) else {
        return Ok(());
    };
    let message =
        format!("its turns have only {tokens} tokens, so a summary would make the request larger; compact it later");
    Err(Problem::conflict("too_short", message))
}

fn require_current(detail: &ConversationDetail, seen: Option<u32>) -> Result<(), Problem> {
    let is_stale = |seen: &u32| detail.in_force().is_none_or(|checkpoint| checkpoint.generation != *seen);
    let Some(seen) = seen.filter(is_stale) else { return Ok(()) };
    Err(Problem::conflict("stale", format!("checkpoint {seen} is no longer in force; look at the new one first")))
}

/// An edit needs a summary to be in force once the commands before it have been carried out.
fn require_summary(detail: &ConversationDetail) -> Result<(), Problem> {
    let missing = || Problem::conflict("no_summary", "this conversation has no summary to edit; compact it first");
    detail.next_summary().map(drop).ok_or_else(missing)
}

/// The request judges this again too.
async fn require_room(detail: &ConversationDetail, summary: &str) -> Result<(), Problem> {
    let room = detail.snapshot().and_then(|it| Some(it.room?.saturating_sub(it.fill.system + it.fill.tools)));
    let model = detail.listed.overview.as_ref().map_or("", |it| &it.model);
    let (profile, text) = (Profile::of(Dialect::Chat, model), summary.to_owned());
    let tokens = blocking::run(Work::counting(text.len()), move || profile.text(&text)).await.unwrap_or(0);
    let Some(room) = room.filter(|room| tokens > *room) else { return Ok(()) };
    let message = format!("the text has about {tokens} tokens, and the window has room for fewer than {room}");
    Err(Problem::new(StatusCode::PAYLOAD_TOO_LARGE, "too_large", message))
}

/// The checkpoint before the one in force, or before the one that a waiting undo leads to. `None` is the original.
fn undo_target(detail: &ConversationDetail) -> Result<Option<&Checkpoint>, Problem> {
    let current = match detail.commands.last().map(|(_, queued)| &queued.command) {
        Some(Command::Undo { to }) => to.as_deref(),
        Some(_) => None,
        None => detail.in_force(),
    };
    let alters =
        |it: &&Checkpoint| it.first_kept > 0 || !it.omitted.is_empty() || it.exceptions != Exceptions::default();
    let current = current.filter(alters).ok_or_else(|| {
        Problem::conflict("nothing_to_undo", "there is nothing to undo: the next request has its original history")
    })?;
    let expired = || {
        let message = "the checkpoint before this one has expired; forget goes back to the original history";
        Problem::conflict("expired", message)
    };
    current.parent.map(|parent| detail.find(parent).ok_or_else(expired)).transpose()
}

/// A command to forget stays, because what it stands for has already been deleted.
async fn withdraw(detail: &ConversationDetail) -> Result<String, Problem> {
    let waiting = detail.commands.iter().filter(|(_, queued)| !matches!(queued.command, Command::Forget { .. }));
    let slots: Vec<_> = waiting.map(|(slot, _)| *slot).collect();
    if slots.is_empty() {
        let message = "no command is waiting any more; undo takes back one that was carried out";
        return Err(Problem::conflict("nothing_waiting", message));
    }
    for slot in slots {
        detail.records.commands().withdraw(slot).await?;
    }
    Ok("The waiting commands are withdrawn.".to_owned())
}
