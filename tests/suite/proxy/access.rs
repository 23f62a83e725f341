//! The listener's token and TLS.

use std::sync::Arc;

use rustls::pki_types::ServerName;
use tokio::io::{AsyncReadExt, AsyncWriteExt};

use crate::kit::*;

#[tokio::test]
async fn with_a_token_only_agents_that_send_it_get_through_and_it_is_not_forwarded() {
    let (provider, home) = (Provider::with_window(8_000).await.unwrap(), tempfile::tempdir().unwrap());
    let server =
        Server::start_with(home.path(), &provider.url(), "", |it| _ = it.env("PLIMSOLL_PROXY_TOKEN", "sesame")).await;
    for (token, status) in [(None, 401), (Some("wrong"), 401), (Some("sesame"), 200)] {
        let mut agent = Agent::new(script(1), Api::Chat, server.url(), Style::default());
        agent.headers.extend(token.map(|token| ("x-plimsoll-token".into(), token.into())));
        assert_eq!(agent.send().await.unwrap().status, status);
    }
    let [call] = &provider.calls()[..] else { panic!() };
    assert!(!call.headers.contains_key("x-plimsoll-token") && !server.log().contains("sesame"));
}

#[tokio::test]
async fn with_a_certificate_both_listeners_speak_tls_and_the_commands_follow() {
    let (provider, home) = (Provider::with_window(8_000).await.unwrap(), tempfile::tempdir().unwrap());
    let [own, other] = ["own", "other"].map(|name| {
        let identity = rcgen::generate_simple_self_signed(["localhost".to_owned()]).unwrap();
        std::fs::write(home.path().join(format!("{name}.crt")), identity.cert.pem()).unwrap();
        std::fs::write(home.path().join(format!("{name}.key")), identity.signing_key.serialize_pem()).unwrap();
        identity.cert.der().clone()
    });
    assert_ne!(own, other);
    let flags = ["--tls-cert", "own.crt", "--tls-key", "own.key"];
    let server = Server::start_with(home.path(), &provider.url(), "", |it| _ = it.args(flags)).await;

    let mut roots = rustls::RootCertStore::empty();
    roots.add(own).unwrap();
    #[allow(deprecated)]
    let config = rustls::ClientConfig::builder().with_root_certificates(roots).with_no_client_auth();
    let socket = tokio::net::TcpStream::connect(&server.address).await.unwrap();
    let connecting =
        tokio_rustls::TlsConnector::from(Arc::new(config)).connect(ServerName::try_from("localhost").unwrap(), socket);
    let (mut stream, body) = (connecting.await.unwrap(), render(&script(1), Api::Chat, 0, &Style::default()));
    let head =
        format!("POST /v1/chat/completions HTTP/1.1\r\nconnection: close\r\ncontent-length: {}\r\n\r\n", body.len());
    stream.write_all(&[head.as_bytes(), &body].concat()).await.unwrap();
    let mut reply = String::new();
    soon(stream.read_to_string(&mut reply)).await.ok();
    assert!(reply.contains("x-plimsoll-action: pass"), "{reply}");
    assert!(!exchange(&server.address, head).await.contains("HTTP/1.1"));

    for (flags, succeeds) in
        [(&["--tls-cert", "own.crt"][..], true), (&["--tls-cert", "other.crt"], false), (&[], false)]
    {
        let mut command = tokio::process::Command::from(plimsoll(home.path()));
        let output =
            command.args(["conversations", "--admin-listen", &server.admin]).args(flags).output().await.unwrap();
        assert_eq!(output.status.success(), succeeds, "{flags:?}");
    }
    let mismatched =
        plimsoll(home.path()).args(["serve", "--tls-cert", "own.crt", "--tls-key", "other.key"]).output().unwrap();
    assert!(String::from_utf8_lossy(&mismatched.stderr).contains("other.key is not the key of own.crt"));
}
