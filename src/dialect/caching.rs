//! How long a provider keeps a request's prompt cached.

use std::time::Duration;

use memchr::memmem;

use super::Request;

const CLAUDE: Duration = Duration::from_mins(5);
/// Others promise less than they keep. Guessing too short would break a cache that is still warm.
const USUAL: Duration = Duration::from_hours(1);
const EXTENDED: Duration = Duration::from_hours(24);

impl Request {
    pub(crate) fn cache_lifetime(&self) -> Duration {
        // Inside a string, the quotes would be escaped.
        let asks_for_longer = || memmem::find(&self.body, b"\"1h\"").is_some();
        if self.get("prompt_cache_retention").text() == "24h" {
            EXTENDED
        } else if self.model.contains("claude") && !asks_for_longer() {
            CLAUDE
        } else {
            USUAL
        }
    }
}
