//! What commands ask of a proxy directly, with no agent's request.

use std::sync::Arc;

use anyhow::Context;
use tokio::time::Instant;

use super::windows::Inquiry;
use super::{Destination, Proxy, discover, summarize};
use crate::budget::{Source, Window};
use crate::compact::{Draft, Job, Style, Subject};
use crate::dialect::Dialect;

/// Sizes a summary that replaces nothing, and so has no window to fit into.
const ROOMY: u64 = 128_000;

impl Proxy {
    /// A model's window, as a request would find it now.
    pub async fn window(&self, upstream: &str, model: &str) -> anyhow::Result<Option<Window>> {
        let to = Arc::new(self.destination(upstream, Dialect::Chat)?);
        let deadline = Instant::now() + discover::PATIENCE * 2;
        Ok(self
            .windows
            .resolve(&Inquiry { to: &to, model, conversation: None, requested: None, bytes: 0, deadline })
            .await
            .0)
    }

    /// Has the configured summarizer summarize a history, from its item `from` to its end.
    pub async fn summarize(&self, subject: Subject, from: usize, style: Style) -> anyhow::Result<Draft> {
        let config = self.config();
        let (upstream, _) = config.summarizer.model.as_ref().context("no summarizer is configured")?;
        let to = Arc::new(self.destination(upstream, subject.request.dialect)?);
        let job =
            Job::whole(Arc::new(subject), from, config.compaction.budget(Window::new(ROOMY, Source::Guess)), style);
        let job = job.context("there is nothing to summarize")?;
        let steps = job.to;
        let draft = summarize::write(self, &to, job, false).await.0.map_err(anyhow::Error::msg)?;
        anyhow::ensure!(draft.summarized == steps, "the summarizer failed before the end of the conversation");
        Ok(draft)
    }

    fn destination(&self, upstream: &str, otherwise: Dialect) -> anyhow::Result<Destination> {
        let setup = self.setup();
        let site = setup.routes.named(upstream).with_context(|| format!("there is no upstream `{upstream}`"))?;
        Ok(Destination::own(&setup, site, site.dialect().unwrap_or(otherwise), None)?)
    }
}
