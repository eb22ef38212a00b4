//! Whether a cluster can be upgraded now, and whether its spot nodes can be drained in time.

mod check;
mod kafka;
mod leftovers;
mod report;
pub(crate) mod screen;
pub mod shutdown;
mod spot;
mod witnesses;

pub use check::Doctor;
pub use leftovers::overdue;
pub use report::{DoctorReport, few, finding};
pub use spot::SpotTiming;
pub use witnesses::silent_routers;
