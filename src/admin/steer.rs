//! Turns what the user asks for into an order for the conversation's next request, or says why it cannot be done.

use http::StatusCode;
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};

use super::dossier::Dossier;
use super::reply::Problem;
use crate::compact::{Checkpoint, Order, Steer};
use crate::proxy::Proxy;

const ACTIONS: [&str; 7] = ["compact", "replace", "edit", "omit", "undo", "withdraw", "forget"];

/// `generation` names the checkpoint that the user saw. The wish is refused if another has come into force since.
#[derive(Deserialize)]
#[serde(rename_all = "snake_case", deny_unknown_fields)]
pub(super) enum Wish {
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
pub(super) struct Granted {
    id: String,
    message: String,
}

impl Wish {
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
            wish => Ok(wish),
        }
    }

    pub(super) async fn grant(self, proxy: &Proxy, dossier: &Dossier) -> Result<Granted, Problem> {
        if proxy.options().observe {
            return Err(Problem::conflict("observing", "Plimsoll runs with --observe, and changes nothing"));
        }
        let order = async |steer, effect: &str| {
            proxy.archive().add_order(dossier.id, &Order { steer, branch: dossier.branch() }).await?;
            Ok::<_, Problem>(format!("The next request {effect}."))
        };
        let message = match self {
            Self::Compact { instructions } => order(Steer::Compact { instructions }, "will be compacted").await?,
            Self::Replace { summary } => {
                order(Steer::Replace { summary }, "will carry this text in place of its history").await?
            }
            Self::Edit { summary, generation } => {
                require_current(dossier, generation)?;
                require_summary(dossier)?;
                order(Steer::Edit { summary }, "will carry the edited summary").await?
            }
            Self::Omit { result } => order(Steer::Omit { result }, "will leave that result out").await?,
            Self::Undo { generation } => {
                require_current(dossier, generation)?;
                match dossier.orders.last() {
                    Some((slot, last)) if !matches!(last.steer, Steer::Undo { .. } | Steer::Forget { .. }) => {
                        proxy.archive().strike(*slot).await?;
                        "The newest waiting order is withdrawn.".to_owned()
                    }
                    _ => {
                        let to = undo_target(dossier)?.cloned().map(Box::new);
                        let effect = to.as_ref().map_or("will go back to the original history".to_owned(), |to| {
                            format!("will go back to checkpoint {}", to.generation)
                        });
                        order(Steer::Undo { to }, &effect).await?
                    }
                }
            }
            Self::Withdraw {} => withdraw(proxy, dossier).await?,
            Self::Forget {} => forget(proxy, dossier).await?,
        };
        Ok(Granted { id: dossier.id.short(), message })
    }
}

fn require_current(dossier: &Dossier, seen: Option<u32>) -> Result<(), Problem> {
    match seen.filter(|seen| dossier.in_force().is_none_or(|checkpoint| checkpoint.generation != *seen)) {
        Some(seen) => Err(Problem::conflict("stale", format!("checkpoint {seen} is no longer in force"))),
        None => Ok(()),
    }
}

/// An edit needs a summary to be in force once the orders before it have been carried out.
fn require_summary(dossier: &Dossier) -> Result<(), Problem> {
    let cuts = |checkpoint: Option<&Checkpoint>| checkpoint.is_some_and(|checkpoint| checkpoint.first_kept > 0);
    let waiting = dossier.orders.iter().rev().find_map(|(_, order)| match &order.steer {
        Steer::Replace { .. } => Some(true),
        Steer::Undo { to } => Some(cuts(to.as_deref())),
        Steer::Forget { .. } => Some(false),
        Steer::Compact { .. } | Steer::Edit { .. } | Steer::Omit { .. } => None,
    });
    let missing = || Problem::conflict("no_summary", "this conversation has no summary to edit; compact it first");
    waiting.unwrap_or_else(|| cuts(dossier.in_force())).then_some(()).ok_or_else(missing)
}

/// The checkpoint before the one in force, or before the one that a waiting undo leads to. `None` is the original.
fn undo_target(dossier: &Dossier) -> Result<Option<&Checkpoint>, Problem> {
    let current = match dossier.orders.last().map(|(_, order)| &order.steer) {
        Some(Steer::Undo { to }) => to.as_deref(),
        Some(_) => None,
        None => dossier.in_force(),
    };
    let alters = |it: &&Checkpoint| it.first_kept > 0 || !it.omitted.is_empty() || !it.clips.is_empty();
    let current = current.filter(alters).ok_or_else(|| {
        Problem::conflict("nothing_to_undo", "there is nothing to undo: the next request has its original history")
    })?;
    let expired = || {
        let message = "the checkpoint before this one has expired; forget goes back to the original history";
        Problem::conflict("expired", message)
    };
    current.parent.map(|parent| dossier.find(parent).ok_or_else(expired)).transpose()
}

/// An order to forget stays, because what it stands for has already been deleted.
async fn withdraw(proxy: &Proxy, dossier: &Dossier) -> Result<String, Problem> {
    let waiting = dossier.orders.iter().filter(|(_, order)| !matches!(order.steer, Steer::Forget { .. }));
    let slots: Vec<_> = waiting.map(|(slot, _)| *slot).collect();
    if slots.is_empty() {
        return Err(Problem::conflict("nothing_waiting", "no order is waiting"));
    }
    for slot in slots {
        proxy.archive().strike(slot).await?;
    }
    Ok("The waiting orders are withdrawn.".to_owned())
}

/// The order makes the next request drop thinking that is bound to what was deleted, on whichever branch it comes.
async fn forget(proxy: &Proxy, dossier: &Dossier) -> Result<String, Problem> {
    let stored = dossier.checkpoints.iter().map(|checkpoint| checkpoint.generation);
    let seen = dossier.glimpse().and_then(|glimpse| glimpse.checkpoint).map(|(_, generation)| generation);
    let forgotten = dossier.orders.iter().filter_map(|(_, order)| match order.steer {
        Steer::Forget { generation } => Some(generation),
        _ => None,
    });
    let generation = stored.chain(seen).chain(forgotten).max().unwrap_or(0);
    proxy.archive().forget(dossier.id).await?;
    proxy.journal().memory().forget(dossier.id);
    proxy.archive().add_order(dossier.id, &Order { steer: Steer::Forget { generation }, branch: None }).await?;
    Ok("Its checkpoints are deleted. The next request starts from its original history.".to_owned())
}
