//! Compaction: where to cut, what to write in place of the cut, and how to apply that to every later request.

mod caches;
pub(crate) mod caps;
mod chapters;
mod checkpoint;
mod comparison;
pub(crate) mod context;
mod exceptions;
mod ledger;
mod made_for;
pub(crate) mod omitting;
pub(crate) mod pins;
mod plan;
mod provenance;
pub(crate) mod recalling;
mod request;
pub(crate) mod restoring;
mod rewrite;
mod search;
mod size;
mod summary;
pub(crate) mod verify;

pub use crate::text::one_line;
pub use caches::Caches;
pub use caps::Cap;
pub use chapters::Chapter;
pub use checkpoint::{Checkpoint, Cost, Draft, Omission, Reason, Wording};
pub(crate) use comparison::{Comparison, Mark, Row};

pub use exceptions::{Clip, Exceptions};
pub use ledger::{Activity, literals};
pub(crate) use made_for::{Address, StoredCheckpoint};
pub use plan::{Command, DropCause, OversizedPart, Plan};
pub(crate) use plan::{Fate, MIN_REMOVABLE, PlanOptions, WaitingCommand, apply_command, shrink_results, successor};
pub(crate) use provenance::Context;
pub use provenance::{Provenance, TakenBack};
pub(crate) use recalling::{MIN_RECALL, RecallOptions};
pub use request::ParsedRequest;
pub use rewrite::OutgoingHistory;
pub(crate) use search::Search;
pub use size::SizeUnit;
pub use summary::{CallOutcome, NextCall, SummaryJob, SummaryModel, SummaryOptions, SummaryWriter};
pub(crate) use summary::{Capabilities, MIN_SUMMARY, Rejection, Speed};
pub(crate) use verify::Outdated;
