//! Signs model calls for Bedrock with Plimsoll's own AWS credentials. An agent's signature covers the proxy's host and
//! the agent's body, so it cannot be passed on.

use std::time::{Duration, SystemTime};

use aws_config::Region;
use aws_config::default_provider::credentials::DefaultCredentialsChain;
use aws_config::provider_config::ProviderConfig;
use aws_credential_types::Credentials;
use aws_credential_types::provider::ProvideCredentials;
use aws_sigv4::http_request::{SignableBody, SignableRequest, SigningSettings, sign};
use aws_sigv4::sign::v4::SigningParams;
use bytes::Bytes;
use http::header::AUTHORIZATION;
use http::{HeaderMap, HeaderName, HeaderValue, Uri};
use tokio::sync::Mutex;
use tokio::time::timeout;

use super::aws_http;
use super::client::Client;
use crate::blocking;
use crate::config::Signing;
use crate::net::{BoxError, headers};

const SERVICE: &str = "bedrock";
/// Credentials are fetched again this long before they expire, and this often if they name no end.
const EXPIRY_MARGIN: Duration = Duration::from_secs(60);
const REFRESH: Duration = Duration::from_secs(5 * 60);
/// The chain may run a program, or ask several servers in turn.
const FETCH_TIMEOUT: Duration = Duration::from_secs(30);

pub(super) struct Signer {
    settings: Signing,
    client: Client,
    /// With the time until which they are used.
    credentials: Mutex<Option<(Credentials, SystemTime)>>,
}

impl Signer {
    pub fn new(settings: Signing, client: Client) -> Self {
        Self { settings, client, credentials: Mutex::default() }
    }

    /// Puts a signature for a POST of `body` in the place of whatever credentials `headers` have.
    pub async fn sign(&self, uri: &Uri, headers: &mut HeaderMap, body: &[Bytes]) -> Result<(), BoxError> {
        let service = service(uri, headers);
        // Some of these could make AWS take the request for another operation.
        let agents: Vec<HeaderName> =
            headers.keys().filter(|name| name.as_str().starts_with("x-amz-")).cloned().collect();
        agents
            .into_iter()
            .chain([AUTHORIZATION, HeaderName::from_static("x-api-key")])
            .for_each(|name| drop(headers.remove(name)));

        let identity = timeout(FETCH_TIMEOUT, self.credentials()).await??.into();
        let (pieces, bytes) = (body.to_vec(), body.iter().map(Bytes::len).sum());
        let hash =
            blocking::run(blocking::Work::parsing(bytes), move || sha256(&pieces)).await.ok_or("hashing failed")?;
        let parameters = SigningParams::builder().identity(&identity).region(&self.settings.region).name(service);
        let parameters = parameters.time(SystemTime::now()).settings(SigningSettings::default()).build()?.into();
        let covered =
            headers.iter().filter(|(name, _)| *name == "content-type" || name.as_str().starts_with("x-amzn-"));
        let covered = covered.filter_map(|(name, value)| Some((name.as_str(), value.to_str().ok()?)));
        let request = SignableRequest::new("POST", uri.to_string(), covered, SignableBody::Precomputed(hash))?;
        for (name, value) in sign(request, &parameters)?.output().headers() {
            let mut value = HeaderValue::try_from(value)?;
            value.set_sensitive(true);
            headers.insert(HeaderName::try_from(name)?, value);
        }
        Ok(())
    }

    async fn credentials(&self) -> Result<Credentials, BoxError> {
        let mut known = self.credentials.lock().await;
        if let Some((credentials, _)) = known.as_ref().filter(|(_, until)| SystemTime::now() < *until) {
            return Ok(credentials.clone());
        }
        let config = ProviderConfig::without_region().with_http_client(aws_http::through(self.client.clone()));
        let mut chain =
            DefaultCredentialsChain::builder().configure(config).region(Region::new(self.settings.region.clone()));
        if let Some(profile) = &self.settings.profile {
            chain = chain.profile_name(profile);
        }
        let credentials = chain.build().await.provide_credentials().await?;
        let until = credentials.expiry().and_then(|end| end.checked_sub(EXPIRY_MARGIN));
        Ok(known.insert((credentials, until.unwrap_or(SystemTime::now() + REFRESH))).0.clone())
    }
}

/// The host says which of Bedrock's two services it is. Behind a gateway, only the agent's own signature does.
fn service(uri: &Uri, headers: &HeaderMap) -> &'static str {
    let host = uri.host().unwrap_or_default();
    let clue = if Signing::region_in(host).is_some() { host } else { headers::text(headers, AUTHORIZATION) };
    if clue.split(['.', '/']).any(|part| part == Signing::MANTLE) { Signing::MANTLE } else { SERVICE }
}

fn sha256(pieces: &[Bytes]) -> String {
    let mut hasher = ring::digest::Context::new(&ring::digest::SHA256);
    pieces.iter().for_each(|piece| hasher.update(piece));
    hasher.finish().as_ref().iter().map(|byte| format!("{byte:02x}")).collect()
}
