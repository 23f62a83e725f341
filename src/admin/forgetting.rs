//! Deletes conversations: one with all that are edits of it, or all of one end user.

use serde::Deserialize;
use serde_json::{Value, json};

use super::reply::Problem;
use crate::compact::{Command, WaitingCommand};
use crate::conversations::conversations_of_user;
use crate::history::ChainHash;
use crate::server::Proxy;

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct ForgetUser {
    user: String,
}

/// Returns the message for the user.
pub(super) async fn conversation(proxy: &Proxy, id: ChainHash) -> Result<String, Problem> {
    let linked = match forget(proxy, vec![id]).await?.len() - 1 {
        0 => String::new(),
        1 => " So is one other version of it.".to_owned(),
        others => format!(" So are {others} other versions of it."),
    };
    Ok(format!("All that was kept of it is deleted.{linked} The next request starts from its original history."))
}

pub(super) async fn user(proxy: &Proxy, fields: Value) -> Result<Value, Problem> {
    let ForgetUser { user } = serde_json::from_value(fields).map_err(|error| Problem::invalid(error.to_string()))?;
    let ids = conversations_of_user(proxy.repository(), &user).await?;
    if ids.is_empty() {
        return Err(Problem::no_conversation("no request has stated this user within the retention".to_owned()));
    }
    let ids: Vec<String> = forget(proxy, ids).await?.iter().map(ChainHash::short).collect();
    let conversations =
        if ids.len() == 1 { "1 conversation".to_owned() } else { format!("{} conversations", ids.len()) };
    Ok(json!({"ids": ids, "message": format!("All that was kept of this user is deleted: {conversations}.")}))
}

/// Each gets a command that makes its next request drop thinking which is bound to what was deleted, on any branch.
async fn forget(proxy: &Proxy, ids: Vec<ChainHash>) -> Result<Vec<ChainHash>, Problem> {
    let ids = proxy.repository().tags().with_linked(ids).await?;
    let mut generations = Vec::new();
    for id in &ids {
        generations.push(last_generation(proxy, *id).await?);
    }
    proxy.services.journal.forget(&ids, &[]).await?;
    for (id, generation) in ids.iter().zip(generations) {
        let waiting =
            WaitingCommand { command: Command::Forget { generation }, branch: None, trunk: None, checkpoint: None };
        proxy.services.conversations.open(*id).records.commands().add(&waiting).await?;
    }
    Ok(ids)
}

/// The highest that any replica may remember.
async fn last_generation(proxy: &Proxy, id: ChainHash) -> Result<u32, Problem> {
    let records = &proxy.services.conversations.open(id).records;
    let (checkpoints, commands) = (records.checkpoints().all().await?, records.commands().waiting().await?);
    let seen = proxy.telemetry().recent().snapshot(id).and_then(|(_, snapshot)| snapshot.checkpoint);
    let forgotten = commands.iter().filter_map(|(_, waiting)| match waiting.command {
        Command::Forget { generation } => Some(generation),
        _ => None,
    });
    let stored = checkpoints.iter().map(|checkpoint| checkpoint.generation);
    Ok(stored.chain(seen.map(|(_, generation)| generation)).chain(forgotten).max().unwrap_or(0))
}
