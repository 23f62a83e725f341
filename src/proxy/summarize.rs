//! Makes the calls that a summary's [`Writer`] asks for.

use std::sync::Arc;
use std::time::Duration;

use bytes::Bytes;
use http::{HeaderValue, Uri};
use tokio::task::spawn_blocking;
use tokio::time::{Instant, timeout};

use super::drive::diagnose;
use super::turns::Turn;
use super::windows::Inquiry;
use super::{Destination, Proxy, Refusal, headers};
use crate::compact::{Answer, Cost, Draft, Job, Next, Summarizer, Writer};
use crate::dialect::Dialect;
use crate::recover::Class;

/// The longest that one call may take.
const MAX_CALL: Duration = Duration::from_secs(10 * 60);
/// For a separate summarizer whose window nobody knows. An overflow corrects it.
const ASSUMED_WINDOW: u64 = 32_768;

/// The summary or the reason why there is none, and what was spent either way.
pub(super) async fn write(
    proxy: &Proxy,
    agent: &Arc<Destination>,
    job: Job,
    in_background: bool,
) -> (Result<Draft, String>, Cost) {
    let (to, summarizer) = match choose(proxy, agent, &job).await {
        Ok(chosen) => chosen,
        Err(refusal) => return (Err(refusal.to_string()), Cost::default()),
    };
    let turn = proxy.turns.for_summary(&to.site, in_background).await;
    let asking = to.site.uri(&to.endpoint.generate_path(&summarizer.model), to.own_query().as_deref());
    let (mut writer, mut answer) = (Writer::new(job, summarizer), None);
    loop {
        let stepped = spawn_blocking(move || {
            let next = match answer {
                Some(answer) => writer.answered(answer),
                None => writer.start(),
            };
            (writer, next)
        });
        let Ok((stepped, next)) = stepped.await else { return (Err("writing it failed".into()), Cost::default()) };
        writer = stepped;
        answer = Some(match (next, &asking) {
            (Next::Done(draft), _) => return (Ok(draft), writer.cost()),
            (Next::Failed(problem), _) => return (Err(problem), writer.cost()),
            (Next::Continue(body), _) => call(proxy, agent, &agent.uri, &body, turn.as_ref()).await,
            (Next::Ask(body), Ok(uri)) => call(proxy, &to, uri, &[body], turn.as_ref()).await,
            (Next::Ask(_), Err(_)) => Answer::Failed("the summarizer's name cannot stand in a path".into()),
        });
    }
}

/// The request's own upstream, model and credentials, unless the config names others.
async fn choose(proxy: &Proxy, agent: &Arc<Destination>, job: &Job) -> Result<(Arc<Destination>, Summarizer), Refusal> {
    let (setup, request) = (&agent.setup, &job.subject.request);
    let (config, key) = (&setup.config.summarizer, setup.summarizer_key.as_deref());
    // A web page can send requests here, but must not get to spend the configured key.
    let separate = config.model.as_ref().filter(|_| key.is_none() || !agent.may_be_from_a_page);
    let Some((site, model)) = separate else {
        let (dialect, model, window) = (request.dialect, request.model.clone(), job.budget.window.usable());
        return Ok((Arc::clone(agent), Summarizer { dialect, model, window, beside_agent: true }));
    };
    let site = setup.routes.named(site).ok_or_else(|| Refusal::NoRoute(site.clone()))?;
    let same_site = site.url == agent.site.url;
    let usual = if same_site { agent.endpoint.dialect } else { site.dialect().unwrap_or(Dialect::Chat) };
    let dialect = config.dialect.as_deref().and_then(Dialect::named).unwrap_or(usual);
    let beside_agent = same_site && dialect == request.dialect && dialect == agent.endpoint.dialect && key.is_none();
    let elsewhere =
        || Destination::own(setup, site, dialect, key).map(|to| Destination { rate_key: agent.rate_key, ..to });
    let to = if beside_agent { Arc::clone(agent) } else { Arc::new(elsewhere()?) };
    let requested = request.frame.window.filter(|_| beside_agent);
    let inquiry = Inquiry {
        to: &to,
        model,
        conversation: None,
        requested,
        bytes: usize::MAX,
        deadline: Instant::now() + MAX_CALL,
    };
    let window = proxy.windows.resolve(&inquiry).await.0.map_or(ASSUMED_WINDOW, |window| window.usable());
    Ok((to, Summarizer { dialect, model: model.clone(), window, beside_agent }))
}

async fn call(proxy: &Proxy, to: &Destination, uri: &Uri, body: &[Bytes], turn: Option<&Turn>) -> Answer {
    let rated = async {
        to.setup.rates.summaries.until_key_ready(&to.rate_key).await;
        ask(proxy, to, uri, body).await
    };
    let bounded = async {
        timeout(MAX_CALL, rated).await.unwrap_or(Answer::Failed("the summarizer did not answer in time".into()))
    };
    match turn {
        Some(turn) => turn.unless_overdue(bounded).await.unwrap_or(Answer::Failed("it gave way to a request".into())),
        None => bounded.await,
    }
}

/// What a provider says in an error is not passed on, because it may quote the conversation or the key.
async fn ask(proxy: &Proxy, to: &Destination, uri: &Uri, body: &[Bytes]) -> Answer {
    let mut headers = to.own_headers();
    headers.insert(headers::PURPOSE, HeaderValue::from_static("summary"));
    let mut relay = match to.post(uri.clone(), headers, body.to_vec()).await {
        Ok(relay) => relay.keeping_text(),
        Err(refusal) => return Answer::Failed(refusal.to_string()),
    };
    relay.hold(Instant::now() + MAX_CALL).await;
    if relay.reply().is_some_and(|reply| reply.error.is_none()) {
        return Answer::Reply(relay.consume().await);
    }
    let (status, diagnosis) = (relay.status().as_u16(), diagnose(proxy, to, &relay));
    let problem = format!("the summarizer answered with status {status} ({})", diagnosis.class);
    match diagnosis.class {
        Class::Overflow | Class::OutputBudget => Answer::Overflow(diagnosis.limit),
        Class::TooLarge => Answer::Overflow(None),
        Class::Other if matches!(status, 400 | 422) => Answer::Refused(problem),
        _ if matches!(status, 401 | 403 | 429) => Answer::Denied(problem),
        Class::Other | Class::RateLimit => Answer::Failed(problem),
    }
}
