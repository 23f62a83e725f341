//! Lets AWS's credential chain use Plimsoll's own connections, with their root certificates and outbound proxy.

use std::time::Duration;

use aws_smithy_runtime_api::client::http::{
    HttpConnector, HttpConnectorFuture, SharedHttpClient, SharedHttpConnector, http_client_fn,
};
use aws_smithy_runtime_api::client::orchestrator::{HttpRequest, HttpResponse};
use aws_smithy_runtime_api::client::result::ConnectorError;
use aws_smithy_types::body::SdkBody;
use http_body_util::{BodyExt, Limited};
use tokio::time::timeout;

use super::client::Client;
use crate::net::{BoxError, whole};

/// No answer with credentials is nearly as long.
const MAX_ANSWER: usize = 1 << 20;
/// For connecting and for reading, where the chain sets no time of its own.
const USUAL_TIMEOUT: Duration = Duration::from_secs(5);

pub(super) fn through(client: Client) -> SharedHttpClient {
    http_client_fn(move |settings, _| {
        let times = [settings.connect_timeout(), settings.read_timeout()].map(|time| time.unwrap_or(USUAL_TIMEOUT));
        SharedHttpConnector::new(Connector { client: client.clone(), time: times.into_iter().sum() })
    })
}

#[derive(Clone)]
struct Connector {
    client: Client,
    time: Duration,
}

impl Connector {
    async fn answer(&self, request: HttpRequest) -> Result<HttpResponse, BoxError> {
        let request = request.try_into_http1x()?.map(|body| whole(body.bytes().unwrap_or_default().to_vec()));
        let (head, body) = self.client.send_elsewhere(request).await?.into_parts();
        let body = Limited::new(body, MAX_ANSWER).collect().await?.to_bytes();
        Ok(http::Response::from_parts(head, SdkBody::from(body)).try_into()?)
    }
}

impl HttpConnector for Connector {
    fn call(&self, request: HttpRequest) -> HttpConnectorFuture {
        let connector = self.clone();
        HttpConnectorFuture::new(async move {
            let answer = timeout(connector.time, connector.answer(request)).await;
            answer.map_err(|late| ConnectorError::timeout(late.into()))?.map_err(ConnectorError::io)
        })
    }
}

impl std::fmt::Debug for Connector {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.write_str("Connector")
    }
}
