//! `plimsoll health`.

use super::client::Remote;

pub(super) async fn run(remote: Remote) -> anyhow::Result<()> {
    anyhow::ensure!(remote.configured()?.is_ready().await, "the proxy is not ready");
    Ok(remote.print(&serde_json::json!({"ready": true}), |_| "ready".to_owned())?)
}
