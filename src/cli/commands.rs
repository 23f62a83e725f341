//! `plimsoll compact`, `edit`, `omit`, `pin`, `unpin`, `undo` and `forget`.

use std::io::IsTerminal;
use std::path::{Path, PathBuf};

use anyhow::{Context, bail, ensure};
use serde_json::{Value, json};

use super::client::{Remote, path_of};
use super::fields::{list, word};
use super::shared::read_input;

#[derive(clap::Subcommand)]
pub(super) enum Command {
    /// Compact a conversation on its next request
    Compact {
        #[command(flatten)]
        target: Target,
        /// What the summary should keep or leave out
        instructions: Option<String>,
        /// Put this file's text in place of everything between the opening and the current user message; `-` for
        /// standard input
        #[arg(long, value_name = "FILE", conflicts_with = "instructions")]
        summary_file: Option<PathBuf>,
    },
    /// Change the summary that is in force
    Edit {
        #[command(flatten)]
        target: Target,
        /// The new summary; `-` for standard input [default: standard input if it is no terminal, else $EDITOR]
        file: Option<PathBuf>,
        /// Open $VISUAL or $EDITOR even if standard input is no terminal
        #[arg(long, conflicts_with = "file")]
        editor: bool,
    },
    /// Leave one tool result out of a conversation
    Omit {
        #[command(flatten)]
        target: Target,
        /// Its call id as `plimsoll show` lists it, or #N for the Nth result in the history
        result: String,
    },
    /// Keep one message or tool result whole through every compaction, and bring it back if it was removed
    Pin(Item),
    /// Let compactions remove a pinned message or tool result again
    Unpin(Item),
    /// Take back the newest waiting command, or else the checkpoint in force
    Undo {
        #[command(flatten)]
        target: Target,
        /// Withdraw all waiting commands, and leave the checkpoint as it is
        #[arg(long)]
        waiting: bool,
    },
    /// Delete all that is kept of a conversation, or of an end user
    Forget {
        /// The conversation's name or id, or the first digits of that
        #[arg(required_unless_present = "user", value_parser = clap::builder::NonEmptyStringValueParser::new())]
        id: Option<String>,
        /// All conversations whose requests stated this `user`, `safety_identifier` or `metadata.user_id`
        #[arg(long, value_name = "NAME", conflicts_with = "id")]
        user: Option<String>,
        #[command(flatten)]
        remote: Remote,
    },
}

#[derive(clap::Args)]
pub(super) struct Target {
    /// The conversation's name or id, or the first digits of that
    #[arg(value_parser = clap::builder::NonEmptyStringValueParser::new())]
    id: String,
    #[command(flatten)]
    remote: Remote,
}

#[derive(clap::Args)]
pub(super) struct Item {
    #[command(flatten)]
    target: Target,
    /// A result as for `omit`, or @N for the step that `plimsoll show --turns` lists so
    item: String,
}

pub(super) async fn run(command: Command) -> anyhow::Result<()> {
    match command {
        Command::Compact { target, summary_file: Some(file), .. } => {
            target.submit("replace", json!({"summary": read_text(&file)?})).await
        }
        Command::Compact { target, instructions, .. } => {
            target.submit("compact", json!({"instructions": instructions.unwrap_or_default()})).await
        }
        Command::Edit { target, file: None, editor } if editor || std::io::stdin().is_terminal() => {
            target.edit_in_editor().await
        }
        Command::Edit { target, file, .. } => {
            target.submit("edit", json!({"summary": read_text(file.as_deref().unwrap_or(Path::new("-")))?})).await
        }
        Command::Omit { target, result } => target.submit("omit", json!({"result": result})).await,
        Command::Pin(Item { target, item }) => target.submit("pin", json!({"item": item})).await,
        Command::Unpin(Item { target, item }) => target.submit("unpin", json!({"item": item})).await,
        Command::Undo { target, waiting } => target.submit(if waiting { "withdraw" } else { "undo" }, json!({})).await,
        Command::Forget { id: Some(id), remote, .. } => Target { id, remote }.submit("forget", json!({})).await,
        Command::Forget { user, remote, .. } => {
            let reply = remote.client(None).await?.post("forget", &json!({"user": user})).await?;
            Ok(remote.print(&reply, |reply| word(&reply["message"]))?)
        }
    }
}

impl Target {
    async fn submit(&self, action: &str, fields: Value) -> anyhow::Result<()> {
        let reply =
            self.remote.client(Some(&self.id)).await?.post(&format!("{}/{action}", path_of(&self.id)), &fields).await?;
        Ok(self.remote.print(&reply, |reply| format!("{}: {}", word(&reply["id"]), word(&reply["message"])))?)
    }

    /// If the command is refused, the user's work is kept.
    async fn edit_in_editor(&self) -> anyhow::Result<()> {
        let conversation = self.remote.client(Some(&self.id)).await?.get(&path_of(&self.id)).await?;
        let checkpoint = list(&conversation["checkpoints"]).iter().find(|it| it["in_force"] == true);
        let before = conversation["next_summary"].as_str();
        let before = before.context("this conversation has no summary to edit; compact it first")?;

        // On Windows an editor cannot replace a file that is still open here.
        let file = tempfile::Builder::new().prefix("plimsoll-summary-").suffix(".md").tempfile()?.into_temp_path();
        std::fs::write(&file, before)?;
        run_editor(&file).await?;
        let after = read_text(&file)?;
        ensure!(after.trim_end() != before.trim_end(), "the summary is unchanged, so nothing was sent");
        let fields = json!({"summary": after, "generation": checkpoint.map(|it| &it["generation"])});
        if let Err(problem) = self.submit("edit", fields).await {
            bail!("{problem:#}; your text is kept in {}", file.keep()?.display());
        }
        Ok(())
    }
}

async fn run_editor(path: &Path) -> anyhow::Result<()> {
    let named = ["VISUAL", "EDITOR"].into_iter().find_map(|name| std::env::var(name).ok().filter(|it| !it.is_empty()));
    let status = crate::platform::editor(named.as_deref(), path).status().await?;
    ensure!(status.success(), "the editor failed ({status}), so nothing was sent");
    Ok(())
}

/// UTF-8, or UTF-16 if a byte order mark says so.
fn read_text(path: &Path) -> anyhow::Result<String> {
    let bytes = read_input(path)?;
    let (text, _, malformed) = encoding_rs::UTF_8.decode(&bytes);
    if malformed {
        eprintln!("plimsoll: {}: bytes that are not text were replaced with U+FFFD", path.display());
    }
    Ok(text.into_owned())
}
