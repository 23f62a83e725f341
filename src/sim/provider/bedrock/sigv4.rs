//! Checks a request's Signature Version 4, by AWS's description of it.

use percent_encoding::{AsciiSet, NON_ALPHANUMERIC, utf8_percent_encode};
use ring::{digest, hmac};

use crate::sim::validate::require;
use crate::sim::{Call, Invalid};

const RULE: &str = "aws_signature";
const ALGORITHM: &str = "AWS4-HMAC-SHA256";
const IN_PATH: &AsciiSet = &NON_ALPHANUMERIC.remove(b'-').remove(b'.').remove(b'_').remove(b'~').remove(b'/');

#[derive(Clone)]
pub(in crate::sim::provider) struct AwsKey {
    pub id: String,
    pub secret: String,
    pub region: String,
}

/// Any API key passes, and no signature but one by `key`.
pub(super) fn verify(call: &Call, key: Option<&AwsKey>, service: &str) -> Result<(), Invalid> {
    let header = |name: &str| call.headers.get(name).and_then(|value| value.to_str().ok()).unwrap_or_default();
    let authorization = header("authorization");
    if authorization.starts_with("Bearer ") {
        return Ok(());
    }
    require!(authorization.starts_with(ALGORITHM), RULE, "Missing Authentication Token");
    let part =
        |name: &str| authorization.split([' ', ',']).find_map(|part| part.strip_prefix(name)).unwrap_or_default();
    let (id, scope) = part("Credential=").split_once('/').unwrap_or_default();
    let unknown = || Invalid::new(RULE, "The security token included in the request is invalid.");
    let key = key.filter(|key| key.id == id).ok_or_else(unknown)?;
    let (time, signed) = (header("x-amz-date"), part("SignedHeaders="));
    let expected = format!("{}/{}/{service}/aws4_request", time.get(..8).unwrap_or_default(), key.region);
    require!(scope == expected, RULE, "Credential should be scoped to a valid region and service.");
    let mut needed =
        call.headers.keys().map(|name| name.as_str()).filter(|name| *name == "host" || name.starts_with("x-amz-"));
    require!(needed.all(|name| signed.split(';').any(|it| it == name)), RULE, "A header that must be signed is not.");

    let (path, query) = call.path.split_once('?').unwrap_or((&call.path, ""));
    let value = |name: &str| header(name).split_whitespace().collect::<Vec<_>>().join(" ");
    let headers: String = signed.split(';').map(|name| format!("{name}:{}\n", value(name))).collect();
    let request =
        format!("POST\n{}\n{query}\n{headers}\n{signed}\n{}", utf8_percent_encode(path, IN_PATH), sha256(&call.body));
    let text = format!("{ALGORITHM}\n{time}\n{scope}\n{}", sha256(request.as_bytes()));
    let sign = |key: Vec<u8>, text: &str| {
        hmac::sign(&hmac::Key::new(hmac::HMAC_SHA256, &key), text.as_bytes()).as_ref().to_vec()
    };
    let signature = scope.split('/').chain([&*text]).fold(format!("AWS4{}", key.secret).into_bytes(), sign);
    require!(
        hex(&signature) == part("Signature="),
        RULE,
        "The request signature we calculated does not match the signature you provided."
    );
    Ok(())
}

fn sha256(bytes: &[u8]) -> String {
    hex(digest::digest(&digest::SHA256, bytes).as_ref())
}

fn hex(bytes: &[u8]) -> String {
    bytes.iter().map(|byte| format!("{byte:02x}")).collect()
}
