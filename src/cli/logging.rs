//! Log lines, for people or as JSON.

use tracing_subscriber::EnvFilter;
use tracing_subscriber::fmt::MakeWriter;

#[derive(Clone, Copy, Default, clap::ValueEnum)]
pub(super) enum Format {
    #[default]
    Text,
    Json,
}

/// Sends this process's log to `writer`. `PLIMSOLL_LOG` sets the level, as in `warn`.
pub(super) fn start(format: Format, colour: bool, writer: impl for<'a> MakeWriter<'a> + Send + Sync + 'static) {
    let filter =
        EnvFilter::try_from_env("PLIMSOLL_LOG").unwrap_or_else(|_| EnvFilter::new("plimsoll=info,opentelemetry=warn"));
    let log = tracing_subscriber::fmt()
        .with_env_filter(filter)
        .with_target(false)
        .with_writer(writer)
        .log_internal_errors(false);
    match format {
        Format::Text => log.with_ansi(colour).try_init().ok(),
        Format::Json => log.json().flatten_event(true).try_init().ok(),
    };
}
