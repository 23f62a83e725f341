//! The proxies that are measured, each as a process of its own.

use std::fs::{self, File};
use std::net::{TcpListener, TcpStream};
use std::path::PathBuf;
use std::process::{Child, Command, Stdio};
use std::thread::sleep;
use std::time::Duration;

use rustix::process::{Pid, Signal, kill_process};
use tempfile::TempDir;

use crate::traffic::{CHAT_MODEL, CLAUDE_MODEL};
use crate::wire::Client;

/// So large that no request crosses a line.
const WINDOW: u64 = 20_000_000;

pub struct Proxy {
    pub name: &'static str,
    pub port: u16,
    /// Only Plimsoll has one.
    pub admin: u16,
    child: Child,
    home: TempDir,
}

/// Another nginx, which offers the upstream over TLS with HTTP/2 and its stock limits, and also in the plain.
pub struct Terminator {
    pub plain: Proxy,
    secure_port: u16,
    keys: TempDir,
}

impl Terminator {
    pub fn start(program: &str, upstream: u16) -> Self {
        let identity = rcgen::generate_simple_self_signed(["127.0.0.1".to_owned()]).unwrap();
        let (keys, secure_port) = (tempfile::tempdir().unwrap(), free_port());
        fs::write(keys.path().join("certificate"), identity.cert.pem()).unwrap();
        fs::write(keys.path().join("key"), identity.signing_key.serialize_pem()).unwrap();
        let folder = keys.path().display();
        let more = format!(
            "listen 127.0.0.1:{secure_port} ssl http2; ssl_certificate {folder}/certificate; ssl_certificate_key {folder}/key;"
        );
        Self { plain: Proxy::nginx_for(program, ("http", upstream), &more), secure_port, keys }
    }

    fn certificate(&self) -> PathBuf {
        self.keys.path().join("certificate")
    }
}

impl Proxy {
    /// With its defaults, its SQLite store and its log. A checkpoint keeps `keep_recent` tokens.
    pub fn plimsoll(upstream: u16, keep_recent: u64) -> Self {
        Self::plimsoll_with(upstream, keep_recent, "")
    }

    /// `more` is further tables of its config.
    pub fn plimsoll_with(upstream: u16, keep_recent: u64, more: &str) -> Self {
        let config = format!("[compaction]\nkeep_recent_tokens = {keep_recent}\n{}{more}", windows(WINDOW));
        Self::plimsoll_for(&format!("http://127.0.0.1:{upstream}"), &config)
    }

    /// With a window that requests can fill.
    pub fn plimsoll_within(upstream: u16, window: u64) -> Self {
        Self::plimsoll_for(&format!("http://127.0.0.1:{upstream}"), &windows(window))
    }

    pub fn plimsoll_over(tls: &Terminator) -> Self {
        let config = format!("ca_file = \"{}\"\n{}", tls.certificate().display(), windows(WINDOW));
        Self::plimsoll_for(&format!("https://127.0.0.1:{}", tls.secure_port), &config)
    }

    fn plimsoll_for(url: &str, config: &str) -> Self {
        let (port, admin) = (free_port(), free_port());
        let arguments = format!(
            "serve --config config --data-dir . --admin-open --listen 127.0.0.1:{port} --admin-listen 127.0.0.1:{admin} --upstream {url}"
        );
        let mut proxy = Self::start("Plimsoll", port, env!("CARGO_BIN_EXE_plimsoll"), &arguments, config);
        proxy.admin = admin;
        proxy
    }

    /// Another build, with the config of [`Self::plimsoll`].
    pub fn baseline(program: &str, upstream: u16, keep_recent: u64) -> Self {
        let (port, admin) = (free_port(), free_port());
        let arguments = format!(
            "serve --config config --data-dir . --listen 127.0.0.1:{port} --admin-listen 127.0.0.1:{admin} --upstream http://127.0.0.1:{upstream}"
        );
        let config = format!("[compaction]\nkeep_recent_tokens = {keep_recent}\n{}", windows(WINDOW));
        Self::start("Baseline", port, program, &arguments, &config)
    }

    /// It holds each body in memory, keeps its upstream connections, and writes an access log.
    pub fn nginx(program: &str, upstream: u16) -> Self {
        Self::nginx_for(program, ("http", upstream), "keepalive_requests 1000000;")
    }

    pub fn nginx_over(program: &str, tls: &Terminator) -> Self {
        Self::nginx_for(program, ("https", tls.secure_port), "keepalive_requests 1000000;")
    }

    /// `more` is further directives of its server.
    fn nginx_for(program: &str, (scheme, upstream): (&str, u16), more: &str) -> Self {
        let port = free_port();
        let folders = ["client_body", "proxy", "fastcgi", "uwsgi", "scgi"].map(|kind| format!("{kind}_temp_path .;"));
        let config = format!(
            "daemon off; user root; pid pid; worker_processes auto; events {{ worker_connections 1024; }}
             http {{
               access_log access.log; {}
               client_max_body_size 64m; client_body_buffer_size 32m;
               upstream provider {{ server 127.0.0.1:{upstream}; keepalive 32; keepalive_requests 1000000; }}
               server {{
                 listen 127.0.0.1:{port} reuseport; {more}
                 location / {{
                   proxy_pass {scheme}://provider; proxy_http_version 1.1; proxy_set_header Connection \"\";
                   proxy_buffering off;
                 }}
               }}
             }}",
            folders.concat()
        );
        Self::start("nginx", port, program, "-p . -e stderr -c config", &config)
    }

    /// With `enable_pre_call_checks`, which makes it count each request against the window.
    pub fn litellm(program: &str, upstream: u16) -> Self {
        let port = free_port();
        let models = [(CHAT_MODEL, "openai", "/v1"), (CLAUDE_MODEL, "anthropic", "")].map(|(model, provider, path)| {
            serde_json::json!({
                "model_name": model,
                "litellm_params": {
                    "model": format!("{provider}/{model}"),
                    "api_base": format!("http://127.0.0.1:{upstream}{path}"),
                    "api_key": "sk-made-up",
                },
                "model_info": {"max_input_tokens": WINDOW},
            })
        });
        let config = serde_json::json!({
            "model_list": models,
            "router_settings": {"enable_pre_call_checks": true},
            "general_settings": {"master_key": "sk-made-up"},
        });
        let arguments = format!("--config config.yaml --host 127.0.0.1 --port {port} --keepalive_timeout 600");
        Self::start("LiteLLM", port, program, &arguments, &config.to_string())
    }

    /// Returns as soon as it accepts connections.
    fn start(name: &'static str, port: u16, program: &str, arguments: &str, config: &str) -> Self {
        let home = tempfile::tempdir().unwrap();
        let log = home.path().join("log");
        for file in ["config", "config.yaml"] {
            fs::write(home.path().join(file), config).unwrap();
        }
        let mut command = Command::new(program);
        command.args(arguments.split_whitespace()).current_dir(&home).env_clear().env("HOME", home.path());
        command.env("LITELLM_LOCAL_MODEL_COST_MAP", "True").stdout(Stdio::null()).stderr(File::create(&log).unwrap());
        let mut proxy = Self { name, port, admin: 0, child: command.spawn().unwrap(), home };
        while TcpStream::connect(("127.0.0.1", port)).is_err() {
            assert!(proxy.child.try_wait().unwrap().is_none(), "{name}: {}", proxy.log());
            sleep(Duration::from_micros(200));
        }
        proxy
    }

    pub fn log(&self) -> String {
        fs::read_to_string(self.home.path().join("log")).unwrap()
    }

    /// The resident memory of its processes.
    pub fn mebibytes(&self) -> f64 {
        let pid = self.child.id().to_string();
        let children = fs::read_to_string(format!("/proc/{pid}/task/{pid}/children")).unwrap_or_default();
        let pages = |pid: &str| -> f64 {
            fs::read_to_string(format!("/proc/{pid}/statm")).unwrap().split(' ').nth(1).unwrap().parse().unwrap()
        };
        children.split_whitespace().chain([&*pid]).map(pages).sum::<f64>() / 256.0
    }

    /// A number from `/proc`, such as `Threads`, or `VmHWM` in KiB.
    pub fn status(&self, field: &str) -> f64 {
        let status = fs::read_to_string(format!("/proc/{}/status", self.child.id())).unwrap();
        status.lines().find(|line| line.starts_with(field)).unwrap().split_whitespace().nth(1).unwrap().parse().unwrap()
    }

    pub fn metric(&self, name: &str) -> f64 {
        let metrics = String::from_utf8(Client::connect(self.admin).get("/metrics").body).unwrap();
        metrics.lines().find_map(|line| line.strip_prefix(&format!("plimsoll_{name} "))).unwrap().parse().unwrap()
    }

    pub fn cpu_ms(&self) -> u64 {
        let stat = fs::read_to_string(format!("/proc/{}/stat", self.child.id())).unwrap();
        stat.split(' ').skip(13).take(2).map(|ticks| ticks.parse::<u64>().unwrap() * 10).sum()
    }

    /// Waits for the work that it does after answering, which would slow whoever is measured next.
    pub fn await_idle(&self) {
        let mut before = u64::MAX;
        while std::mem::replace(&mut before, self.cpu_ms()) != before {
            sleep(Duration::from_millis(30));
        }
    }
}

impl Drop for Proxy {
    fn drop(&mut self) {
        kill_process(Pid::from_child(&self.child), Signal::TERM).ok();
        self.child.wait().ok();
    }
}

fn free_port() -> u16 {
    TcpListener::bind("127.0.0.1:0").unwrap().local_addr().unwrap().port()
}

fn windows(tokens: u64) -> String {
    [CHAT_MODEL, CLAUDE_MODEL]
        .map(|model| format!("[models.\"default/{model}\"]\ncontext_window = {tokens}\n"))
        .concat()
}
