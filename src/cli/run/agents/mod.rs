//! How each agent is told where the proxy is, and where it would have gone without one.

mod claude;
mod codex;
mod gemini;
mod opencode;
mod pi;
mod sdk;

use super::launch::Launch;
use super::routing::Routing;

/// Points the agent at the proxy. The program's name says which agent it is.
pub(super) fn point(launch: &mut Launch, routing: &mut Routing) -> anyhow::Result<()> {
    match launch.name() {
        "claude" => claude::point(launch, routing)?,
        "codex" => codex::point(launch, routing),
        "gemini" => gemini::point(launch, routing),
        "opencode" => opencode::point(launch, routing),
        "pi" => pi::point(launch, routing)?,
        _ => sdk::point(launch, routing),
    }
    Ok(())
}
