//! A real `redis-server` on a free port. `PLIMSOLL_REDIS_SERVER` names another program, such as `valkey-server`.

use std::process::{Child, Command, Stdio};
use std::time::Duration;

use tempfile::TempDir;
use tokio::net::TcpStream;

use crate::kit::soon;

pub const PASSWORD: &str = "made-up-password";

pub struct RedisServer {
    child: Child,
    port: u16,
    tls: bool,
    pub folder: TempDir,
}

impl RedisServer {
    /// `None`, with a message, where there is no such program.
    pub async fn start(tls: bool) -> Option<Self> {
        let folder = tempfile::tempdir().unwrap();
        let identity = rcgen::generate_simple_self_signed(["localhost".to_owned()]).unwrap();
        std::fs::write(folder.path().join("cert.pem"), identity.cert.pem()).unwrap();
        std::fs::write(folder.path().join("key.pem"), identity.signing_key.serialize_pem()).unwrap();
        let port = std::net::TcpListener::bind("127.0.0.1:0").unwrap().local_addr().unwrap().port();
        let Ok(child) = spawn(&folder, port, tls).await else {
            crate::kit::skip("redis-server is not installed");
            return None;
        };
        Some(Self { child, port, tls, folder })
    }

    pub fn url(&self) -> String {
        let (scheme, host) = if self.tls { ("rediss", "localhost") } else { ("redis", "127.0.0.1") };
        format!("{scheme}://:{PASSWORD}@{host}:{}", self.port)
    }

    pub fn config(&self) -> String {
        format!("[store]\nurl = \"{}\"\n", self.url())
    }

    pub fn stop(&mut self) {
        self.child.kill().ok();
        self.child.wait().ok();
    }

    /// It comes back empty.
    pub async fn restart(&mut self) {
        self.child = spawn(&self.folder, self.port, self.tls).await.unwrap();
    }
}

async fn spawn(folder: &TempDir, port: u16, tls: bool) -> std::io::Result<Child> {
    let mut command = Command::new(std::env::var("PLIMSOLL_REDIS_SERVER").unwrap_or("redis-server".into()));
    command.current_dir(folder.path()).stdout(Stdio::null());
    command.args(["--bind", "127.0.0.1", "--save", "", "--requirepass", PASSWORD]);
    if tls {
        command.args(["--port", "0", "--tls-cert-file", "cert.pem", "--tls-key-file", "key.pem"]);
        command.args(["--tls-auth-clients", "no"]);
    }
    let child = command.args([if tls { "--tls-port" } else { "--port" }, &port.to_string()]).spawn()?;
    soon(async {
        while TcpStream::connect(("127.0.0.1", port)).await.is_err() {
            tokio::time::sleep(Duration::from_millis(5)).await;
        }
    })
    .await;
    Ok(child)
}

impl Drop for RedisServer {
    fn drop(&mut self) {
        self.stop();
    }
}
