//! An upstream that speaks HTTP/2 over TLS, as hosted providers do.

use std::sync::Arc;

use bytes::Bytes;
use http_body_util::Full;
use hyper::body::Incoming;
use hyper_util::rt::{TokioExecutor, TokioIo};
use rustls::pki_types::PrivateKeyDer;
use tokio::net::TcpListener;

/// What nginx allows on one connection.
const MAX_STREAMS: u32 = 128;

/// Answers with the text that `answer` gives, or resets the stream. Returns its port and its certificate.
pub async fn https_upstream<F>(
    answer: impl Fn(http::Request<Incoming>) -> F + Clone + Send + Sync + 'static,
) -> (u16, String)
where
    F: Future<Output = Result<String, h2::Error>> + Send + 'static,
{
    let identity = rcgen::generate_simple_self_signed(["localhost".to_owned()]).unwrap();
    let key = PrivateKeyDer::try_from(identity.signing_key.serialize_der()).unwrap();
    #[allow(deprecated)]
    let builder = rustls::ServerConfig::builder().with_no_client_auth();
    let mut config = builder.with_single_cert(vec![identity.cert.der().clone()], key).unwrap();
    config.alpn_protocols = vec![b"h2".to_vec()];
    let (acceptor, listener) =
        (tokio_rustls::TlsAcceptor::from(Arc::new(config)), TcpListener::bind("127.0.0.1:0").await.unwrap());
    let port = listener.local_addr().unwrap().port();
    tokio::spawn(async move {
        while let Ok((stream, _)) = listener.accept().await {
            let Ok(stream) = acceptor.accept(stream).await else { continue };
            let answer = answer.clone();
            let service = hyper::service::service_fn(move |request| {
                let text = answer(request);
                async move { Ok::<_, h2::Error>(http::Response::new(Full::new(Bytes::from(text.await?)))) }
            });
            let mut server = hyper::server::conn::http2::Builder::new(TokioExecutor::new());
            tokio::spawn(server.max_concurrent_streams(MAX_STREAMS).serve_connection(TokioIo::new(stream), service));
        }
    });
    (port, identity.cert.pem())
}
