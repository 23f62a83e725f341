//! What the command line asks of a proxy directly, with no agent's request.

use std::sync::Arc;

use anyhow::Context;
use http::{Method, StatusCode};
use tokio::time::{Instant, timeout};

use super::Proxy;
use crate::budget::{Budget, Source, Window};
use crate::compact::{Draft, ParsedRequest, SummaryJob, SummaryOptions};
use crate::dialect::Dialect;
use crate::history::Json;
use crate::models::DISCOVERY_TIME;
use crate::telemetry::Labels;
use crate::upstream::Target;

/// Sizes a summary that replaces nothing, and so has no window to fit into.
const ROOMY: u64 = 128_000;

impl Proxy {
    /// A model's window, as a request would find it now.
    pub async fn window(&self, upstream: &str, model: &str) -> anyhow::Result<Option<Window>> {
        let model = self.services.models.named(&self.target(upstream, Dialect::Chat)?, model);
        Ok(self.services.models.resolve(&model, None, Instant::now() + DISCOVERY_TIME).await.0)
    }

    /// Asks an upstream for its models, with no key. Returns the status of its answer, and those that it names.
    pub(crate) async fn list_models(&self, upstream: &str) -> anyhow::Result<(StatusCode, Vec<String>)> {
        let target = self.target(upstream, Dialect::Chat)?;
        let path = format!("{}/models", target.endpoint.base);
        let patience = target.setup.config.limits.connect_timeout + DISCOVERY_TIME;
        let answer = timeout(patience, target.try_to_ask(Method::GET, &path, "", "")).await;
        let (status, body) = answer.context("it does not answer")??;
        let entries = Json::parse(&body).map(|list| list.get("data").elements()).unwrap_or_default();
        Ok((status, entries.iter().filter_map(|entry| Some(entry.get("id").present()?.text().into_owned())).collect()))
    }

    /// Has the configured summarizer summarize a history, from its item `from` to its end.
    pub async fn summarize(
        &self,
        parsed: ParsedRequest,
        from: usize,
        options: SummaryOptions,
    ) -> anyhow::Result<Draft> {
        let config = self.config();
        let (upstream, _) = config.summarizer.model.as_ref().context("no summarizer is configured")?;
        let target = self.target(upstream, parsed.request.dialect)?;
        let budget = config.compaction.budget(Window::new(ROOMY, Source::Guess));
        let budget = Budget { summary: config.summarizer.max_tokens.unwrap_or(budget.summary), ..budget };
        let job =
            SummaryJob::whole(Arc::new(parsed), from, budget, options).context("there is nothing to summarize")?;
        let steps = job.to;
        let origin = self.services.conversations.open(job.key).origin(&target, &Labels::default());
        let draft = self.services.summarizer.write(job, &origin).await.map_err(anyhow::Error::msg)?;
        anyhow::ensure!(draft.summarized == steps, "the summarizer failed before the end of the conversation");
        Ok(draft)
    }

    /// The dialect in which the configured summarizer is called.
    pub(crate) fn summarizer_dialect(&self) -> anyhow::Result<Dialect> {
        Ok(self.summarizer()?.0.endpoint.dialect)
    }

    /// Sends the configured summarizer's model a request in that dialect, and returns the text of its reply.
    pub(crate) async fn ask(&self, body: String) -> anyhow::Result<String> {
        let (target, model) = self.summarizer()?;
        let uri = target.upstream.uri(&target.endpoint.generate_path(&model), None)?;
        let mut response = target.post(uri, target.own_headers(), vec![body.into()]).await?.keeping_text();
        response.hold(Instant::now() + target.setup.config.limits.idle_timeout).await;
        if response.reply().is_none_or(|reply| reply.error.is_some()) {
            anyhow::bail!("status {} ({})", response.status().as_u16(), target.diagnose(&response).class);
        }
        response.consume().await.text.filter(|text| !text.is_empty()).context("the reply has no text")
    }

    fn summarizer(&self) -> anyhow::Result<(Target, String)> {
        let config = self.config();
        let (name, model) = config.summarizer.model.as_ref().context("no summarizer is configured")?;
        let Target { setup, upstream, endpoint, .. } = &*self.target(name, Dialect::Chat)?;
        let dialect = config.summarizer.dialect.as_deref().and_then(Dialect::named).unwrap_or(endpoint.dialect);
        Ok((Target::own(setup, upstream, dialect, setup.summarizer_key.as_deref())?, model.clone()))
    }

    fn target(&self, name: &str, otherwise: Dialect) -> anyhow::Result<Arc<Target>> {
        let setup = self.setup();
        let upstream = setup.routes.named(name).with_context(|| format!("there is no upstream `{name}`"))?;
        Ok(Arc::new(Target::own(&setup, upstream, upstream.dialect().unwrap_or(otherwise), None)?))
    }
}
