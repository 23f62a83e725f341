//! Bare sockets, for tests of HTTP itself.

use std::sync::{Arc, Mutex};

use tokio::io::{AsyncRead, AsyncReadExt, AsyncWriteExt};
use tokio::net::{TcpListener, TcpStream};

use super::soon;

/// Sends `request`, which should ask for the connection to be closed, and reads until it is.
pub async fn exchange(address: impl ToString, request: impl AsRef<[u8]>) -> String {
    let mut stream = TcpStream::connect(address.to_string()).await.unwrap();
    stream.write_all(request.as_ref()).await.ok();
    let mut reply = Vec::new();
    soon(stream.read_to_end(&mut reply)).await.ok();
    String::from_utf8_lossy(&reply).into_owned()
}

/// Reads through the first `end`, or to the end of the stream.
pub async fn read_until(stream: &mut (impl AsyncRead + Unpin), end: &str) -> String {
    let mut read = Vec::new();
    while !read.ends_with(end.as_bytes()) {
        let Ok(byte) = soon(stream.read_u8()).await else { break };
        read.push(byte);
    }
    String::from_utf8_lossy(&read).into_owned()
}

/// An upstream that gives the same bytes for every request. With none to give, it hangs up.
pub struct Canned {
    pub url: String,
    /// For each request, the number of its connection and its head.
    pub seen: Arc<Mutex<Vec<(usize, String)>>>,
}

impl Canned {
    pub async fn start(reply: impl Into<String>) -> Self {
        let listener = TcpListener::bind("127.0.0.1:0").await.unwrap();
        let canned = Self { url: format!("http://{}", listener.local_addr().unwrap()), seen: Arc::default() };
        let (seen, reply) = (Arc::clone(&canned.seen), reply.into());
        tokio::spawn(async move {
            for connection in 0.. {
                let (stream, _) = listener.accept().await.unwrap();
                tokio::spawn(answer(stream, connection, reply.clone(), Arc::clone(&seen)));
            }
        });
        canned
    }

    pub fn heads(&self) -> Vec<String> {
        self.seen.lock().unwrap().iter().map(|(_, head)| head.clone()).collect()
    }
}

async fn answer(mut stream: TcpStream, connection: usize, reply: String, seen: Arc<Mutex<Vec<(usize, String)>>>) {
    loop {
        let head = read_until(&mut stream, "\r\n\r\n").await;
        if head.is_empty() {
            return;
        }
        let length = head.lines().find_map(|line| line.strip_prefix("content-length: ")?.parse().ok());
        stream.read_exact(&mut vec![0; length.unwrap_or(0)]).await.ok();
        seen.lock().unwrap().push((connection, head));
        if reply.is_empty() || stream.write_all(reply.as_bytes()).await.is_err() {
            return;
        }
    }
}
