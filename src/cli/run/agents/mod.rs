//! How each agent is told where the proxy is, and where it would have gone without one.

mod claude;
mod codex;
mod gemini;
mod opencode;
mod pi;
mod sdk;

use super::launch::Launch;
use super::recall::RecallServer;
use super::routing::Routing;

/// The programs that [`point`] knows.
pub(in crate::cli) const KNOWN: [&str; 5] = ["claude", "codex", "gemini", "opencode", "pi"];

/// Points the agent at the proxy, and offers it `recall` if that worked. The program's name says which agent it is.
pub(super) fn point(launch: &mut Launch, routing: &mut Routing, recall: Option<&RecallServer>) -> anyhow::Result<()> {
    match launch.name() {
        "claude" => claude::point(launch, routing, recall)?,
        "codex" => codex::point(launch, routing, recall),
        "gemini" => gemini::point(launch, routing),
        "opencode" => opencode::point(launch, routing, recall),
        "pi" => pi::point(launch, routing, recall)?,
        _ => sdk::point(launch, routing),
    }
    Ok(())
}
