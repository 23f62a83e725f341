//! Compaction: where to cut, what to write in place of the cut, and how to apply that to every later request.

mod activity;
mod adopt;
mod checkpoint;
mod digest;
mod job;
mod ledger;
mod literals;
mod order;
mod plan;
mod rules;
mod shell;
mod subject;
mod text;
mod transcript;
mod view;
mod writer;

pub use activity::Activity;
pub use checkpoint::{Checkpoint, Clip, Cost, Draft, Omission, Reason};
pub use job::{Job, Style};
pub use literals::literals;
pub use order::{Order, Steer};
pub use plan::{Blame, Plan};
pub use subject::{Gauge, Subject, Workbench};
pub use text::one_line;
pub use view::View;
pub use writer::{Answer, Next, Summarizer, Writer};
