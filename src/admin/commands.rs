//! Turns what the user asks for into a command for the conversation's next request, or says why it cannot be done.

use http::StatusCode;
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};

use super::conversation::ConversationDetail;
use super::reply::Problem;
use crate::compact::{Checkpoint, Command, QueuedCommand};
use crate::store::Repository;
use crate::telemetry::Telemetry;

const ACTIONS: [&str; 7] = ["compact", "replace", "edit", "omit", "undo", "withdraw", "forget"];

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
    Undo {
        generation: Option<u32>,
    },
    Withdraw {},
    Forget {},
}

#[derive(Serialize)]
pub(super) struct Accepted {
    id: String,
    message: String,
}

impl CommandRequest {
    pub(super) fn read(action: &str, fields: Value) -> Result<Self, Problem> {
        if !ACTIONS.contains(&action) {
            let message = format!("the actions are {}", ACTIONS.join(", "));
            return Err(Problem::new(StatusCode::NOT_FOUND, "no_route", message));
        }
        match serde_json::from_value(json!({action: fields})).map_err(|error| Problem::invalid(error.to_string()))? {
            Self::Replace { summary } | Self::Edit { summary, .. } if summary.trim().is_empty() => {
                Err(Problem::invalid("the summary is empty"))
            }
            Self::Omit { result } if result.is_empty() => {
                Err(Problem::invalid("name a result by its call id, or as #N"))
            }
            command => Ok(command),
        }
    }

    pub(super) async fn submit(
        self,
        repository: &Repository,
        telemetry: &Telemetry,
        detail: &ConversationDetail,
    ) -> Result<Accepted, Problem> {
        let queue = async |command, effect: &str| {
            repository.add_command(detail.id, &QueuedCommand { steer: command, branch: detail.branch() }).await?;
            Ok::<_, Problem>(format!("The next request {effect}."))
        };
        let message = match self {
            Self::Compact { instructions } => queue(Command::Compact { instructions }, "will be compacted").await?,
            Self::Replace { summary } => {
                queue(Command::Replace { summary }, "will carry this text in place of its history").await?
            }
            Self::Edit { summary, generation } => {
                require_current(detail, generation)?;
                require_summary(detail)?;
                queue(Command::Edit { summary }, "will carry the edited summary").await?
            }
            Self::Omit { result } => queue(Command::Omit { result }, "will leave that result out").await?,
            Self::Undo { generation } => {
                require_current(detail, generation)?;
                match detail.commands.last() {
                    Some((slot, last)) if !matches!(last.steer, Command::Undo { .. } | Command::Forget { .. }) => {
                        repository.withdraw(*slot).await?;
                        "The newest waiting command is withdrawn.".to_owned()
                    }
                    _ => {
                        let to = undo_target(detail)?.cloned().map(Box::new);
                        let effect = to.as_ref().map_or("will go back to the original history".to_owned(), |to| {
                            format!("will go back to checkpoint {}", to.generation)
                        });
                        queue(Command::Undo { to }, &effect).await?
                    }
                }
            }
            Self::Withdraw {} => withdraw(repository, detail).await?,
            Self::Forget {} => forget(repository, telemetry, detail).await?,
        };
        Ok(Accepted { id: detail.id.short(), message })
    }
}

fn require_current(detail: &ConversationDetail, seen: Option<u32>) -> Result<(), Problem> {
    match seen.filter(|seen| detail.in_force().is_none_or(|checkpoint| checkpoint.generation != *seen)) {
        Some(seen) => Err(Problem::conflict("stale", format!("checkpoint {seen} is no longer in force"))),
        None => Ok(()),
    }
}

/// An edit needs a summary to be in force once the commands before it have been carried out.
fn require_summary(detail: &ConversationDetail) -> Result<(), Problem> {
    let cuts = |checkpoint: Option<&Checkpoint>| checkpoint.is_some_and(|checkpoint| checkpoint.first_kept > 0);
    let waiting = detail.commands.iter().rev().find_map(|(_, queued)| match &queued.steer {
        Command::Replace { .. } => Some(true),
        Command::Undo { to } => Some(cuts(to.as_deref())),
        Command::Forget { .. } => Some(false),
        Command::Compact { .. } | Command::Edit { .. } | Command::Omit { .. } => None,
    });
    let missing = || Problem::conflict("no_summary", "this conversation has no summary to edit; compact it first");
    waiting.unwrap_or_else(|| cuts(detail.in_force())).then_some(()).ok_or_else(missing)
}

/// The checkpoint before the one in force, or before the one that a waiting undo leads to. `None` is the original.
fn undo_target(detail: &ConversationDetail) -> Result<Option<&Checkpoint>, Problem> {
    let current = match detail.commands.last().map(|(_, queued)| &queued.steer) {
        Some(Command::Undo { to }) => to.as_deref(),
        Some(_) => None,
        None => detail.in_force(),
    };
    let alters = |it: &&Checkpoint| it.first_kept > 0 || !it.omitted.is_empty() || !it.clips.is_empty();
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
async fn withdraw(repository: &Repository, detail: &ConversationDetail) -> Result<String, Problem> {
    let waiting = detail.commands.iter().filter(|(_, queued)| !matches!(queued.steer, Command::Forget { .. }));
    let slots: Vec<_> = waiting.map(|(slot, _)| *slot).collect();
    if slots.is_empty() {
        return Err(Problem::conflict("nothing_waiting", "no command is waiting"));
    }
    for slot in slots {
        repository.withdraw(slot).await?;
    }
    Ok("The waiting commands are withdrawn.".to_owned())
}

/// The command makes the next request drop thinking that is bound to what was deleted, on whichever branch it comes.
async fn forget(
    repository: &Repository,
    telemetry: &Telemetry,
    detail: &ConversationDetail,
) -> Result<String, Problem> {
    let stored = detail.checkpoints.iter().map(|checkpoint| checkpoint.generation);
    let seen = detail.snapshot().and_then(|snapshot| snapshot.checkpoint).map(|(_, generation)| generation);
    let forgotten = detail.commands.iter().filter_map(|(_, queued)| match queued.steer {
        Command::Forget { generation } => Some(generation),
        _ => None,
    });
    let generation = stored.chain(seen).chain(forgotten).max().unwrap_or(0);
    repository.forget(detail.id).await?;
    telemetry.recent().forget(detail.id);
    repository.add_command(detail.id, &QueuedCommand { steer: Command::Forget { generation }, branch: None }).await?;
    Ok("Its checkpoints are deleted. The next request starts from its original history.".to_owned())
}
