//! Sends spans over OTLP/HTTP, if the standard variables name a collector.

use std::sync::OnceLock;
use std::time::Duration;

use opentelemetry::KeyValue;
use opentelemetry::trace::TracerProvider;
use opentelemetry_otlp::{Protocol, SpanExporter, WithExportConfig};
use opentelemetry_sdk::Resource;
use opentelemetry_sdk::trace::{SdkTracer, SdkTracerProvider};

use crate::blocking;

/// How long a process that is stopping waits for the collector.
const LAST_SPANS: Duration = Duration::from_secs(1);

/// Like the log, it belongs to the process.
pub(super) static TRACER: OnceLock<SdkTracer> = OnceLock::new();

/// A thread of the SDK sends the spans in batches, and drops those that do not fit its queue.
pub(crate) struct Traces(Option<SdkTracerProvider>);

impl Traces {
    /// The variables may be meant for the agent, so those that cannot be followed only cause a warning.
    pub fn start() -> Self {
        let provider = provider().inspect_err(|problem| tracing::warn!(%problem, "no traces are sent")).ok().flatten();
        provider.iter().for_each(|provider| _ = TRACER.set(provider.tracer("plimsoll")));
        Self(provider)
    }

    pub async fn stop(self) {
        if let Some(provider) = self.0 {
            blocking::short(move || provider.shutdown_with_timeout(LAST_SPANS).ok()).await;
        }
    }
}

fn provider() -> anyhow::Result<Option<SdkTracerProvider>> {
    let variable = |name: &str| std::env::var(name).ok().filter(|it| !it.is_empty()).map(|it| it.to_lowercase());
    let setting = |name: &str| {
        variable(&format!("OTEL_EXPORTER_OTLP_TRACES_{name}")).or(variable(&format!("OTEL_EXPORTER_OTLP_{name}")))
    };
    let is_wanted = variable("OTEL_TRACES_EXPORTER").map_or(setting("ENDPOINT").is_some(), |it| it.contains("otlp"));
    if !is_wanted || variable("OTEL_SDK_DISABLED").is_some_and(|it| it == "true") {
        return Ok(None);
    }
    let protocol = match setting("PROTOCOL").as_deref() {
        None | Some("http/protobuf") => Protocol::HttpBinary,
        Some("http/json") => Protocol::HttpJson,
        Some(other) => anyhow::bail!("the OTLP protocol is {other}, and Plimsoll speaks http/protobuf and http/json"),
    };
    // The exporter's client takes the process's default.
    rustls::crypto::CryptoProvider::clone(&crate::net::tls::provider()).install_default().ok();
    let exporter = SpanExporter::builder().with_http().with_protocol(protocol).build()?;
    let is_named = variable("OTEL_SERVICE_NAME").is_some()
        || variable("OTEL_RESOURCE_ATTRIBUTES").is_some_and(|it| it.contains("service.name="));
    let resource = Resource::builder()
        .with_attribute(KeyValue::new("service.version", env!("CARGO_PKG_VERSION")))
        .with_attributes((!is_named).then(|| KeyValue::new("service.name", "plimsoll")));
    Ok(Some(SdkTracerProvider::builder().with_batch_exporter(exporter).with_resource(resource.build()).build()))
}
