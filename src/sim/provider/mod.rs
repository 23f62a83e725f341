//! The simulated provider: its settings, and the handle that controls it.

mod bedrock;
mod cache;
mod demands;
mod discovery;
mod encoding;
mod gate;
mod handler;
mod held;
mod interactions;
mod log;
mod script;
mod server;
mod socket;
mod summary;

use std::collections::VecDeque;
use std::io;
use std::net::{Ipv4Addr, SocketAddr};
use std::sync::Arc;

use parking_lot::Mutex;
use tokio::net::TcpListener;
use tokio::sync::watch;
use tokio::task::JoinHandle;

pub use discovery::Reveal;
pub use gate::Gate;
pub(crate) use interactions::as_responses_item;
pub use log::{Call, OtherCall, Outcome};
pub use script::{Chunk, Fault};
pub use summary::Summary;

use super::{Reply, Request, Rules};

/// A strict provider on a free loopback port. It speaks HTTP/1.1 and h2c, and stops when dropped.
pub struct Provider {
    address: SocketAddr,
    shared: Arc<Shared>,
    server: JoinHandle<()>,
}

/// How a provider behaves.
#[derive(Clone, Debug)]
pub struct Options {
    /// The context window: 200,000 by default. Ollama's `options.num_ctx` overrides it.
    pub window: u64,
    pub rules: Rules,
    /// Whether overflow errors state their numbers, where the API has such a wording. On by default.
    pub error_numbers: bool,
    /// Whether input plus requested output must fit the window, in the OpenAI and Anthropic APIs.
    pub count_output: bool,
    /// A larger decompressed body gets 413. The default is 256 MiB, which is also the most that is read.
    pub max_bytes: usize,
    /// Whether the log keeps request bodies. On by default.
    pub keep_bodies: bool,
    /// Its tokens for each of [`count_text`](super::count_text)'s. One by default.
    pub scale: f64,
    pub reveal: Reveal,
    /// The model that the discovery endpoints list: `sim-model` by default. Requests may name any model.
    pub model: String,
    /// It offers the Responses API over a WebSocket, which lasts for so many responses. Off by default.
    pub socket_turns: Option<usize>,
    /// Every assistant message must have `reasoning_content`. Off by default.
    pub needs_reasoning_content: bool,
    /// The most images, documents and recordings in a request.
    pub max_media: Option<usize>,
    /// The most items in its history.
    pub max_items: Option<usize>,
}

impl Default for Options {
    fn default() -> Self {
        Self {
            window: 200_000,
            rules: Rules::default(),
            error_numbers: true,
            count_output: false,
            max_bytes: encoding::MAX_BODY_BYTES,
            keep_bodies: true,
            scale: 1.0,
            reveal: Reveal::Nothing,
            model: "sim-model".into(),
            socket_turns: None,
            needs_reasoning_content: false,
            max_media: None,
            max_items: None,
        }
    }
}

type Replier = Arc<dyn Fn(&Request) -> Reply + Send + Sync>;

struct Shared {
    state: Mutex<State>,
    log: watch::Sender<log::Log>,
    summary_gate: Gate,
}

#[derive(Default)]
struct State {
    options: Options,
    replier: Option<Replier>,
    faults: VecDeque<Fault>,
    summary: Summary,
    next_summaries: VecDeque<Summary>,
    summaries_asked: u64,
    cache: cache::Cache,
    held: held::Held,
    interactions: interactions::Interactions,
    /// The one key whose signatures Bedrock accepts.
    aws_key: Option<bedrock::AwsKey>,
    /// The model that Ollama has in memory.
    loaded: Option<String>,
}

impl Provider {
    /// Starts a provider on the current tokio runtime.
    pub async fn start(options: Options) -> io::Result<Self> {
        let listener = TcpListener::bind((Ipv4Addr::LOCALHOST, 0)).await?;
        let address = listener.local_addr()?;
        let shared = Arc::new(Shared {
            state: Mutex::new(State { options, ..State::default() }),
            log: watch::Sender::default(),
            summary_gate: Gate::opened(),
        });
        Ok(Self { address, server: tokio::spawn(server::run(listener, shared.clone())), shared })
    }

    /// Starts a provider with this window and the default options.
    pub async fn with_window(window: u64) -> io::Result<Self> {
        Self::start(Options { window, ..Options::default() }).await
    }

    /// The base URL, without a path.
    pub fn url(&self) -> String {
        format!("http://{}", self.address)
    }

    /// Changes the window for later requests.
    pub fn set_window(&self, window: u64) {
        self.configure(|options| options.window = window);
    }

    /// Changes any option for later requests.
    pub fn configure(&self, change: impl FnOnce(&mut Options)) {
        change(&mut self.shared.state.lock().options);
    }

    /// Sets what the model replies to accepted requests other than summary calls.
    pub fn on_request(&self, reply: impl Fn(&Request) -> Reply + Send + Sync + 'static) {
        self.shared.state.lock().replier = Some(Arc::new(reply));
    }

    /// Queues a fault. Each valid request for a reply, other than a summary call, uses up one.
    ///
    /// The queue holds 65,536 faults, and ignores any more.
    pub fn push_fault(&self, fault: Fault) {
        enqueue(&mut self.shared.state.lock().faults, fault);
    }

    /// Sets how summary calls are answered from now on.
    pub fn set_summary(&self, summary: Summary) {
        self.shared.state.lock().summary = summary;
    }

    /// Queues the answer to one summary call, ahead of [`Provider::set_summary`]. It is bounded like the faults.
    pub fn push_summary(&self, summary: Summary) {
        enqueue(&mut self.shared.state.lock().next_summaries, summary);
    }

    /// Has Bedrock's paths accept requests that are signed with this key, for this region. They take any API key.
    pub fn accept_aws_key(&self, id: &str, secret: &str, region: &str) {
        self.shared.state.lock().aws_key =
            Some(bedrock::AwsKey { id: id.into(), secret: secret.into(), region: region.into() });
    }

    /// Takes away the route that lists a response's input, which not every server of the Responses API has.
    pub fn hide_input_items(&self) {
        self.shared.state.lock().held.is_unlisted = true;
    }

    /// Empties the prompt cache, as a long pause does.
    pub(super) fn expire_cache(&self) {
        self.shared.state.lock().cache.expire();
    }

    /// The gate that every accepted summary call passes before its reply begins. It starts open.
    pub fn summary_gate(&self) -> &Gate {
        &self.shared.summary_gate
    }

    /// The model requests so far, oldest first, including those still in progress.
    ///
    /// The log keeps the last 100,000, and stops keeping bodies and replies after 2 GiB.
    pub fn calls(&self) -> Vec<Call> {
        self.shared.log.borrow().calls.iter().cloned().collect()
    }

    pub fn last_call(&self) -> Option<Call> {
        self.shared.log.borrow().calls.back().cloned()
    }

    /// The last 100,000 requests that were not for a model, oldest first.
    pub fn other_calls(&self) -> Vec<OtherCall> {
        self.shared.log.borrow().others.iter().cloned().collect()
    }

    /// Waits until some call in the log satisfies `wanted`, and returns the first that does.
    pub async fn wait_for_call(&self, wanted: impl Fn(&Call) -> bool) -> Call {
        let mut log = self.shared.log.subscribe();
        loop {
            if let Some(call) = log.borrow_and_update().calls.iter().find(|call| wanted(call)) {
                return call.clone();
            }
            // The sender lives as long as `self`, so this cannot fail.
            let _ = log.changed().await;
        }
    }
}

impl Drop for Provider {
    fn drop(&mut self) {
        self.server.abort();
    }
}

fn enqueue<T>(queue: &mut VecDeque<T>, entry: T) {
    if queue.len() < MAX_QUEUED {
        queue.push_back(entry);
    }
}

const MAX_QUEUED: usize = 65_536;
