//! The admin token: the one that the user gives, or one that is made and kept in the data folder.

use std::fs::File;
use std::io::{ErrorKind, Read, Write};
use std::net::SocketAddr;
use std::path::{Path, PathBuf};

use anyhow::{anyhow, ensure};
use ring::rand::SystemRandom;
use tempfile::NamedTempFile;

use super::shared::secret;
use crate::admin::Token;
use crate::platform;

const FILE: &str = "admin-token";
const MAX_FILE_BYTES: u64 = 1_024;

#[derive(clap::Args, Clone)]
pub(super) struct AdminToken {
    /// The token for the dashboard and the API [default: one that is kept in the data folder]
    #[arg(long, value_name = "TOKEN", env = "PLIMSOLL_ADMIN_TOKEN", hide_env_values = true)]
    admin_token: Option<String>,
    /// The same, from a file
    #[arg(long, value_name = "FILE", env = "PLIMSOLL_ADMIN_TOKEN_FILE")]
    admin_token_file: Option<PathBuf>,
}

/// Who may use an admin listener.
#[derive(clap::Args)]
pub(super) struct AdminAccess {
    #[command(flatten)]
    token: AdminToken,
    /// Serve the dashboard and the API to every local account, without a token. Only on loopback
    #[arg(long, env = "PLIMSOLL_ADMIN_OPEN", value_parser = clap::builder::FalseyValueParser::new())]
    admin_open: bool,
}

/// What [`AdminAccess`] comes to.
pub(super) struct Access {
    pub token: Option<Token>,
    /// What follows the dashboard's address in a link that opens it. A token that the user has given is not repeated.
    pub query: String,
    /// Why the commands will not find the token.
    pub warning: Option<String>,
}

impl AdminToken {
    pub(super) fn read(&self) -> anyhow::Result<Option<(Token, String)>> {
        given("--admin-token", &self.admin_token, &self.admin_token_file)
    }
}

impl AdminAccess {
    pub(super) fn resolve(&self, listener: SocketAddr, data_dir: anyhow::Result<PathBuf>) -> anyhow::Result<Access> {
        let given = self.token.read()?.map(|(token, _)| token);
        if self.admin_open {
            ensure!(given.is_none(), "--admin-open asks for no token, and --admin-token for one; choose one of them");
            ensure!(
                listener.ip().is_loopback(),
                "--admin-open works only on loopback, and the dashboard is at {listener}"
            );
        }
        if self.admin_open || given.is_some() {
            return Ok(Access { token: given, query: String::new(), warning: None });
        }
        let random: [u8; 32] =
            ring::rand::generate(&SystemRandom::new()).map_err(|_| anyhow!("no random numbers"))?.expose();
        let new = blake3::Hash::from(random).to_string();
        let (text, warning) = match data_dir.and_then(|folder| Ok(keep(&folder, &new)?)) {
            Ok(kept) => (kept, None),
            Err(error) => {
                (new, Some(format!("the admin token cannot be kept for the commands ({error}); set --admin-token")))
            }
        };
        let query =
            format!("?{}", form_urlencoded::Serializer::new(String::new()).append_pair("token", &text).finish());
        Ok(Access { token: Some(text.parse().map_err(|problem| anyhow!("{FILE}: {problem}"))?), query, warning })
    }
}

/// The token that `flag` or its file gives, and its text. The check is not left to clap, whose errors repeat the value.
pub(super) fn given(
    flag: &str,
    value: &Option<String>,
    file: &Option<PathBuf>,
) -> anyhow::Result<Option<(Token, String)>> {
    let Some(text) = secret(flag, value, file)? else { return Ok(None) };
    Ok(Some((text.parse().map_err(|problem| anyhow!("{flag}: {problem}"))?, text)))
}

/// The token in a data folder.
pub(super) fn kept(data_dir: &Path) -> Option<String> {
    let mut text = String::new();
    File::open(data_dir.join(FILE)).ok()?.take(MAX_FILE_BYTES).read_to_string(&mut text).ok()?;
    Some(text.trim().to_owned()).filter(|text| text.parse::<Token>().is_ok())
}

/// The folder's token, which is `new` unless it has one that only this account can have read or written.
fn keep(data_dir: &Path, new: &str) -> std::io::Result<String> {
    let path = data_dir.join(FILE);
    let private = || path.metadata().ok().filter(platform::is_private).and_then(|_| kept(data_dir));
    if let Some(token) = private() {
        return Ok(token);
    }
    platform::create_private_folder(data_dir)?;
    let mut file = NamedTempFile::new_in(data_dir)?;
    writeln!(file, "{new}")?;
    match file.persist_noclobber(&path) {
        Ok(_) => Ok(new.to_owned()),
        // Another process may have started at the same moment.
        Err(taken) if taken.error.kind() == ErrorKind::AlreadyExists => match private() {
            Some(token) => Ok(token),
            None => Ok(taken.file.persist(&path).map(|_| new.to_owned())?),
        },
        Err(failed) => Err(failed.error),
    }
}
