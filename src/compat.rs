//! Released names and signatures, so that a program written against them keeps compiling. Nothing here uses them.
//!
//! Each module is re-exported by the one of the same name.
#![allow(deprecated)]
#![allow(
    useless_deprecated,
    reason = "on a hidden re-export, it tells the check of releases that this is still public"
)]

/// Offers each item under its released name. They are re-exports, since a type alias does not reach variants by `use`.
macro_rules! renamed {
    ($($item:path => $released:ident),+ $(,)?) => {
        $(
            #[doc(hidden)]
            #[deprecated = "it has been renamed or moved"]
            pub use $item as $released;
        )+
    };
}

pub mod history {
    renamed!(crate::history::ChainHash => Digest, crate::history::ItemInfo => Facts);
}

pub mod dialect {
    use bytes::Bytes;

    use crate::dialect::{Endpoint, Reader, Request, WorkLimit};

    renamed!(crate::dialect::SummaryCall => Ask, crate::dialect::WireFormat => Wire);

    impl Reader {
        #[doc(hidden)]
        #[deprecated = "use `read`"]
        pub fn read_familiar(&self, endpoint: &Endpoint, body: Bytes, new_bytes: usize) -> Option<Request> {
            self.read_within(endpoint.dialect.into(), endpoint, body, WorkLimit::Bytes(new_bytes)).ok()
        }
    }
}

pub mod count {
    renamed!(crate::count::UsageTracker => Meter);
}

pub mod budget {
    #[doc(hidden)]
    #[deprecated = "use `discovery`"]
    pub mod survey {
        pub use crate::budget::discovery::{
            Server, ServerInfo as Finding, described, listed, llama_cpp, lm_studio, ollama,
        };
    }
}

pub mod compact {
    use crate::compact::{Checkpoint, Command, OutgoingHistory, ParsedRequest, Plan};
    use crate::dialect::WorkLimit;

    renamed!(
        crate::compact::Caches => Workbench,
        crate::compact::CallOutcome => Answer,
        crate::compact::Command => Steer,
        crate::compact::NextCall => Next,
        crate::compact::OutgoingHistory => View,
        crate::compact::OversizedPart => Blame,
        crate::compact::ParsedRequest => Subject,
        crate::compact::QueuedCommand => Order,
        crate::compact::SizeUnit => Gauge,
        crate::compact::SummaryJob => Job,
        crate::compact::SummaryModel => Summarizer,
        crate::compact::SummaryOptions => Style,
        crate::compact::SummaryWriter => Writer,
    );

    impl OutgoingHistory {
        #[doc(hidden)]
        #[deprecated = "use `of`"]
        pub fn remembered(parsed: &ParsedRequest, checkpoint: Option<&Checkpoint>) -> Option<Self> {
            Self::within(parsed, checkpoint, WorkLimit::Bytes(0))
        }
    }

    impl Plan<'_> {
        #[doc(hidden)]
        #[deprecated = "use `apply`"]
        pub fn obey(&self, command: Command) -> Option<Checkpoint> {
            self.apply(command)
        }
    }
}

pub mod exchange {
    use std::collections::VecDeque;
    use std::sync::Arc;

    use crate::budget::{Settings, Window};
    use crate::compact::{Checkpoint, Command, ParsedRequest, SummaryOptions};
    use crate::count::{Route, UsageTracker};
    use crate::dialect::WorkLimit;
    use crate::exchange::{Decision, Exchange, Observation, RequestPolicy, SentRequest, WindowSnapshot};

    renamed!(
        crate::exchange::Decision => Note,
        crate::exchange::Observation => Lesson,
        crate::exchange::SentRequest => Receipt,
        crate::exchange::SummaryRequest => Commission,
        crate::exchange::TokensByPart => Fill,
        crate::exchange::WindowSnapshot => Glimpse,
        crate::exchange::WindowUsage => Load,
    );

    // It is not hidden, because the check of releases sees the auto traits only of what is documented.
    #[deprecated = "use `RequestPolicy`"]
    #[derive(Clone, Debug)]
    pub struct Terms {
        pub settings: Settings,
        pub window: Option<Window>,
        pub enabled: bool,
        pub observe: bool,
        pub style: SummaryOptions,
        pub route: Route,
        pub demand: Option<String>,
        pub orders: VecDeque<Command>,
        pub ran_short: bool,
        pub largest_accepted: u64,
        pub truncates: bool,
    }

    impl From<Terms> for RequestPolicy {
        fn from(terms: Terms) -> Self {
            Self {
                enabled: terms.enabled,
                observe: terms.observe,
                summary_options: terms.style,
                route: terms.route,
                compact_now: terms.demand,
                commands: terms.orders.into_iter().map(crate::compact::AnyCommand::Public).collect(),
                ran_short: terms.ran_short,
                largest_accepted: terms.largest_accepted,
                truncates: terms.truncates,
                ..Self::new(terms.settings, terms.window)
            }
        }
    }

    impl Exchange {
        #[doc(hidden)]
        #[deprecated = "use `new`"]
        pub fn quickly(
            parsed: &Arc<ParsedRequest>,
            checkpoint: Option<&Arc<Checkpoint>>,
            terms: &Terms,
            usage: &Arc<UsageTracker>,
            new_bytes: usize,
        ) -> Option<Self> {
            Self::prepare(parsed, checkpoint, &terms.clone().into(), usage, WorkLimit::Bytes(new_bytes))
        }

        #[doc(hidden)]
        #[deprecated = "use `snapshot`"]
        pub fn glimpse(&self) -> WindowSnapshot {
            self.snapshot()
        }

        #[doc(hidden)]
        #[deprecated = "use `sent_request`"]
        pub fn receipt(&self) -> SentRequest {
            self.sent_request()
        }

        #[doc(hidden)]
        #[deprecated = "use `take_decisions`"]
        pub fn take_notes(&mut self) -> Vec<Decision> {
            self.take_decisions()
        }
    }

    impl SentRequest {
        #[doc(hidden)]
        #[deprecated = "use `observation`"]
        pub fn lesson(&self, measured: Option<u64>) -> Option<Observation> {
            self.observation(measured)
        }
    }
}

pub mod config {
    renamed!(crate::config::UpstreamConfig => Upstream);
}

pub mod store {
    use std::sync::Arc;

    use crate::compact::{Checkpoint, Command, QueuedCommand};
    use crate::history::{Chain, ChainHash};
    use crate::store::{Repository, Result, Slot};

    renamed!(crate::store::Repository => Archive);

    impl Repository {
        #[doc(hidden)]
        #[deprecated = "use `checkpoint_and_commands`"]
        pub async fn standing(&self, chain: &Chain) -> (Option<Arc<Checkpoint>>, Vec<(Slot, Command)>) {
            self.checkpoint_and_commands(chain).await
        }

        #[doc(hidden)]
        #[deprecated = "use `commands`"]
        pub async fn orders(&self, conversation: ChainHash) -> Result<Vec<(Slot, QueuedCommand)>> {
            self.commands(conversation).await
        }

        #[doc(hidden)]
        #[deprecated = "use `add_command`"]
        pub async fn add_order(&self, conversation: ChainHash, command: &QueuedCommand) -> Result<()> {
            self.add_command(conversation, command).await
        }

        #[doc(hidden)]
        #[deprecated = "use `withdraw`"]
        pub async fn strike(&self, command: Slot) -> Result<()> {
            self.withdraw(command).await
        }

        #[doc(hidden)]
        #[deprecated = "use `mark_done`"]
        pub async fn strike_done(&self, command: Slot) {
            self.mark_done(command).await;
        }
    }
}

pub mod proxy {
    use parking_lot::MutexGuard;

    use crate::proxy::Proxy;
    use crate::store::Repository;
    use crate::telemetry::{RecentEvents, Telemetry};

    renamed!(
        crate::net::Body => Body,
        crate::net::authority => authority,
        crate::net::is_loopback => is_loopback,
        crate::net::listen => listen,
        crate::net::whole => whole,
        crate::upstream::Routes => Routes,
        crate::upstream::Upstream => Site,
    );

    #[doc(hidden)]
    #[deprecated = "use `telemetry`"]
    pub mod journal {
        pub use crate::telemetry::{
            Conversation, Event as Happening, EventLabels as About, EventRecord as Entry, Gauges as Readings,
            RecentEvents as Memory, RequestAction as Treatment, RequestRecord as Turn, Telemetry as Journal, Totals,
        };
    }

    impl Proxy {
        #[doc(hidden)]
        #[deprecated = "use `repository`"]
        pub fn archive(&self) -> &Repository {
            self.repository()
        }

        #[doc(hidden)]
        #[deprecated = "use `telemetry`"]
        pub fn journal(&self) -> &Telemetry {
            self.telemetry()
        }
    }

    impl Telemetry {
        #[doc(hidden)]
        #[deprecated = "use `recent`"]
        pub fn memory(&self) -> MutexGuard<'_, RecentEvents> {
            self.recent()
        }
    }
}
